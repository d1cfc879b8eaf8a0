"""Use Winograd's method for each 3×3 convolution that it makes quicker.

conv2d(x, W)     ->     winograd_conv2d(x, G @ W),  where G @ W is folded if W is a constant
"""

from __future__ import annotations

from functools import partial

import numpy as np

from tensormill.base.dtype import FLOAT32
from tensormill.ir.transform import Pass
from tensormill.relax import op as ops
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.evaluation import evaluate_call
from tensormill.relax.expr import Call, Constant, Expr, Function, Var
from tensormill.relax.instance import has_instance, tensor_operands
from tensormill.relax.mutator import Mutator, mutator_pass
from tensormill.relax.op.implementations import WinogradConv2D
from tensormill.relax.op.nn.windows import Conv
from tensormill.relax.transform.questions import ask
from tensormill.target import Target
from tensormill.target.tiling import USUAL_SIDE, WINOGRAD_TILES, suits_winograd, winograd_tile
from tensormill.tir import op
from tensormill.topi.nn.winograd import filter_transform

_DIRECT = 0


def UseWinograd(target: Target) -> Pass:
    return mutator_pass("UseWinograd", partial(_Chooser, target), opt_level=2)


class _Chooser(Mutator):
    def __init__(self, target: Target, builder: BlockBuilder, func: Function) -> None:
        super().__init__(builder, func)
        self._target = target

    def visit_call(self, var: Var, call: Call) -> Expr | None:
        match call.attrs:
            case Conv((1, 1), _, (1, 1), 1, "NHWC", out_layout="NHWC") as conv if has_instance(
                call
            ):
                data, weight = call.args
            case _:
                return None
        shape = weight.struct_info.static_shape
        if shape is None or any(x.struct_info.dtype != FLOAT32 for x in (data, weight, var)):
            return None
        filters, channels, *size = (shape[axis] for axis in conv.weight_axes)
        batch, *sides = (op.const_int(extent) for extent in var.struct_info.shape[:3])
        image = [batch or 1, *(side or USUAL_SIDE for side in sides)]
        if size != [3, 3] or not suits_winograd(self._target, image, channels, filters):
            return None
        usual = winograd_tile(self._target, image, channels, filters, isinstance(weight, Constant))
        tile = ask(
            "winograd tile", [call], (_DIRECT, *WINOGRAD_TILES), usual or _DIRECT, self._target
        )
        if tile == _DIRECT:
            return None

        def transformed() -> Expr:
            o, i, h, w = conv.weight_axes
            taps = ops.reshape(ops.permute_dims(weight, (h, w, i, o)), (9, channels * filters))
            values = ops.matmul(Constant(filter_transform(tile).astype(np.float32)), taps)
            return self._folded(ops.reshape(values, (tile + 2, tile + 2, channels, filters)))

        key = "winograd", weight, conv.kernel_layout, tile
        return WinogradConv2D()(data, self.builder.once(key, transformed), conv.padding)

    def _folded(self, value: Expr) -> Expr:
        """The weights grow, which is more than `FoldConstant` would store."""
        if not isinstance(value, Call):
            return value
        call = value.replace(args=tuple(map(self._folded, value.args)))
        tensors = tensor_operands(call)
        arrays = [tensor.array for tensor in tensors if isinstance(tensor, Constant)]
        is_constant = len(arrays) == len(tensors)
        return Constant(evaluate_call(call, arrays, {})) if is_constant else self.builder.leaf(call)

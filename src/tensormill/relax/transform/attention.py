"""Lay attention out so that it runs as one kernel, for a panel of queries at a time.

    softmax(f(Q @ Kᵀ)) @ V     ->     unpack(Vᵀ @ softmax(f(K @ pack(Q)), axis=-2))

Each lane of a vector is then one query. So keys and values are read as they lie, the softmax needs
no sum across lanes, and the scores of a panel stay in the first cache. `f` is whatever elementwise
work stands between the products, before the softmax or after it: scales, masks, casts.
"""

from __future__ import annotations

from collections import Counter
from functools import partial

import numpy as np

from tensormill.ir.transform import Pass
from tensormill.relax import op as ops
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.expr import Call, Constant, Expr, Function, Var
from tensormill.relax.instance import has_instance, tensor_operands
from tensormill.relax.matching import canonical
from tensormill.relax.mutator import Mutator, mutator_pass
from tensormill.relax.op.elementwise import Elementwise, Multiply
from tensormill.relax.op.implementations import Pack, Unpack
from tensormill.relax.op.linear_algebra import Matmul
from tensormill.relax.op.manipulate import PermuteDims
from tensormill.relax.op.nn.dot_product import MaskScores
from tensormill.relax.op.nn.normalization import Softmax
from tensormill.target import Target
from tensormill.target.tiling import panel_width
from tensormill.tir import op

_MOST_STEPS = 8  # of elementwise work on each side of the softmax

Region = dict[Expr, Call]  # from the first product to the operand of the second, in order


def TileAttention(target: Target) -> Pass:
    return mutator_pass("TileAttention", partial(_Tiler, target), opt_level=2)


class _Tiler(Mutator):
    def __init__(self, target: Target, builder: BlockBuilder, func: Function) -> None:
        super().__init__(builder, func)
        self._target = target

    def visit_call(self, var: Var, call: Call) -> Expr | None:
        if not _is_matrix_product(call) or not var.struct_info.dtype.is_float:
            return None
        weights, values = call.args
        queries = weights.struct_info.shape[-2]
        self._width = panel_width(self._target, var.struct_info.dtype, None)
        region = self._region(weights)
        if region is None or 2 * (op.const_int(queries) or self._width) < self._width:
            return None
        operands = [x for each in list(region.values())[1:] for x in tensor_operands(each)]
        inner_uses = Counter([weights, *operands])
        extents = {canonical(x.struct_info.shape[-2]) for x in operands if _varies_by_query(x)}
        if any(self.uses[x] != inner_uses[x] for x in region) or extents != {canonical(queries)}:
            return None
        tiled: dict[Expr, Expr] = {}
        for each, step in region.items():
            tiled[each] = self.builder.leaf(self._tiled_step(step, tiled).replace(span=step.span))
        result = call.replace(args=(self._for_every_panel(values), tiled[weights]))
        rank = var.struct_info.ndim
        return Unpack(tuple(range(rank)), rank - 2)(result, queries)

    def _region(self, weights: Expr) -> Region | None:
        after = self._steps_from(weights, _is_row_softmax, _MOST_STEPS)
        softmax = next(iter(after.values()), None)
        before = softmax and self._steps_from(softmax.args[0], _is_matrix_product, _MOST_STEPS)
        if not before:
            return None
        region = before | after
        anchors = [step for step in region.values() if not _is_elementwise(step)]
        shapes = {canonical(each.struct_info.shape[-2:]) for each in region}
        return region if len(anchors) == 2 and len(shapes) == 1 else None

    def _steps_from(self, value: Expr, is_source: object, most: int) -> Region:
        """A source, and the elementwise calls that lead from it to `value`; empty if none does."""
        call = self.builder.lookup_binding(value)
        if not isinstance(call, Call) or not has_instance(call) or not most:
            return {}
        if not all(map(self.builder.is_visible, tensor_operands(call))):
            return {}
        if is_source(call):  # type: ignore[operator]
            return {value: call}
        steps: Region = {}
        for operand in tensor_operands(call) if _is_elementwise(call) else ():
            steps |= self._steps_from(operand, is_source, most - 1)
        return steps and steps | {value: call}

    def _tiled_step(self, step: Call, tiled: dict[Expr, Expr]) -> Expr:
        if isinstance(step.attrs, Softmax):
            return Softmax(axis=-2)(tiled[step.args[0]])
        if isinstance(step.attrs, MaskScores):
            return step.attrs.replace(in_panels=True)(tiled[step.args[0]], step.args[1])
        if isinstance(step.attrs, Matmul):
            (queries, first), (keys, second) = map(self._without_factor, step.args)
            scores = step.attrs(self._for_every_panel(keys), self._in_panels(queries))
            factor = np.asarray(first * second, step.struct_info.dtype.numpy)
            return scores if factor == 1 else scores * Constant(factor)
        tensors = tensor_operands(step)
        args = [tiled.get(x) or self._in_panels(x) if x in tensors else x for x in step.args]
        return step.replace(args=args)

    def _without_factor(self, operand: Expr) -> tuple[Expr, float]:
        """A constant factor is free as the scores are stored. In 16 bits it guards them."""
        match self.builder.lookup_binding(operand):
            case Call(args=(held,), attrs=PermuteDims() as turn) if self.builder.is_visible(held):
                plain, factor = self._without_factor(held)
                return (operand, 1) if plain is held else (self.builder.leaf(turn(plain)), factor)
            case Call(args=(plain, Constant(array)), attrs=Multiply()) if (
                array.size == 1
                and plain.struct_info == operand.struct_info
                and not plain.struct_info.dtype.is_half
                and 2.0**-16 < abs(array.item()) < 2.0**16
                and self.builder.is_visible(plain)
            ):
                return plain, array.item()
        return operand, 1

    def _for_every_panel(self, matrices: Expr) -> Expr:
        """[..., a, b] as [..., 1, b, a]."""
        *batch, rows, columns = matrices.struct_info.shape
        spaced = ops.reshape(matrices, (*batch, 1, rows, columns))
        return ops.permute_dims(spaced, (*range(len(batch) + 1), -1, -2))

    def _in_panels(self, tensor: Expr) -> Expr:
        """[..., queries, n] as [..., panels, n, width], or as what broadcasts to that."""
        shape = tensor.struct_info.shape
        if not _varies_by_query(tensor):
            return tensor if tensor.struct_info.ndim == 0 else ops.reshape(tensor, (*shape, 1))
        packed = Pack(tuple(range(len(shape))), self._width, len(shape) - 2)(tensor)
        return self.builder.once(("panels", tensor), lambda: self.builder.leaf(packed))


def _is_elementwise(call: Call) -> bool:
    is_mask = isinstance(call.attrs, MaskScores) and not call.attrs.in_panels
    return is_mask or isinstance(call.attrs, Elementwise)


def _varies_by_query(tensor: Expr) -> bool:
    return tensor.struct_info.ndim > 1 and not op.is_const(tensor.struct_info.shape[-2], 1)


def _is_matrix_product(call: Call) -> bool:
    is_matmul = isinstance(call.attrs, Matmul) and has_instance(call)
    return is_matmul and all(x.struct_info.ndim > 1 and isinstance(x, Var) for x in call.args)


def _is_row_softmax(call: Call) -> bool:
    rank = call.struct_info.ndim if type(call.attrs) is Softmax else 0
    return rank > 1 and call.attrs.axis % rank == rank - 1  # type: ignore[union-attr]

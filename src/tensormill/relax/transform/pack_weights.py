"""Store constant weights in the panels that a register tile reads.

    matmul(x, W)     ->     matmul(x, unpack(P)),  where P = pack(W) is folded

The operator is unchanged. Fusion puts `unpack` inside its kernel, where it is only an index map,
and the schedule rule reads the width of its tile from there.
"""

from __future__ import annotations

from functools import partial

from tensormill.ir.transform import Pass
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.evaluate import evaluate_call
from tensormill.relax.expr import Call, Constant, Expr, Function, Var
from tensormill.relax.mutator import Mutator, mutator_pass
from tensormill.relax.op.implementations import Pack, Unpack
from tensormill.relax.transform.questions import ask
from tensormill.relax.transform.weights import match_weights
from tensormill.target import Target
from tensormill.target.tiling import panel_width, panel_widths
from tensormill.tir import op


def PackWeights(target: Target) -> Pass:
    return mutator_pass("PackWeights", partial(_Packer, target), opt_level=2)


class _Packer(Mutator):
    def __init__(self, target: Target, builder: BlockBuilder, func: Function) -> None:
        super().__init__(builder, func)
        self._target = target
        self._packed: dict[tuple[Expr, tuple[int, ...], int], Constant] = {}

    def visit_call(self, var: Var, call: Call) -> Expr | None:
        weights = match_weights(call)
        if (
            weights is None
            or weights.channels == 1
            or weights.output_axis != var.struct_info.ndim - 1
        ):
            return None
        # A panel must not straddle two groups, unless each lane is a group of its own.
        per_group = weights.channels // weights.groups
        columns = per_group if per_group > 1 else weights.channels
        rows = op.const_int(op.product(var.struct_info.shape[:-1])) if not weights.batch else None
        is_exact = 1 < per_group < weights.channels
        target, dtype = self._target, var.struct_info.dtype
        tile = panel_width(target, dtype, columns, rows, is_exact)
        # One vector leaves the most registers for neighbours, which share taps.
        if per_group == 1 and not target.is_small:
            tile = min(tile, target.vector_lanes(dtype))
        tile = ask(
            "panel width", [call], panel_widths(target, dtype, columns, is_exact), tile, target
        )
        data, constant, *others = call.args
        key = constant, weights.axes, tile
        if key not in self._packed:
            packing = Pack(weights.axes, tile, weights.batch)(constant)
            self._packed[key] = Constant(evaluate_call(packing, [weights.array], {}))
        unpacked = Unpack(weights.axes, weights.batch)(self._packed[key], weights.channels)
        return call.replace(args=(data, unpacked, *others))

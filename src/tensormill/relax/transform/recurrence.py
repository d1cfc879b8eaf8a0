"""Give each recurrent layer the register tile that suits the target, and its weights in panels."""

from __future__ import annotations

from functools import partial

from tensormill.ir.transform import Pass
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.evaluation import evaluate_call
from tensormill.relax.expr import Call, Constant, Expr, Function, Var
from tensormill.relax.instance import has_instance
from tensormill.relax.mutator import Mutator, mutator_pass
from tensormill.relax.op.implementations import Pack
from tensormill.relax.op.nn.recurrent import Recurrence
from tensormill.target import Target
from tensormill.target.tiling import tile_rows
from tensormill.tir import op
from tensormill.topi.nn.cells import GATES
from tensormill.topi.nn.recurrent import PANEL_AXES

_USUAL_BATCH = 4  # or a multiple of it


def TileRecurrence(target: Target) -> Pass:
    return mutator_pass("TileRecurrence", partial(_Tiler, target), opt_level=2)


class _Tiler(Mutator):
    def __init__(self, target: Target, builder: BlockBuilder, func: Function) -> None:
        super().__init__(builder, func)
        self._target = target

    def visit_call(self, var: Var, call: Call) -> Expr | None:
        layer, target = call.attrs, self._target
        if not isinstance(layer, Recurrence) or not has_instance(call):
            return None
        inputs, weights, *others = call.args
        if weights.struct_info.ndim != len(PANEL_AXES):
            return None
        dtype, gates = inputs.struct_info.dtype, GATES[layer.kind]
        if target.gpu is not None:
            lanes = width = 1  # each unit has a thread
        elif layer.kind == "rnn" or (layer.kind == "gru" and not layer.resets_product):
            # Even a single row needs several vectors of sums, to hide the latency of each.
            width = 4 * target.vector_lanes(dtype)
            lanes = width // min(gates, 2)
        else:
            lanes = target.vector_lanes(dtype)
            width = gates * lanes
        batch = op.const_int(inputs.struct_info.shape[1]) or _USUAL_BATCH
        rows = 1 if target.gpu else tile_rows(target, dtype, width, batch)
        packed: Expr = (packing := Pack(PANEL_AXES, lanes, batch=1)(weights))
        if isinstance(weights, Constant):
            packed = Constant(evaluate_call(packing, [weights.array], {}))
        return layer.replace(rows=rows)(inputs, packed, *others)

"""Store constant weights in the panels that a register tile reads.

    matmul(x, W)     ->     matmul(x, unpack(P)),  where P = pack(W) is folded

The operator is unchanged. Fusion puts `unpack` inside its kernel, where it is only an index map,
and the schedule rule reads the width of its tile from there.

Weights are stored once: the functions of a module share their panels, and a table that is also the
weights of a product, as a tied embedding is, is looked up in those panels.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tensormill.ir import IRModule
from tensormill.ir.transform import Pass
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.evaluation import evaluate_call
from tensormill.relax.expr import Call, Constant, Expr, Function, Var
from tensormill.relax.mutator import Mutator, all_bindings, mutate_functions
from tensormill.relax.op.groups import LookUpGroups, MatmulOfGroups
from tensormill.relax.op.implementations import Pack, Unpack
from tensormill.relax.op.index import Take
from tensormill.relax.op.linear_algebra import Matmul
from tensormill.relax.transform.questions import ask
from tensormill.relax.transform.weights import match_weights, storage_of
from tensormill.target import Target
from tensormill.target.tiling import panel_width, panel_widths
from tensormill.tir import op
from tensormill.topi.utils import accumulator_dtype


def PackWeights(target: Target) -> Pass:
    def pack(mod: IRModule) -> IRModule:
        store: _Store = {}
        mod = mutate_functions(mod, partial(_Packer, target, store))
        return mutate_functions(mod, partial(_TableSharer, store))

    return Pass("PackWeights", pack, opt_level=2)


class _Panels(NamedTuple):
    source: np.ndarray  # which keeps its memory from going to another array
    by_width: dict[int, Constant]


_Store = dict[Hashable, _Panels]


def _key(array: np.ndarray, axes: Sequence[int], batch: int = 0) -> Hashable:
    return storage_of(array.transpose(axes)), batch


class _Packer(Mutator):
    def __init__(
        self, target: Target, store: _Store, builder: BlockBuilder, func: Function
    ) -> None:
        super().__init__(builder, func)
        self._target, self._store = target, store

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
        target, dtype = self._target, accumulator_dtype(var.struct_info.dtype)
        tile = panel_width(target, dtype, columns, rows, is_exact)
        if isinstance(call.attrs, MatmulOfGroups):  # a narrow one leaves registers for decoding
            tile = panel_width(target, dtype, None)
        # One vector leaves the most registers for neighbours, which share taps.
        if per_group == 1 and not target.is_small:
            tile = min(tile, target.vector_lanes(dtype))
        key = _key(weights.array, weights.axes, weights.batch)
        packed = self._store.setdefault(key, _Panels(weights.array, {})).by_width
        if isinstance(call.attrs, Matmul | MatmulOfGroups):  # any width suits any number of rows
            tile = next(iter(packed), tile)
        tile = ask(
            "panel width", [call], panel_widths(target, dtype, columns, is_exact), tile, target
        )
        data, constant, *others = call.args
        if tile not in packed:
            packing = Pack(weights.axes, tile, weights.batch)(constant)
            packed[tile] = Constant(evaluate_call(packing, [weights.array], {}))
        unpacked = Unpack(weights.axes, weights.batch)(packed[tile], weights.channels)
        return call.replace(args=(data, unpacked, *others))


class _TableSharer(Mutator):
    def __init__(self, store: _Store, builder: BlockBuilder, func: Function) -> None:
        super().__init__(builder, func)
        self._store = store

    def run(self) -> Function:
        calls = (binding.value for binding in all_bindings(self.func))
        return super().run() if any(map(self._from_panels, calls)) else self.func

    def visit_call(self, var: Var, call: Call) -> Expr | None:
        return self._from_panels(call)

    def _from_panels(self, call: Expr) -> Expr | None:
        axes: tuple[int, ...]
        match call:
            case Call(args=(Constant(array), *others), attrs=Take(axis=0)) if array.ndim == 2:
                axes = 0, 1
            case Call(args=(Constant(array), *others), attrs=LookUpGroups()):
                axes = 2, 0, 1
            case _:
                return None
        if (panels := self._store.get(_key(array, axes))) is None:
            return None
        table = Unpack(axes)(next(iter(panels.by_width.values())), array.shape[axes[0]])
        return call.replace(args=(table, *others))

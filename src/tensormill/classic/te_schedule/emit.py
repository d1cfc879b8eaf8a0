"""`ScheduleOps`: the loops and blocks of every stage, each at the place where it is attached.

A tensor is allocated there too, at its full size; the lowering shrinks it to what is touched.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensormill.base.dtype import HANDLE
from tensormill.classic.te_schedule.bounds import Bounds
from tensormill.classic.te_schedule.errors import refusal
from tensormill.classic.te_schedule.leaves import Leaves, formula_leaves, over_buffers
from tensormill.classic.te_schedule.nest import Loop, Nest
from tensormill.classic.te_schedule.stages import Stages
from tensormill.classic.te_schedule.tensorize import intrinsic_leaves
from tensormill.classic.te_schedule.threads import is_virtual, virtual_tag
from tensormill.lowering.buffer_uses import Reindex, relayout
from tensormill.lowering.gpu.threads import bound_loop
from tensormill.te import ComputeOp, ExternOp, Tensor
from tensormill.te.prim_func import block_of
from tensormill.tir import Block, BlockRealize, Buffer, For, ForKind, Stmt, Var, op
from tensormill.tir.definitions import fresh_copy
from tensormill.tir.stmt import NO_OP, loop_nest, root_block, sequence

_ADDRESSES: weakref.WeakKeyDictionary[Tensor, Var] = weakref.WeakKeyDictionary()


def address_of(tensor: Tensor) -> Var:
    """By this a tensor's buffer is found again in what `ScheduleOps` gave."""
    return _ADDRESSES.setdefault(tensor, Var(tensor.name, HANDLE))


def ScheduleOps(schedule: Stages, bounds: Mapping[Any, Any], keep_trivial: bool = False) -> Stmt:
    """The statement that computes the outputs. It allocates every tensor that it computes."""
    if not isinstance(bounds, Bounds) or bounds.graph.schedule is not schedule:
        raise refusal("ScheduleOps takes a schedule, and what InferBound gave for it")
    return _Emitter(bounds).statement()


@dataclass
class _Place:
    """The body of a loop, or of the function."""

    stages: list[Nest] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)
    layouts: dict[Buffer, tuple[Buffer, Reindex]] = field(default_factory=dict)


class _Emitter:
    def __init__(self, bounds: Bounds) -> None:
        self.bounds, self.graph = bounds, bounds.graph
        self.buffers: dict[Tensor, Buffer] = {}
        self.places: dict[Loop | None, _Place] = {None: _Place()}
        for stage in self.graph.schedule.stages:
            nest = bounds.nests.get(stage)
            for tensor in stage.origin_op.outputs:
                kind = (tensor.shape, tensor.dtype, tensor.name, address_of(tensor))
                self.buffers[tensor] = op.decl_buffer(*kind, scope=nest.scope if nest else "")
            if nest is not None:
                self._settle(nest)
        self.buffers |= {part: self.buffers[whole] for part, whole in self.graph.states.items()}

    def _place(self, path: Sequence[Loop]) -> _Place:
        return self.places.setdefault(path[-1] if path else None, _Place())

    def _settle(self, nest: Nest) -> None:
        self._place(nest.path).stages.append(nest)
        home = self._place(self._path_of_storage(nest))
        for tensor in nest.stage.origin_op.outputs:
            if tensor not in self.graph.states:
                home.buffers.append(self.buffers[tensor])
                if self._needs_tight_rows(nest, tensor):
                    home.layouts[self.buffers[tensor]] = _tile_of(self.buffers[tensor], nest)

    def _path_of_storage(self, nest: Nest) -> Sequence[Loop]:
        """An allocation may not come between lanes, or inside a reduction that threads share.

        The lowering moves it further in where that is right.
        """
        shared = (n for n in self.bounds.nests.values() if n.is_across_threads)
        barriers = {each.loops[each.first_step] for each in shared}
        for depth, loop in enumerate(nest.path):
            if loop in barriers or loop.attr.kind is ForKind.VECTORIZED:
                return nest.path[:depth]
        return nest.path

    def _needs_tight_rows(self, nest: Nest, tensor: Tensor) -> bool:
        """An intrinsic may count on the strides of a tile, and the lowering leaves those be."""
        users = [nest, *(self.bounds.nests[each] for each in self.graph.consumers[nest.stage])]
        is_inner = len(self._path_of_storage(nest)) == len(nest.path) > 0
        return (
            any(loop.attr.tensor_intrin for user in users for loop in user.loops)
            and is_inner
            and all(isinstance(user.op, ComputeOp) for user in users)
            and all(stretch.extent.constant for stretch in nest.stretches.values())
            and not (tensor in self.bounds.kept or nest.stage.is_output)
        )

    def statement(self) -> Stmt:
        top, stages = self.places[None], self.graph.schedule.stages
        checks = [check for stage in stages for check in stage.origin_op.requirements]
        return root_block(sequence([*checks, *map(self._stage, top.stages)]), top.buffers)

    def _stage(self, nest: Nest) -> Stmt:
        if isinstance(nest.op, ExternOp):
            own = dict(zip(nest.op.outputs, nest.stage.origin_op.outputs))
            body = nest.op.body_over(self.buffers | {t: self.buffers[own[t]] for t in own})
            leaves = Leaves(loop_nest(block_of(nest.op, (), nest.stage.name, body)), nest.loops)
        elif not isinstance(nest.op, ComputeOp):
            leaves = Leaves(NO_OP, nest.loops)
        elif any(loop.attr.tensor_intrin for loop in nest.loops):
            leaves = intrinsic_leaves(nest, self.buffers)
        else:
            leaves = formula_leaves(nest, self.buffers)
        body = leaves.main
        for depth in reversed(range(len(leaves.loops) + 1)):
            if depth < len(leaves.loops):
                body = self._loop(nest, nest.loops[depth], self._filled(nest.loops[depth], body))
            if depth == min(nest.first_step, len(leaves.loops)) and leaves.init is not None:
                init = leaves.init
                for loop in reversed(leaves.init_loops[depth:]):
                    init = self._loop(nest, loop, init) if loop.axis in nest.spatial else init
                body = sequence([fresh_copy(init), body])
        return body

    def _filled(self, loop: Loop, body: Stmt) -> Stmt:
        """`body`, after the stages that are attached at `loop`."""
        place = self.places.get(loop)
        if place is None:
            return body
        body = sequence([*map(self._stage, place.stages), body])
        if not place.buffers:
            return body
        holder = Block((), (), (), "", body, alloc_buffers=tuple(place.buffers))
        return relayout(BlockRealize((), op.const(True), holder), place.layouts)

    def _loop(self, nest: Nest, loop: Loop, body: Stmt) -> Stmt:
        if "pragma_debug_skip_region" in loop.attr.pragmas:
            return NO_OP
        extent, tag = over_buffers(loop.extent, self.buffers), loop.thread_tag
        if is_virtual(tag):
            around = [*nest.path, *nest.loops[: nest.loops.index(loop)]]
            tag = virtual_tag(level=sum(is_virtual(outer.thread_tag) for outer in around))
        plain = For(loop.var, op.const(0), extent, loop.attr.kind, body)
        made = bound_loop(loop.var, extent, tag, body) if tag else plain
        return made.replace(annotations=loop.attr.pragmas, span=loop.attr.span)


def _tile_of(buffer: Buffer, nest: Nest) -> tuple[Buffer, Reindex]:
    stretches = [stretch for axis, stretch in nest.stretches.items() if not axis.is_reduction]
    shape = [each.extent.to_expr(size.dtype) for each, size in zip(stretches, buffer.shape)]
    return buffer.replace(shape=shape), lambda indices: [
        index - each.first.to_expr(index.dtype) for index, each in zip(indices, stretches)
    ]

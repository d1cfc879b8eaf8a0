"""Decide which kernel calls of a dataflow block become one kernel.

A group has one result, and nothing outside it uses its other values. First each contraction takes
the elementwise work after it, as an epilogue. Then each remaining call joins its consumers, if
they are all in one group that has room for it. Last, groups that work on the same panels merge,
as the steps of attention do. Any grouping is correct; these are the quick ones.

On a GPU no group has more tensors than one launch can take, and the last step, which is for caches,
is left out. A contraction there also takes light work on its operands, such as dequantisation.
A microcontroller has no cache either.
"""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from tensormill.base.dtype import INT64
from tensormill.base.memo import cached_property
from tensormill.ir import IRModule, substitute, walk
from tensormill.relax.expr import Binding, Constant, Expr, operands
from tensormill.relax.kernel_call import KernelCall
from tensormill.relax.op.builtin import IN_PLACE_CALLS
from tensormill.relax.transform.op_pattern import OP_PATTERN, OpPattern
from tensormill.relax.transform.questions import ask
from tensormill.relax.transform.user_kernels import is_transparent
from tensormill.schedule.structure import (
    Stage,
    match_contraction,
    match_depthwise,
    match_stages,
    usual_bytes,
)
from tensormill.target import Target
from tensormill.target.gpus import Gpu
from tensormill.tir import Call, PrimFunc, builtin, op
from tensormill.tir.arith import Analyzer, Poly

_MAX_CALLS = 32  # bounds the depth of a fused expression, and the time to schedule it
MAX_ARGUMENTS = 32
_MAX_REDUCTIONS = 6  # each becomes several blocks, and scheduling time is quadratic in those


@dataclass(frozen=True)
class _Kernel:
    func: PrimFunc

    @property
    def pattern(self) -> int:
        return self.func.attrs.get(OP_PATTERN, OpPattern.OPAQUE)

    @cached_property
    def stages(self) -> list[Stage]:
        return match_stages(self.func) or []

    @property
    def reductions(self) -> int:
        return sum(stage.is_reduction for stage in self.stages)

    @cached_property
    def has_checks(self) -> bool:
        return any(call.op is builtin.CHECKED for call in walk(self.func.body, Call))

    @cached_property
    def is_light(self) -> bool:
        """Whether it is plain arithmetic that reads little more than it writes."""
        if self.pattern > OpPattern.INJECTIVE or self.has_checks:
            return False
        *inputs, result = map(usual_bytes, self.func.buffers)
        has_math = any(call.op.get_attr("libm") for call in walk(self.func.body, Call))
        is_copy = all(stage.is_copy for stage in self.stages)
        return is_copy or (not has_math and 2 * sum(inputs) <= 3 * result)

    def is_contraction(self, may_convert: bool) -> bool:
        if not may_convert or self.reductions != 1:
            return self.pattern == OpPattern.OUT_ELEMWISE_FUSABLE
        return any(match_contraction(stage, may_convert=True) for stage in self.stages)

    @cached_property
    def rows(self) -> list[Poly]:
        """The extents along which its first reduction keeps separate results."""
        stage = next(stage for stage in self.stages if stage.is_reduction)
        return stage.rows_of_panels or stage.extents(stage.spatial)

    def reads_once(self, position: int) -> bool:
        """Whether it is one stage that takes each element of this argument once."""
        buffer = self.func.buffers[position]
        if self.pattern > OpPattern.INJECTIVE or len(self.stages) != 1:
            return False
        (stage,) = self.stages
        loads = [load for load in stage.loads if load.buffer is buffer]
        return len(loads) == 1 and stage.reads_once(loads[0])


@dataclass(eq=False)
class _Group:
    members: list[int]  # positions of bindings; the greatest gives the result
    arguments: int
    operand_side: set[int] = field(default_factory=set)  # a contraction, and the work before it
    rows: list[Poly] | None = None


def find_groups(
    bindings: Sequence[Binding], escaping: Set[Expr], mod: IRModule, target: Target | None = None
) -> list[list[int]]:
    """Groups of two or more positions in `bindings`. `escaping` are used after the block."""
    gpu = None if target is None else target.gpu
    has_caches = target is None or not (gpu or target.is_small)
    grouper = _Grouper(bindings, escaping, mod, gpu)
    for position, kernel in grouper.kernels.items():
        if kernel.is_contraction(may_convert=not has_caches):
            grouper.grow_epilogue(position)
    light = set() if has_caches else grouper.light_work() if gpu else grouper.work_on_weights()
    for position in reversed(grouper.kernels):
        if position not in grouper.groups:
            grouper.join_consumers(position, position in light)
    if has_caches:
        for group in sorted(set(grouper.groups.values()), key=lambda group: -max(group.members)):
            grouper.join_panels(group)
        for position in grouper.kernels:
            grouper.join_depthwise(position, target)
    return [
        sorted(group.members)
        for group in dict.fromkeys(grouper.groups.values())
        if len(group.members) > 1
    ]


class _Grouper:
    def __init__(
        self, bindings: Sequence[Binding], escaping: Set[Expr], mod: IRModule, gpu: Gpu | None
    ) -> None:
        self.bindings, self.gpu = bindings, gpu
        self.positions: dict[Expr, int] = {binding.var: at for at, binding in enumerate(bindings)}
        self.groups: dict[int, _Group] = {}
        self.calls = {
            at: call for at, b in enumerate(bindings) if (call := KernelCall.match(b.value))
        }
        by_name = {name: _Kernel(func) for name, func in mod.functions_of(PrimFunc).items()}
        kernels = (
            (at, by_name[call.name])
            for at, call in self.calls.items()
            if is_transparent(call, mod[call.name])
        )
        self.kernels = {at: kernel for at, kernel in kernels if kernel.pattern != OpPattern.OPAQUE}
        beyond = len(bindings)
        writes = [
            at for at, b in enumerate(bindings) if getattr(b.value, "op", None) in IN_PLACE_CALLS
        ]
        self.users: dict[Expr, set[int]] = {
            b.var: {beyond} if b.var in escaping else set() for b in bindings
        }
        for at, binding in enumerate(bindings):
            for operand in operands(binding.value):
                self.users.get(operand, set()).add(at)
        # A group runs where its last member stood, so it must not reach across a write in place.
        for at, binding in enumerate(bindings if writes else ()):
            following = bisect.bisect(writes, at)
            if following < len(writes) and writes[following] < max(
                self.users[binding.var], default=0
            ):
                self.users[binding.var].add(beyond)

    def _users_of(self, position: int) -> set[int]:
        return self.users[self.bindings[position].var]

    def _found(self, members: list[int]) -> _Group:
        group = _Group(members, sum(len(self.calls[at].args) for at in members))
        self.groups.update(dict.fromkeys(members, group))
        return group

    def _can_launch(self, members: Sequence[int]) -> bool:
        """Whether a GPU takes the inputs, the result, and buffers for reductions and checks."""
        if self.gpu is None:
            return True
        kernels = [self.kernels[at] for at in members]
        inputs = {arg for at in members for arg in self.calls[at].args}
        inputs -= {self.bindings[at].var for at in members}
        between = sum(kernel.reductions for kernel in kernels)
        checks = any(kernel.has_checks for kernel in kernels)
        return len(inputs) + 1 + between + checks <= self.gpu.max_tensors

    def grow_epilogue(self, anchor: int) -> None:
        members, ends = [anchor], [1]  # the group can end where only its last value is used outside
        values: set[Expr] = {self.bindings[anchor].var}
        frontier = sorted(self._users_of(anchor))
        while frontier and len(members) < _MAX_CALLS // 2:
            at = heapq.heappop(frontier)
            if at in self.groups or at not in self.kernels or not self._can_launch([*members, at]):
                break
            kernel = self.kernels[at]
            # Two paths from the anchor must reach an element by the same index.
            if kernel.pattern == OpPattern.INJECTIVE and frontier:
                break
            if not all(
                kernel.reads_once(i) for i, arg in enumerate(self.calls[at].args) if arg in values
            ):
                break
            members.append(at)
            values.add(self.bindings[at].var)
            if not frontier:
                ends.append(len(members))
            for user in self._users_of(at).difference(frontier):
                heapq.heappush(frontier, user)
        end = ends[-1]
        if end > 2 and end - 1 in ends and self._is_better_read(members[end - 1], members[end - 2]):
            end -= 1
        self._found(members[:end]).operand_side.add(anchor)

    def _is_better_read(self, last: int, before: int) -> bool:
        """Whether `last` only widens bytes, for consumers that can do so as they read them."""
        users = [self.kernels.get(user) for user in self._users_of(last)]
        widens = (
            self.calls[before].result.dtype.itemsize == 1 < self.calls[last].result.dtype.itemsize
        )
        fuses = all(user and user.pattern <= OpPattern.COMM_REDUCE for user in users)
        return widens and fuses and self._users_of(before) == {last} and len(users) == 1

    def light_work(self) -> set[int]:
        """The light kernels that have no heavier one before them to join instead."""
        found: set[int] = set()
        for at, kernel in self.kernels.items():
            makers = (self.positions.get(arg, -1) for arg in self.calls[at].args)
            free = (m for m in makers if m in self.kernels and m not in self.groups)
            if kernel.is_light and all(m in found or len(self._users_of(m)) > 1 for m in free):
                found.add(at)
        return found

    def work_on_weights(self) -> set[int]:
        """The light kernels that read only constants, and were not folded so as to save memory."""
        found: set[int] = set()
        for at, kernel in self.kernels.items():
            args = self.calls[at].args
            if kernel.is_light and all(
                isinstance(arg, Constant) or self.positions.get(arg) in found for arg in args
            ):
                found.add(at)
        return found

    def join_consumers(self, position: int, is_light: bool) -> None:
        users, kernel = self._users_of(position), self.kernels[position]
        group, *others = {self.groups.get(user) for user in users} or {None}
        if group is None or others or not self._fits(position, group, is_light):
            group = self._found([position])
        else:
            group.members.append(position)
            group.arguments += len(self.calls[position].args)
            self.groups[position] = group
            if users & group.operand_side:
                group.operand_side.add(position)
        if kernel.pattern == OpPattern.COMM_REDUCE:
            group.rows = self._as_called(position, kernel.rows)

    def join_panels(self, group: _Group) -> None:
        """Merge a group into its one consumer, if both work on the same panels."""
        result = max(group.members)
        consumer, *others = {self.groups.get(user) for user in self._users_of(result)} or {None}
        if consumer is None or others:
            return
        found = [
            self._as_called(at, stage.rows_of_panels or [])
            for at in group.members + consumer.members
            for stage in self.kernels[at].stages
            if stage.is_reduction
        ]
        if not found or len(found) > _MAX_REDUCTIONS or any(rows != found[0] for rows in found):
            return
        keeps_rows = found[0] and self._extents(result)[: len(found[0])] == found[0]
        if keeps_rows and self._reduces(consumer):
            self._merge(group, consumer)

    def join_depthwise(self, position: int, target: Target | None) -> None:
        """Merge a depthwise convolution with the dense one whose result only it reads."""
        reductions = (stage for stage in self.kernels[position].stages if stage.is_reduction)
        if not any(map(match_depthwise, reductions)):
            return
        consumer, at = self.groups[position], self.positions.get(self.calls[position].args[0])
        if at not in self.groups or self._users_of(at) != {position}:
            return
        group = self.groups[at]
        found = [(m, s) for m in group.members for s in self.kernels[m].stages if s.is_reduction]
        if group is consumer or len(found) != 1 or match_depthwise(found[0][1]):
            return
        ((member, stage),) = found
        product = match_contraction(stage)
        is_image = self._as_called(member, stage.extents(stage.spatial)) == self._extents(at)
        if not product or product.batch or not is_image:
            return
        calls: list[Any] = [self.bindings[each].value for each in (member, position)]
        if target is None or ask("fuse in bands", calls, (0, 1), 1, target):
            self._merge(group, consumer)

    def _merge(self, group: _Group, consumer: _Group) -> None:
        if group.arguments + consumer.arguments <= MAX_ARGUMENTS:
            consumer.members += group.members
            consumer.arguments += group.arguments
            self.groups.update(dict.fromkeys(group.members, consumer))

    def _reduces(self, group: _Group) -> bool:
        return any(self.kernels[at].reductions for at in group.members)

    def _as_called(self, position: int, extents: list[Poly]) -> list[Poly]:
        """Equal kernels are shared, so a kernel's open dimensions need not be this caller's."""
        if all(extent.constant is not None for extent in extents):
            return extents
        values = self.calls[position].symbolic_values(self.kernels[position].func)
        return [Analyzer().poly(substitute(extent.to_expr(INT64), values)) for extent in extents]

    def _extents(self, position: int) -> list[Poly]:
        shape = self.calls[position].result.shape
        return [Analyzer().poly(extent) for extent in shape if not op.is_const(extent, 1)]

    def _fits(self, position: int, group: _Group, is_light: bool) -> bool:
        kernel, call = self.kernels[position], self.calls[position]
        if len(group.members) >= _MAX_CALLS or group.arguments + len(call.args) > MAX_ARGUMENTS:
            return False
        if not self._can_launch([*group.members, position]):
            return False
        if self._users_of(position) & group.operand_side:
            first, *others = kernel.stages
            return is_light or (not others and (first.is_copy or first.is_padding))
        if kernel.pattern <= OpPattern.INJECTIVE:
            return True
        if sum(self.kernels[at].reductions for at in [*group.members, position]) > _MAX_REDUCTIONS:
            return False
        extents, rows = self._extents(max(group.members)), self._as_called(position, kernel.rows)
        is_row_wise = extents[: len(rows)] == rows and group.rows in (None, rows)
        # A norm down the columns takes several sweeps, and the last can do the work after it too.
        is_last_sweep = not kernel.stages[-1].is_reduction and self._extents(position) == extents
        has_room = is_row_wise or (is_last_sweep and not self._reduces(group))
        return has_room and not group.operand_side

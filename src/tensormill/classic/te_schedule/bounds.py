"""`InferBound`: which part of each tensor is computed at the place where its stage is attached.

Consumers come first. Each stage computes a box that holds all that they read while the loops
round it stand still, cut to the part of the tensor that the outputs need at all. So whatever is
computed is computed from real elements, in the spare iterations of an uneven split too.
"""

from __future__ import annotations

import bisect
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import chain

from tensormill.base.memo import cached_property
from tensormill.classic.te_schedule.errors import refusal
from tensormill.classic.te_schedule.graph import Graph
from tensormill.classic.te_schedule.nest import Loop, Nest, Stretch, inside
from tensormill.classic.te_schedule.relations import ZERO, Interval
from tensormill.classic.te_schedule.stage import Stage
from tensormill.classic.te_schedule.stages import Stages
from tensormill.classic.te_schedule.threads import is_virtual
from tensormill.ir import Node, walk
from tensormill.lowering.gpu.threads import BLOCK_AXES, THREAD_AXES, is_shared
from tensormill.te import ComputeOp, Tensor
from tensormill.tir import IterVar, ProducerLoad, Range, Var
from tensormill.tir.arith import Analyzer, Poly

Region = list[Interval | None]  # None where nothing is known

_MOST_WIDENED = 1 << 12  # a varying extent that may be longer stays as it is


class Bounds(Mapping[IterVar, Range]):
    """The range of every axis. The tensors `kept` are computed whole, unless they are attached."""

    def __init__(self, schedule: Stages, kept: Set[Tensor] = frozenset()) -> None:
        if not isinstance(schedule, Stages):
            raise refusal(f"expected what te.create_schedule gives, not {schedule!r}")
        self.graph, self.kept = Graph(schedule), kept
        self.nests: dict[Stage, Nest] = {}
        self._limits: dict[Stage, dict[IterVar, Interval]] = {}
        self._top = Analyzer()
        self._threads = {thread.var for stage in schedule.stages for thread in stage.threads}
        for stage in (stage for stage in schedule.stages if not stage.is_inlined):
            for extent in stage.origin_op.output(0).shape:
                self._top.assume_nonnegative(self._top.poly(extent))
        for stage in reversed(self.graph.operations):
            self.nests[stage] = self._nest(stage)

    @cached_property
    def _ranges(self) -> dict[IterVar, Range]:
        ranges = {}
        for nest in self.nests.values():
            for axis, extent in nest.extents.items():
                first = nest.stretches[axis].first if axis in nest.stretches else ZERO
                ranges[axis] = Range(first.to_expr(axis.dtype), extent.to_expr(axis.dtype))
            threads = ((loop.attr.bind_thread, loop.axis) for loop in nest.loops)
            ranges |= {thread: ranges[axis] for thread, axis in threads if thread is not None}
        return ranges

    def __getitem__(self, axis: IterVar) -> Range:
        return self._ranges[axis]

    def __iter__(self) -> Iterator[IterVar]:
        return iter(self._ranges)

    def __len__(self) -> int:
        return len(self._ranges)

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{axis.var.name}: {span}" for axis, span in self.items()) + "}"

    def _nest(self, stage: Stage) -> Nest:
        operation, path = self.graph.operations[stage], self._path(stage)
        outer, scope = inside(path, self._top), _scope(stage, path)
        stretches: dict[IterVar, Stretch] = {}
        if isinstance(operation, ComputeOp):
            # The threads of a block fill shared memory together.
            held = [o for o in path if not is_shared(scope) or o.thread_tag in ("", *BLOCK_AXES)]
            stretches = self._stretches(stage, operation, held, outer)
        nest = Nest(stage, operation, scope, path, outer, stretches)
        nest.add_store_predicate(self._threads)
        if stage in self.graph.scan_of:
            self._require_earlier_steps(nest)
        return nest

    def _path(self, stage: Stage) -> list[Loop]:
        place = self.graph.attachment(stage)
        if place is None:
            return []
        parent, name = place.parent, place.axis.var.name

        def refuse(reason: str, hint: str | None = None) -> Exception:
            message = f"cannot compute {stage.name!r} at {name!r} of {parent.name!r}: {reason}"
            return refusal(message, hint, place.span)

        if parent.is_inlined:
            raise refuse("that stage is inlined")
        if parent not in self.nests:
            raise refuse("that stage does not read it", "attach a producer to its consumer")
        host = self.nests[parent]
        depth = next((at for at, loop in enumerate(host.loops) if loop.axis is place.axis), None)
        if depth is None:
            raise refuse("that loop has since been replaced", "call compute_at last")
        path = [*host.path, *host.loops[: depth + 1]]
        if any(loop.attr.tensor_intrin for loop in path):
            raise refuse("that loop is replaced by an intrinsic")
        for consumer in self.graph.consumers[stage]:
            reader = self.nests[consumer]
            if path[-1] not in (*reader.path, *reader.loops):
                raise refuse(
                    f"{consumer.name!r} reads it outside that loop",
                    f"compute {consumer.name!r} in that loop too, or {stage.name!r} further out",
                )
        early = _before_steps(host.op) if isinstance(host.op, ComputeOp) else []
        if depth >= host.first_step and stage in map(self._stage_of, _loads(early)):
            raise refuse("the reduction reads it before its first step")
        return path

    def _stage_of(self, load: ProducerLoad) -> Stage:
        return self.graph.schedule[load.producer]

    def _stretches(
        self, stage: Stage, compute: ComputeOp, held: Sequence[Loop], outer: Analyzer
    ) -> dict[IterVar, Stretch]:
        graph, top = self.graph, self._top
        limits = [(ZERO, top.poly(axis.dom.extent) - 1) for axis in compute.axis]
        needs: Region = [None] * len(limits)
        readers = [self.nests[consumer] for consumer in graph.consumers[stage]]
        is_kept = not self.kept.isdisjoint(stage.origin_op.outputs)
        is_read_whole = not all(isinstance(reader.op, ComputeOp) for reader in readers)
        if graph.is_update(stage):
            scan = self.nests[graph.scan_of[stage]]
            limits[0] = top.poly(scan.stage.op.scan_axis.dom.min), limits[0][1]
            needs[0] = (now := _time_of(scan, outer)), now
        elif readers and not (stage.is_output or is_read_whole or (is_kept and not held)):
            ever = [self._reads(stage, r, self._limits[r.stage], top, set()) for r in readers]
            limits = [_cut(*pair, top) for pair in zip(limits, union(chain(*ever), top))]
            if held:
                now_read = (self._reads_while(stage, reader, held) for reader in readers)
                needs = union(chain(*now_read), outer)
        self._limits[stage] = dict(zip(compute.axis, limits))
        return dict(zip(compute.axis, (_stretch(*pair, outer) for pair in zip(needs, limits))))

    def _reads_while(self, stage: Stage, reader: Nest, held: Sequence[Loop]) -> list[Region]:
        own = [loop for loop in reader.loops if loop in held]
        analyzer = inside(own, reader.outer)
        running = {loop.var for loop in reader.path if loop not in held}
        return self._reads(stage, reader, reader.intervals(own, analyzer), analyzer, running)

    def _reads(
        self,
        stage: Stage,
        reader: Nest,
        covered: Mapping[IterVar, Interval],
        analyzer: Analyzer,
        running: Set[Var],
    ) -> list[Region]:
        assert isinstance(reader.op, ComputeOp)
        found = regions_read(reader.op, covered, analyzer, running)
        return [region for load, region in found if self._stage_of(load) is stage]

    def _require_earlier_steps(self, nest: Nest) -> None:
        scan, compute = self.nests[self.graph.scan_of[nest.stage]], nest.op
        if scan.loops[-1] not in nest.path:
            raise refusal(f"{nest.stage.name!r} reads a state, so it must stay inside its scan")
        if not isinstance(compute, ComputeOp):
            return
        now = _time_of(scan, nest.outer)
        for load, region in regions_read(
            compute, nest.intervals([], nest.outer), nest.outer, set()
        ):
            is_state = load.producer in scan.stage.op.state_placeholder
            if is_state and region[0] is not None and nest.outer.is_nonnegative(region[0][0] - now):
                raise refusal(
                    f"{nest.stage.name!r} reads {load}, a step that is not computed yet",
                    "an update at step t reads the state at t - 1 or before",
                )


def regions_read(
    compute: ComputeOp, covered: Mapping[IterVar, Interval], outer: Analyzer, running: Set[Var]
) -> Iterator[tuple[ProducerLoad, Region]]:
    """What each load touches while the axes cover these intervals and the loops `running` run."""
    analyzer, over = outer.fork(), set(running)

    def enter(axes: Sequence[IterVar], is_known: bool) -> None:
        for axis in axes:
            first = analyzer.poly(axis.dom.min)
            declared = first, first + analyzer.poly(axis.dom.extent) - 1
            analyzer.set_range(axis.var, *(covered.get(axis, declared) if is_known else declared))
            over.add(axis.var)

    def regions(parts: Sequence[Node]) -> Iterator[tuple[ProducerLoad, Region]]:
        for load in _loads(parts):
            yield load, [analyzer.extremes(analyzer.poly(index), over) for index in load.indices]

    enter(compute.axis, is_known=True)
    if compute.reduction is not None:
        over.update(axis.var for axis in compute.reduce_axis)
        yield from regions(_before_steps(compute))  # these are read even if there is no step
        enter(compute.reduce_axis, is_known=not compute.is_ragged)
        yield from regions([*compute.reduction.source, compute.reduction.condition])
        yield from regions([compute.reduction.combiner])
    else:
        yield from regions(compute.body)


def _loads(parts: Sequence[Node]) -> Iterator[ProducerLoad]:
    return (load for part in parts for load in walk(part, ProducerLoad))


def _before_steps(compute: ComputeOp) -> list[Node]:
    start = compute.reduction.start if compute.reduction is not None else ()
    return [*start, *(axis.dom for axis in compute.reduce_axis)]


def _time_of(scan: Nest, analyzer: Analyzer) -> Poly:
    (step,) = scan.values.values()
    return analyzer.poly(step)


def _scope(stage: Stage, path: Sequence[Loop]) -> str:
    """A stage that divides its work among the threads round it must leave it where all see it."""
    around = {loop.thread_tag for loop in path if not is_virtual(loop.thread_tag)} - {""}
    for attr in filter(None, map(stage.iter_var_attrs.get, stage.leaf_iter_vars)):
        tag = "" if attr.bind_thread is None else attr.bind_thread.thread_tag
        if tag in BLOCK_AXES and around:
            raise refusal(
                f"{stage.name!r} is computed inside a kernel, so it cannot be bound to {tag}",
                "blocks cannot wait for each other: use compute_root", attr.span,
            )  # fmt: skip
        if tag in around and not is_shared(stage.scope):
            return "shared"
    return stage.scope or ("global" if around.isdisjoint(THREAD_AXES) else "local")


def union(regions: Iterable[Region], analyzer: Analyzer) -> Region:
    def hull(a: Interval | None, b: Interval | None) -> Interval | None:
        return a and b and (analyzer.minimum(a[0], b[0]), analyzer.maximum(a[1], b[1]))

    return [functools.reduce(hull, intervals) for intervals in zip(*regions)]


def _cut(whole: Interval, part: Interval | None, analyzer: Analyzer) -> Interval:
    """`whole`, with each end moved in to that of `part` if that is sure to lie inside."""
    if part is None:
        return whole
    first = part[0] if analyzer.is_nonnegative(part[0] - whole[0]) else whole[0]
    return first, part[1] if analyzer.is_nonnegative(whole[1] - part[1]) else whole[1]


def _stretch(need: Interval | None, limit: Interval, analyzer: Analyzer) -> Stretch:
    whole = Stretch(limit[0], limit[1] - limit[0] + 1)
    if need is None:
        return whole
    extent = need[1] - need[0] + 1
    is_fixed = extent.variables.isdisjoint(analyzer.ranges)
    is_moving = not need[0].variables.isdisjoint(analyzer.ranges)
    if analyzer.is_nonnegative(extent - whole.extent) and not (is_moving and extent == 1):
        return whole
    if not is_fixed:  # loops of a constant extent can be vectorized, unrolled and bound
        sizes = range(1, min(whole.extent.constant or _MOST_WIDENED, _MOST_WIDENED))
        at = bisect.bisect(sizes, False, key=lambda n: analyzer.is_nonnegative(-extent + n))
        if at < len(sizes) and analyzer.is_nonnegative(-extent + sizes[at]):
            return Stretch(need[0], Poly.of(sizes[at]), (need, limit))
    return Stretch(need[0], extent, (limit,))


def InferBound(schedule: Stages) -> Bounds:
    """The range of every axis of `schedule`, which `ScheduleOps` takes."""
    return Bounds(schedule)

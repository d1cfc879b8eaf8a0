"""Carrying out the plans of a kernel's nests, by public primitives."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensormill.dlight.inlining import loops_below, top_blocks
from tensormill.dlight.row_wise import even_run, transpose_in_tiles
from tensormill.meta_schedule.cpu_space.nest import Nest, Operand
from tensormill.meta_schedule.cpu_space.plan import Copy, Plan
from tensormill.schedule import BlockRV, LoopRV, Schedule
from tensormill.schedule.structure import Stage
from tensormill.tir import PrimExpr, op

_PARALLEL_COPY = 1 << 14  # elements
_MOST_EPILOGUE = 128  # operations that are written out for one tile


def carry_out(sch: Schedule, nests: Sequence[Nest], plans: Sequence[Plan]) -> None:
    """`sch` is the schedule of the outline that `nests` describe."""
    blocks = top_blocks(sch)
    tilers = [_Tiler(sch, blocks, *pair) for pair in zip(nests, plans) if pair[0].extents]
    by_nest = {nests.index(tiler.nest): tiler for tiler in tilers}
    for tiler in reversed(tilers):
        tiler.cut(None if tiler.plan.host is None else by_nest[tiler.plan.host].task)
    # Each move of a block checks the parallel and vector loops again, so those come last.
    for tiler in tilers:
        tiler.mark()
    for tiler in tilers:
        tiler.spread()


class _Tiler:
    """One nest. Its axes go by their numbers in the nest, whatever their order in a block."""

    def __init__(self, sch: Schedule, blocks: Sequence[BlockRV], nest: Nest, plan: Plan) -> None:
        self.sch, self.nest, self.plan, self.tile = sch, nest, plan, plan.tile
        # Buffers follow the axes, so in the sums and the copies the lanes are adjacent.
        self.rows = [axis for axis in range(nest.rank) if axis != self.tile.axis]
        self.lanes = [] if self.tile.reduces else [self.tile.axis]
        self.axes = [*self.rows, *plan.steps, *self.lanes]
        self.spatial = [*self.rows, *self.lanes]
        self.block = blocks[nest.form.position]
        self.store = nest.form.impose(sch, blocks, self.axes)
        self.copies = [
            (self._copy(operand), where)
            for operand, where in zip(nest.step.operands, plan.copies)
            if where is not Copy.NEVER
        ]
        self.total: BlockRV | None = None  # that adds up the blocks of a reduction that is cut

    def _copy(self, operand: Operand) -> BlockRV:
        """An operand that is read as vectors is laid out in panels, each as wide as a tile."""
        sch, plan, (axis, width, _) = self.sch, self.plan, self.tile
        copy = sch.reindex(self.block, ("read", operand.read))
        if self.tile.reduces or not operand.uses(axis):
            return copy
        if plan.host is not None and plan.region[axis] < self.nest.extents[axis]:
            return copy  # its tiles may start anywhere

        def in_panels(*indices: PrimExpr) -> list[PrimExpr]:
            return [indices[-1] // width, *indices[:-1], indices[-1] % width]

        rank = len(sch.get(copy).iter_vars)
        sch.transform_layout(copy, ("write", 0), in_panels, pad_value=0)
        if len(sch.get(copy).iter_vars) == rank:  # there is no padding
            sch.transform_block_layout(copy, in_panels)
        return copy

    def cut(self, host: LoopRV | None) -> None:
        sch, plan = self.sch, self.plan
        if host is None:
            self.task = self._cut_tasks()
        else:
            sch.compute_at(self.store, host, preserve_unit_loops=True)
            self.task = host
        loops = self._loops(self.store, self.task, self.spatial)
        around = self.task
        if plan.depth:
            around, loops = self._cut_reduction()
        tiles, self.sides = self._cut_tiles(loops)
        self.innermost = tiles[-1] if tiles else self.task
        if self.nest.reduces:
            sch.compute_at(self.block, self.innermost, preserve_unit_loops=True)
        panel = next((x for x, a in zip(tiles, plan.order) if plan.tiles[a] > 1), around)
        self.places = {Copy.AT_ROOT: None, Copy.IN_TASK: around, Copy.IN_PANEL: panel}
        for copy, where in self.copies:
            if place := self.places[where]:
                sch.compute_at(copy, place, preserve_unit_loops=True)

    def _loops(self, block: BlockRV, under: LoopRV, axes: Sequence[int]) -> dict[int, LoopRV]:
        return dict(zip(axes, loops_below(self.sch, block, under), strict=True))

    def _cut_tasks(self) -> LoopRV:
        sch, plan, nest = self.sch, self.plan, self.nest
        outer, inner = {}, []
        for axis, loop in zip(self.spatial, sch.get_loops(self.store)):
            if plan.tasks[axis] > 1 or nest.is_open[axis]:
                outer[axis], loop = sch.split(
                    loop, [None, plan.tiles[axis] * self.tile.sides[axis]]
                )
            inner.append(loop)
        if not outer:
            return sch.add_unit_loop(inner[0] if inner else self.store)
        tasks = [outer[axis] for axis in plan.sweep if axis in outer]
        sch.reorder(*tasks, *inner)
        return sch.fuse(*tasks) if len(tasks) > 1 else tasks[0]

    def _cut_reduction(self) -> tuple[LoopRV, dict[int, LoopRV]]:
        """A tile then sums one block in registers, and adds that to the task's totals."""
        sch, self.total = self.sch, self.block
        blocks, _ = sch.split(sch.get_loops(self.total)[len(self.rows)], [None, self.plan.depth])
        self.block = sch.rfactor(blocks, factor_axis=0)
        sch.compute_at(self.total, self.task, preserve_unit_loops=True)
        blocks = loops_below(sch, self.total, self.task)[0]
        return blocks, self._loops(self.total, blocks, self.spatial)

    def _cut_tiles(self, loops: dict[int, LoopRV]) -> tuple[list[LoopRV], dict[int, LoopRV]]:
        """The loops over tiles in their order, and the loop in a tile for each side above 1."""
        tiles, sides = dict(loops), {}
        for axis in self.spatial:
            if (side := self.tile.sides[axis]) > 1:
                tail = "peel" if self._peels(axis) else "guard"
                tiles[axis], sides[axis] = self.sch.split(loops[axis], [None, side], tail=tail)
        ordered = [tiles[axis] for axis in self.plan.order]
        self.sch.reorder(*ordered, *sides.values())
        return ordered, sides

    def _peels(self, axis: int) -> bool:
        """Whether whole tiles get code of their own, since the last would slow them all down."""
        nest, tile = self.nest, self.tile
        if not nest.reduces:
            return any(tile.sides[each] > 1 for each in self.rows)
        in_place = (x for x, at in zip(nest.step.operands, self.plan.copies) if at is Copy.NEVER)
        is_regular = tile.width.bit_count() == 1 and self.plan.region[axis] >= tile.width
        has_tail = nest.is_open[axis] or nest.extents[axis] % tile.width > 0
        return axis == tile.axis and is_regular and has_tail and any(x.uses(axis) for x in in_place)

    def mark(self) -> None:
        sch = self.sch
        for copy, where in self.copies:
            _mark_copy(sch, copy, self.places[where], self.nest.lanes)
        if self.nest.reduces:
            self._sum_in_registers()
        operations = self.nest.epilogue.cost * math.prod(self.tile.sides) / self.nest.lanes
        is_short = self.total is not None or operations <= _MOST_EPILOGUE
        for axis, loop in self.sides.items():
            if axis == self.tile.axis:
                self._vectorize(loop, clamp=self.total is not None and not self._peels(axis))
            elif is_short:
                self._unroll(loop, clamp=self.total is not None)
        if self.total is not None:
            last = sch.get_loops(self.store)[-1]
            sch.vectorize(sch.split(last, [None, self.nest.lanes])[1])

    def spread(self) -> None:
        is_many = math.prod(self.plan.tasks) > 1 or any(self.nest.is_open[: self.nest.rank])
        if self.plan.host is None and is_many:
            self.sch.parallel(self.task)

    def _sum_in_registers(self) -> None:
        sch, block, tile = self.sch, self.block, self.tile
        loops = loops_below(sch, block, self.innermost)
        if self.total is None:
            own = dict(zip(self.axes, loops, strict=True))
        else:  # the partial results have their spatial axes first, and then the block's number
            own = dict(zip([*self.spatial, -1, *self.plan.steps], loops, strict=True))
        once = [loop for axis, loop in own.items() if axis not in (*self.sides, *self.plan.steps)]
        steps, sides = [own[a] for a in self.plan.steps], {a: own[a] for a in self.sides}
        sch.reorder(*once, *steps, *sides.values())
        if tile.reduces:
            steps[-1], lanes = sch.split(steps[-1], [None, tile.width])
            sch.reorder(*sides.values(), lanes)
            block = sch.rfactor(lanes, factor_axis=-1, in_place=True)
            sch.vectorize(lanes)
            self._combine_lanes()
            # A loop that runs once drives nothing, so it is still shared with the totals.
            steps = [x for x in steps if not op.is_const(sch.get(x).extent, 1)]
        for axis, loop in sides.items():
            (self._vectorize if axis == tile.axis else self._unroll)(loop, clamp=True)
        sch.decompose_reduction(block, steps[0] if steps else lanes)
        self._unroll_steps(steps)

    def _combine_lanes(self) -> None:
        """Several vectors are added to one another first."""
        sch, block = self.sch, self.block
        across = sch.get_loops(block)[-1]
        if self.tile.width > self.nest.lanes > 1:
            vectors, lanes = sch.split(across, [None, self.nest.lanes])
            partial = sch.rfactor(lanes, factor_axis=-1, in_place=True)
            sch.vectorize(lanes)
            sch.decompose_reduction(partial, vectors)
            across = sch.get_loops(block)[-1]
        sch.decompose_reduction(block, across)
        sch.unroll(across)

    def _unroll_steps(self, steps: Sequence[LoopRV]) -> None:
        room = self.plan.unrolled
        for loop in reversed(steps):
            extent = op.const_int(self.sch.get(loop).extent)
            if room < 2 or not extent:
                return
            if extent > room:
                if (part := max(n for n in range(1, room + 1) if extent % n == 0)) > 1:
                    self.sch.unroll(self.sch.split(loop, [None, part])[1])
                return
            self.sch.unroll(loop)
            room //= extent

    def _unroll(self, loop: LoopRV, clamp: bool) -> None:
        if clamp:
            self.sch.annotate(loop, "tail", "clamp")
        self.sch.unroll(loop)

    def _vectorize(self, loop: LoopRV, clamp: bool) -> None:
        """LLVM keeps a vector in registers only if its length is a power of two."""
        sch, width = self.sch, op.const_int(self.sch.get(loop).extent) or 0
        if self.nest.reduces and (width != self.tile.width or width.bit_count() > 1):
            vectors, loop = sch.split(loop, [None, min(self.nest.lanes, self.tile.width)])
            sch.unroll(vectors)
        if clamp:
            sch.annotate(loop, "tail", "clamp")
        sch.vectorize(loop)


def _mark_copy(sch: Schedule, copy: BlockRV, under: LoopRV | None, lanes: int) -> None:
    stage = Stage(sch.get(copy))
    loops = loops_below(sch, copy, under) if under else sch.get_loops(copy)
    own = dict(zip(stage.block.iter_vars, loops))
    if (count := even_run(stage, [*own][:-1], [stage.store, *stage.loads])) > 1:
        *others, last = run = [*own][-count - 1 : -1]
        if all(op.const_int(sch.get(own[axis]).extent) for axis in run):
            own[last] = sch.fuse(*(own[axis] for axis in run))
            own = {axis: loop for axis, loop in own.items() if axis not in others}
    around = transpose_in_tiles(sch, stage, own, lanes) if len(own) > 1 else []
    if not around:
        *around, columns = own.values()
        lanes = min(lanes, op.const_int(sch.get(columns).extent) or lanes)
        vectors, columns = sch.split(columns, [None, 1 << (lanes - 1).bit_length()])
        sch.vectorize(columns)
        around.append(vectors)
    size = op.const_int(op.product(stage.store.buffer.shape))
    if under is None and (size is None or size >= _PARALLEL_COPY):
        sch.parallel(sch.fuse(*around[:-2]) if len(around) > 3 else around[0])

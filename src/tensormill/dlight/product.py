"""Tiling one contraction, seen as C[batch..., m, n].

Each task keeps a tile of `rows` by `width` sums in registers for the whole reduction, and applies
the epilogue as it stores them. Its columns come from a panel of B that is contiguous: either the
operand was packed so, or the task copies the panel first.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tensormill import tir
from tensormill.base.dtype import FLOAT16
from tensormill.dlight.inlining import loops_below, readers, top_blocks
from tensormill.dlight.knobs import knob, switch
from tensormill.dlight.product_plan import Plan, plan_for, size_of, usual_width
from tensormill.dlight.row_wise import even_run, transpose_in_tiles
from tensormill.ir import walk
from tensormill.lowering.half_floats import converts_float16
from tensormill.lowering.lone_rows import MAY_BE_ALONE
from tensormill.schedule import BlockRV, LoopRV, Schedule, structure
from tensormill.schedule.structure import Stage, match_contraction
from tensormill.schedule.tree import access_key
from tensormill.target import Target
from tensormill.tir import IterVar, PrimExpr, op

_SHORT_EPILOGUE = 6
_MOST_TAPS = 7  # that are written out, so that neighbours in a tile share their loads
_MOST_STEPS = 9  # of any sum, that a tuner writes out


class Product:
    """A contraction and its epilogue. Its first `outer` axes stay apart, for others to share.

    With `is_resident`, what one run of the loop given to `tile` reads stays in cache.
    """

    def __init__(
        self,
        sch: Schedule,
        block: BlockRV,
        target: Target,
        outer: int = 0,
        is_resident: bool = False,
    ) -> None:
        self.sch, self.block, self.epilogue = sch, block, epilogue_of(sch, block)
        stage = Stage(sch.get(block))
        found = self._match(stage)
        shared = stage.spatial[:outer]
        batch, m = ([a for a in axes if a not in shared] for axes in (found.batch, found.m))
        product = replace(found, batch=[*shared, *batch], m=m)
        self._plan = self._planned(stage, product, target, is_resident)
        self._runs = _reduction_runs(stage, product)
        self.width, self.is_parallel = self._plan.width, self._plan.is_parallel
        self._has_rows, self._lanes = bool(m), target.vector_lanes(stage.store.buffer.dtype)
        self._is_scalar = target.is_small
        self._is_of_words = any(call.op.has_attr("holds") for call in walk(stage.store, tir.Call))
        self._shares_taps = len(m) == 1 and product.a.indices[-1] is product.n.var
        self._operand = [access_key(load) for load in stage.loads].index(access_key(product.b))
        groups = [*([axis] for axis in product.batch), product.m, *self._runs, [product.n]]
        sch.transform_block_layout(block, lambda *_: list(map(_collapsed, groups)))
        self.store = sch.reindex(block, ("write", 0))
        if self.epilogue is not None:
            sch.reverse_compute_inline(self.epilogue)

    def _match(self, stage: Stage) -> structure.Contraction:
        return contraction_of(stage)

    def _planned(
        self, stage: Stage, product: structure.Contraction, target: Target, is_resident: bool
    ) -> Plan:
        return plan_for(self.sch, stage, product, target, is_resident)

    @staticmethod
    def width_of(sch: Schedule, block: BlockRV, target: Target) -> int:
        stage = Stage(sch.get(block))
        return usual_width(stage, contraction_of(stage), target)

    def tile(self, under: LoopRV | None = None) -> None:
        """Split the loops of the store, and put the sums under them.

        `under` is a loop round the store that is scheduled by the caller. Without it, the tiles
        go to the cores.
        """
        sch, block, plan = self.sch, self.block, self._plan
        loops = sch.get_loops(self.store) if under is None else loops_below(sch, self.store, under)
        *batch, n = loops
        m = batch.pop() if self._has_rows else sch.add_unit_loop(n)
        panels, columns = sch.split(n, [None, plan.streams * plan.width])
        if plan.tiles_per_block:
            blocks, tiles, rows = sch.split(m, [None, plan.tiles_per_block, plan.rows])
            within = [tiles]
            if plan.panels_per_block > 1:
                panels, neighbours = sch.split(panels, [None, plan.panels_per_block])
                within.append(neighbours)
            tasks = [*batch, blocks, panels]
        else:
            tiles, rows = sch.split(m, [None, plan.rows])
            tasks, within = [*batch, tiles], [panels]
        sch.reorder(*tasks, *within, rows, columns)
        panel = sch.reindex(block, ("read", self._operand)) if plan.copies_panel else None
        sch.compute_at(block, within[-1], preserve_unit_loops=True)
        if panel is not None:
            sch.compute_at(panel, panels, preserve_unit_loops=True)
            self._copy_panel(panel, panels)
        ahead = panels if not op.is_const(sch.get(panels).extent, 1) else [panels, *batch][-1]
        self._sum_in_registers(ahead if plan.prefetches else None)
        if self._is_scalar:  # the epilogue stays a loop, which keeps the code short
            return
        if plan.streams > 1:
            _, columns = sch.split(columns, [None, plan.width])
        _vectorize(sch, columns, clamp=False)
        if switch(sch, _is_short(sch.get(self.store).body.value), plan.rows > 1):
            sch.unroll(rows)
        if plan.is_parallel and under is None:
            sch.parallel(task := sch.fuse(*tasks))
            if plan.fetches_results:
                row = loops_below(sch, self.store, rows)[0]
                sch.prefetch_rows(self.store, tiles if plan.tiles_per_block else task, row)

    def _copy_panel(self, panel: BlockRV, under: LoopRV) -> None:
        stage = Stage(self.sch.get(panel))
        loops = loops_below(self.sch, panel, under)
        own = {a: loop for a, loop in zip(stage.block.iter_vars, loops) if a in stage.axes}
        self.sch.reorder(*(loop for loop in loops if loop not in own.values()), *own.values())
        if (count := even_run(stage, [*own][:-1], [stage.store, *stage.loads])) > 1:
            *others, last = run = [*own][
                -count - 1 : -1
            ]  # such as the channels and taps of a filter
            own[last] = self.sch.fuse(*(own[axis] for axis in run))
            own = {axis: loop for axis, loop in own.items() if axis not in others}
        if len(own) < 2 or not transpose_in_tiles(self.sch, stage, own, self._lanes):
            _vectorize(self.sch, loops[-1])

    def _sum_in_registers(self, ahead: LoopRV | None) -> None:
        sch = self.sch
        rows, *k, lanes = sch.get_loops(self.block)[-2 - len(self._runs) :]
        most = 1 if self._is_scalar else self._lanes if self._is_of_words else None
        self._write_out(self.block, rows, k, lanes, most)
        if self._is_scalar:
            return
        if ahead is not None:
            sch.prefetch(self.block, self._operand, ahead, rows)
        if self._plan.may_have_one_row:
            sch.annotate(rows, MAY_BE_ALONE, 1)
        self._unroll_steps(k[-1])

    def _write_out(
        self, block: BlockRV, rows: LoopRV, steps: Sequence[LoopRV], lanes: LoopRV, most: int | None
    ) -> None:
        """Unroll a tile of sums inside their `steps`, in vectors of at `most` so many lanes."""
        sch, unrolled = self.sch, [rows]
        if self._plan.streams > 1:
            streams, lanes = sch.split(lanes, [None, self.width])
            unrolled.append(streams)
        sch.reorder(*steps, *unrolled, lanes)
        for loop in [*unrolled, lanes] if most == 1 else unrolled:
            sch.annotate(loop, "tail", "clamp")
            sch.unroll(loop)
        if most != 1:
            _vectorize(sch, lanes, most=most)
        sch.decompose_reduction(block, steps[0])

    def _unroll_steps(self, loop: LoopRV) -> None:
        count = size_of(self._runs[-1]) or 0
        usual = count if self._shares_taps and 0 < count <= _MOST_TAPS else 1
        divisors = (n for n in range(1, min(count, _MOST_STEPS) + 1) if count % n == 0)
        steps = knob(self.sch, usual, divisors)
        if steps > 1:
            self.sch.unroll(loop if steps == count else self.sch.split(loop, [None, steps])[1])


def widen_panels_as_read(sch: Schedule, block: BlockRV, target: Target) -> None:
    """If B is a stage that widens packed weights, let the product read those instead."""
    product = contraction_of(Stage(sch.get(block)))
    for producer in sch.get_producers(block):
        match (store := Stage(sch.get(producer)).store).value:
            case tir.Cast(value=tir.BufferLoad(indices=(*_, tir.FloorMod())) as narrow) if (
                store.buffer is product.b.buffer and len(sch.get_consumers(producer)) == 1
            ):
                is_cheap = narrow.dtype is not FLOAT16 or converts_float16(target)
                if narrow.dtype.is_half and (is_cheap or size_of(product.m) == 1):
                    sch.compute_inline(producer)


def contraction_of(stage: Stage) -> structure.Contraction:
    found = match_contraction(stage) or match_contraction(stage, may_convert=True)
    assert found is not None
    return found


def _vectorize(sch: Schedule, loop: LoopRV, clamp: bool = True, most: int | None = None) -> None:
    """LLVM keeps a vector in registers only if its length is a power of two."""
    width = op.const_int(sch.get(loop).extent) or 0
    lanes = min(width & -width, most or width)
    if 4 <= lanes < width:
        vectors, loop = sch.split(loop, [None, lanes])
        sch.unroll(vectors)
    if clamp:
        sch.annotate(loop, "tail", "clamp")
    sch.vectorize(loop)


def _collapsed(axes: Sequence[IterVar]) -> PrimExpr:
    return op.flat_index([axis.var for axis in axes], [axis.dom.extent for axis in axes])


def _reduction_runs(stage: Stage, product: structure.Contraction) -> list[list[IterVar]]:
    """The reduction axes in the order in which B lies in memory, grouped where they can merge."""
    axes = [axis for axis in stage.axes if axis.is_reduction]
    if not axes:
        return [[next(axis for axis in stage.block.iter_vars if axis.is_reduction)]]
    strides = [stage.stride(product.b, axis) for axis in axes]
    steps = [None if stride is None else stride.constant for stride in strides]
    if None not in steps:
        axes = [axes[at] for at in sorted(range(len(axes)), key=lambda at: -(steps[at] or 0))]
    runs = [[axes[0]]]
    for axis in axes[1:]:
        if stage.can_merge(runs[-1][-1], axis, [product.a, product.b]):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def epilogue_of(sch: Schedule, block: BlockRV) -> BlockRV | None:
    """The stage that follows `block` element for element, and needs nothing that comes later."""
    reads = readers(sch, block)
    if len(reads) != 1 or Stage(sch.get(block)).store.buffer in sch.func.buffers:
        return None
    ((stage, load),), (consumer,) = reads, sch.get_consumers(block)
    order = top_blocks(sch)
    is_ready = all(order.index(p) <= order.index(block) for p in sch.get_producers(consumer))
    return consumer if is_ready and not stage.is_reduction and stage.reads_once(load) else None


def _is_short(epilogue: PrimExpr) -> bool:
    """A long epilogue would gain little from being written out, and would slow the compile."""
    operations = [n for n in walk(epilogue, (tir.BinaryOp, tir.Call)) if n.dtype.is_float]
    return len(operations) <= _SHORT_EPILOGUE and not any(type(n) is tir.Call for n in operations)

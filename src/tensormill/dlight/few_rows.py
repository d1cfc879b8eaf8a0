"""Products of a few rows with a long matrix that is read as it lies, as in attention over a cache.

Such a product waits for memory. So the matrix is read once for all the rows, from end to end, and
each core takes a stretch of it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from tensormill.dlight.product import epilogue_of
from tensormill.dlight.product_plan import size_of
from tensormill.schedule import BlockRV, LoopRV, Schedule, ScheduleError
from tensormill.schedule.structure import Contraction, Stage, match_contraction
from tensormill.target import Target
from tensormill.tir import op

_MOST_ROWS = 16
_LONGEST_ROW = 256  # of the matrix
_TASK_BYTES = 1 << 14  # of the matrix
_PARALLEL_BYTES = 1 << 16
_SQUARES = (4, 8, 16)  # that are transposed in registers


def match_few_rows(sch: Schedule, block: BlockRV, target: Target) -> Callable[[], None] | None:
    """What schedules `block` and its epilogue, if it is such a product."""
    stage = Stage(sch.get(block))
    product, reduced = match_contraction(stage), [a for a in stage.axes if a.is_reduction]
    if product is None or len(reduced) != 1 or target.is_small or not product.b.dtype.is_float:
        return None
    lanes, rows = target.vector_lanes(product.b.dtype), size_of(product.m)
    if lanes not in _SQUARES or not rows or rows > _MOST_ROWS or stage.uses(product.a, product.n):
        return None
    if stage.axes != [*product.batch, *product.m, product.n, *reduced]:
        return None
    (k,), n = reduced, product.n
    is_dots = stage.stride(product.a, k) == stage.stride(product.b, k) == 1
    across, along = (k, n) if is_dots else (n, k)
    width, length = size_of([across]), size_of([along])
    if not width or width % lanes or width > _LONGEST_ROW or (length or lanes) < lanes:
        return None
    step = stage.stride(product.b, along)
    if stage.stride(product.b, across) != 1 or step is None or (step.constant or 0) < width:
        return None
    if not is_dots and length is not None and length <= _stretch(width, product, lanes):
        return None
    made = partial(_FewRows, sch, block, product, target, width, length)
    return lambda: made().dots() if is_dots else made().weighted_sums()


class _FewRows:
    def __init__(
        self,
        sch: Schedule,
        block: BlockRV,
        product: Contraction,
        target: Target,
        width: int,
        length: int | None,
    ) -> None:
        self.sch, self.block, self.width = sch, block, width
        self.lanes, self.rows = target.vector_lanes(product.b.dtype), size_of(product.m) or 1
        self.sums = target.vectors.registers * 3 // 4  # that a tile may keep in registers
        row_bytes, count = width * product.b.dtype.itemsize, size_of(product.batch)
        self.stretch = _stretch(width, product, self.lanes)
        self.is_parallel = not (count and length) or count * length * row_bytes >= _PARALLEL_BYTES
        stage, epilogue = Stage(sch.get(block)), epilogue_of(sch, block)
        self.matrix = product.b.buffer
        m = op.flat_index([a.var for a in product.m], [a.dom.extent for a in product.m])
        axes = [*(a.var for a in product.batch), *[m][: len(product.m)], product.n.var]
        sch.transform_block_layout(block, lambda *_: [*axes, stage.axes[-1].var])
        self.has_rows = bool(product.m)
        self.store = sch.reindex(block, ("write", 0))
        if epilogue is not None:
            sch.reverse_compute_inline(epilogue)

    def dots(self) -> None:
        """Each lane sums a part of a dot product. A square of those is transposed and added up."""
        sch, block, lanes = self.sch, self.block, self.lanes
        *batch, rows, n = self._with_rows(sch.get_loops(self.store))
        tasks, squares, columns = sch.split(n, [None, self.stretch // lanes, lanes], tail="peel")
        sch.reorder(tasks, squares, rows, columns)
        sch.compute_at(block, squares, preserve_unit_loops=True)
        sch.vectorize(columns)

        *_, k = sch.get_loops(block)
        parts = sch.rfactor(sch.split(k, [None, lanes])[1], factor_axis=-1)
        *m, n, steps, lane = sch.get_loops(parts)[-3 - self.has_rows :]
        height = _even_part(self.rows, self.sums // 2)
        together = min(1 << (self.sums // height).bit_length() - 1, lanes)
        tiles, n = sch.split(n, [None, together], tail="clamp")
        above, m = ([x] for x in sch.split(m[0], [None, height], tail="clamp")) if m else ([], [])
        sch.reorder(tiles, *above, steps, *m, n, lane)
        for loop in (*m, n):
            sch.unroll(loop)
        sch.vectorize(lane)
        sch.decompose_reduction(parts, steps)
        self._prefetch(parts, squares, [*m, n][0])

        *m, n, lane = sch.get_loops(block)[-2 - self.has_rows :]
        sch.reorder(*m, lane, n)
        sch.annotate(n, "tail", "clamp")
        sch.vectorize(n)
        sch.decompose_reduction(block, lane)
        sch.unroll(lane)
        self._spread([*batch, tasks])

    def weighted_sums(self) -> None:
        """Each task sums a stretch of the matrix's rows, and the stretches are then added up."""
        sch, block, lanes = self.sch, self.block, self.lanes
        stretches, _ = sch.split(sch.get_loops(block)[-1], [None, self.stretch])
        parts = sch.rfactor(stretches, factor_axis=0)
        store = sch.reindex(parts, ("write", 0))
        *batch, n, stretches = sch.get_loops(store)
        m = [batch.pop()] if self.has_rows else []
        sch.reorder(stretches, *m, n)
        sch.compute_at(parts, stretches, preserve_unit_loops=True)
        sch.vectorize(sch.split(n, [None, lanes])[1])

        *tile, _, k = sch.get_loops(parts)[-3 - self.has_rows :]
        m_of_parts, n = self._with_rows(tile)
        height, vectors = _even_part(self.rows, self.sums // 2), self.width // lanes
        wide = next(each for each in range(self.sums // height, 0, -1) if vectors % each == 0)
        panels, columns, lane = sch.split(n, [None, wide, lanes])
        tiles, rows = sch.split(m_of_parts, [None, height], tail="clamp")
        runs, k = sch.split(k, [None, lanes], tail="peel")
        sch.reorder(runs, panels, tiles, k, rows, columns, lane)
        sch.unroll(rows)
        sch.unroll(columns)
        sch.vectorize(lane)
        sch.decompose_reduction(parts, runs)
        self._prefetch(parts, runs, rows)
        self._spread([*batch, stretches])

        *others, n, stretches = sch.get_loops(block)
        vectors_loop, lane = sch.split(n, [None, lanes])
        sch.reorder(*others, stretches, vectors_loop, lane)
        sch.vectorize(lane)
        sch.decompose_reduction(block, stretches)
        sch.vectorize(sch.split(sch.get_loops(self.store)[-1], [None, lanes])[1])

    def _with_rows(self, loops: Sequence[LoopRV]) -> list[LoopRV]:
        *others, n = loops
        return [*others, n] if self.has_rows else [*others, self.sch.add_unit_loop(n), n]

    def _prefetch(self, block: BlockRV, ahead: LoopRV, at: LoopRV) -> None:
        for index, load in enumerate(Stage(self.sch.get(block)).loads):
            # The rows may come from the same buffer, and `ahead` does not step through those.
            if load.buffer is self.matrix:
                with suppress(ScheduleError):
                    self.sch.prefetch(block, index, ahead, at)

    def _spread(self, tasks: Sequence[LoopRV]) -> None:
        if self.is_parallel:
            self.sch.parallel(self.sch.fuse(*tasks))


def _stretch(width: int, product: Contraction, lanes: int) -> int:
    """The rows of the matrix that one task takes."""
    return max(_TASK_BYTES // (width * product.b.dtype.itemsize * lanes), 2) * lanes


def _even_part(count: int, most: int) -> int:
    return -(-count // -(-count // most))

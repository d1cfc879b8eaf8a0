"""How `Matmul` tiles a product of 16-bit floats for CUDA's tensor cores.

Up to four warps share a tile of the result, and each keeps its quarter in fragments. The operands
lie in shared memory as they do in global memory, so 16 bytes move at a time. The sums come back
through shared memory too, one fragment for each warp at a time, on their way to the epilogue.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from tensormill import tir
from tensormill.base.dtype import DataType
from tensormill.dlight.gpu.matmul_tiles import Shape, cuts_of, sides_for
from tensormill.dlight.gpu.matrices import Fetch, Matrices
from tensormill.dlight.knobs import knobs
from tensormill.ir import walk
from tensormill.schedule import BlockRV, LoopRV, Schedule
from tensormill.schedule.structure import Stage, match_factors
from tensormill.target.gpus import Gpu
from tensormill.target.tensor_cores import FACTORS, ROW_ALIGNMENT, SIDE, WARP
from tensormill.tir import BufferLoad, PrimExpr, Var, op
from tensormill.tir.widening import narrowed

LANES = ROW_ALIGNMENT // 2  # of the widest fetch

_SIDES, _DEPTHS = (128, 64, 32, 16), (64, 32, 16)

# The model of a multiprocessor, after an A100's; see `matmul_tiles`.
_UNITS = (20, 108)
_PRODUCTS_A_CYCLE, _ELEMENTS_A_CYCLE, _SHARED_BYTES_OF_A_UNIT = 1024, 16, 96 * 1024
_FETCH_CYCLES, _LAUNCH_CYCLES = 500, 4000


class WarpTiles(NamedTuple):
    rows: int  # of one block of threads
    columns: int
    depth: int
    parts: int
    dtype: DataType  # of the factors

    @property
    def warps(self) -> tuple[int, int]:
        return min(self.rows // SIDE, 2), min(self.columns // SIDE, 2)

    @property
    def shared_bytes(self) -> int:
        """At most, however the operands lie."""
        operands = (side * self.depth + LANES * max(side, self.depth) for side in self[:2])
        return 2 * sum(operands) + math.prod(self.warps) * SIDE * (4 * SIDE + ROW_ALIGNMENT)


def choose_warp_tiles(
    sch: Schedule, block: BlockRV, shape: Shape, gpu: Gpu, may_cut_depth: bool
) -> WarpTiles | None:
    """None if tensor cores cannot compute the block."""
    if (dtype := _factor_dtype(sch, block, gpu)) is None:
        return None
    cuts = cuts_of(shape.depth) if may_cut_depth else [1]
    choices = itertools.starmap(
        WarpTiles, itertools.product(_SIDES, _SIDES, _DEPTHS, cuts, [dtype])
    )

    def fits(tiles: WarpTiles) -> bool:
        threads = math.prod(tiles.warps) * WARP
        return tiles.shared_bytes <= gpu.max_shared_bytes and threads <= gpu.max_threads

    def cost(tiles: WarpTiles) -> float:
        return math.prod(_cycles(shape, tiles, n) for n in _UNITS)

    usual = min(filter(fits, choices), key=cost, default=None)
    rows, columns, depth = map(sides_for, shape[1:], (_SIDES, _SIDES, _DEPTHS))
    return usual and knobs(sch, usual, fits, rows=rows, columns=columns, depth=depth, parts=cuts)


def _factor_dtype(sch: Schedule, block: BlockRV, gpu: Gpu) -> DataType | None:
    """The 16-bit float that holds both factors exactly, if tensor cores can compute the block."""
    stage = Stage(sch.get(block))
    made = {
        maker.store.buffer: maker.store.value
        for maker in (Stage(sch.get(each)) for each in sch.get_producers(block))
        if not maker.is_reduction and maker.store.buffer not in sch.func.buffers
    }
    match stage.block.init, stage.store.value:
        case tir.BufferStore(value=tir.FloatImm(value=0.0)), tir.Add(BufferLoad(), tir.Mul(a, b)):
            loads = [each.value if isinstance(each, tir.Cast) else each for each in (a, b)]
        case _:
            return None
    values = [made.get(load.buffer, load) for load in loads if isinstance(load, BufferLoad)]
    if len(values) < 2:
        return None
    for dtype in map(DataType, ("float16", "bfloat16")):
        sums, least_capability = FACTORS[dtype]
        is_able = gpu.compute_capability >= least_capability and stage.store.buffer.dtype in sums
        if is_able and all(narrowed(value, dtype) is not None for value in values):
            return dtype
    return None


def _cycles(shape: Shape, tiles: WarpTiles, units: int) -> float:
    """How long the busiest of so many multiprocessors takes."""
    places = shape.batch * -(-shape.rows // tiles.rows) * -(-shape.columns // tiles.columns)
    blocks, area = -(-places * tiles.parts // units), tiles.rows * tiles.columns
    step = area / _PRODUCTS_A_CYCLE + (tiles.rows + tiles.columns) / _ELEMENTS_A_CYCLE
    rounds = -(-blocks // (_SHARED_BYTES_OF_A_UNIT // tiles.shared_bytes))
    each_slice = blocks * tiles.depth * step + rounds * _FETCH_CYCLES
    cycles = each_slice * -(-shape.depth // (tiles.parts * tiles.depth))
    return cycles + (tiles.parts > 1) * (_LAUNCH_CYCLES + 4 * blocks * area / _ELEMENTS_A_CYCLE)


def tile_for_warps(
    sch: Schedule, matrices: Matrices, tiles: WarpTiles, fetches: tuple[Fetch, Fetch]
) -> None:
    block, (down, across) = matrices.sums, tiles.warps
    names = _intrinsics(Stage(sch.get(block)), tiles.dtype, fetches)
    loads = []
    for fetch, how, side in zip(matrices.fetches, fetches, "ab"):
        sch.set_scope(fetch, 0, "shared")
        sch.unsafe_set_dtype(fetch, 0, tiles.dtype)  # which holds every value exactly
        if not how.is_along_depth:
            sch.transform_layout(fetch, ("write", 0), lambda *at: (*at[:-2], at[-1], at[-2]))
        staged = Stage(sch.get(fetch)).store.buffer
        loads.append(sch.cache_read(block, staged, f"wmma.matrix_{side}"))
    sch.set_scope(block, 0, "shared")
    spill = sch.cache_write(block, 0, "wmma.accumulator")
    height, width = tiles.rows // down, tiles.columns // across

    def by_fragment(*at: Var) -> list[PrimExpr]:
        *outer, m, n = at
        fragment = [m % height // SIDE, n % width // SIDE]
        return [*outer, m // height, n // width, *fragment, m % SIDE, n % SIDE]

    *batch, m, n, k = sch.get_loops(block)
    m_tile, m_warp, rows, i = sch.split(m, [None, down, height // SIDE, SIDE])
    n_tile, n_warp, columns, j = sch.split(n, [None, across, width // SIDE, SIDE])
    slices, steps, r = sch.split(k, [None, tiles.depth // SIDE, SIDE])
    sch.reorder(m_tile, n_tile, m_warp, n_warp, slices, steps, rows, columns, i, j, r)
    sch.reverse_compute_at(spill, n_warp, preserve_unit_loops=True)
    each_fragment, spill_tile = _in_fragments(sch, spill)
    sch.reverse_compute_at(matrices.store, each_fragment, preserve_unit_loops=True)
    sch.transform_layout(spill, ("write", 0), by_fragment)
    sch.bind(m_warp, "threadIdx.z")
    sch.bind(n_warp, "threadIdx.y")

    for load in loads:
        sch.compute_at(load, steps, preserve_unit_loops=True)
    for fetch in matrices.fetches:
        sch.compute_at(fetch, slices, preserve_unit_loops=True)
    for fetch, how in zip(matrices.fetches, fetches):
        _fetch_together(sch, fetch, how, down, across)
    thread, lanes = sch.split(sch.fuse(*sch.get_loops(matrices.store)[-2:]), [WARP, None])
    sch.bind(thread, "threadIdx.x")
    sch.vectorize(lanes)
    _pad_rows(sch, spill)

    for loop in (steps, rows, columns):
        sch.unroll(loop)
    init = sch.decompose_reduction(block, slices)
    sch.bind(place := sch.fuse(*batch, m_tile, n_tile), "blockIdx.x")
    sch.annotate(place, "pragma_unroll_explicit", 0)
    sch.tensorize(sch.get_loops(init)[-2], names["init"])
    for load, side in zip(loads, "ab"):
        sch.tensorize(_in_fragments(sch, load)[1], names[f"load_{side}"])
    sch.tensorize(i, names["compute"])
    sch.tensorize(spill_tile, names["store"])


def _intrinsics(stage: Stage, dtype: DataType, fetches: tuple[Fetch, Fetch]) -> dict[str, str]:
    from tensormill.schedule.intrinsics.cuda import get_wmma_intrin_group  # it builds them all

    factors = match_factors(stage)
    assert factors is not None
    return get_wmma_intrin_group(
        "shared", "shared", dtype, stage.store.buffer.dtype,
        trans_b=fetches[1].is_along_depth, trans_a=not fetches[0].is_along_depth,
        b_first=stage.axes[-2].var in set(walk(factors[0], Var)),
    )  # fmt: skip


def _in_fragments(sch: Schedule, copy: BlockRV) -> tuple[LoopRV, LoopRV]:
    """The innermost loop over whole fragments, and the outermost of one fragment."""
    (rows, i), (columns, j) = (sch.split(loop, [None, SIDE]) for loop in sch.get_loops(copy)[-2:])
    sch.reorder(rows, columns, i, j)
    sch.unroll(rows)
    sch.unroll(columns)
    return columns, i


def _fetch_together(sch: Schedule, fetch: BlockRV, how: Fetch, down: int, across: int) -> None:
    loops = sch.get_loops(fetch)[-2:]
    if not how.is_along_depth:
        sch.reorder(*(loops := loops[::-1]))
    size = math.prod(op.const_int(sch.get(loop).extent) or 1 for loop in loops)
    lanes = min(how.lanes, size // (down * across * WARP))
    rounds, *threads, lane = sch.split(sch.fuse(*loops), [None, down, across, WARP, lanes])
    for loop, axis in zip(threads, "zyx"):
        sch.bind(loop, f"threadIdx.{axis}")
    sch.unroll(rounds)
    sch.vectorize(lane)
    _pad_rows(sch, fetch)


def _pad_rows(sch: Schedule, block: BlockRV) -> None:
    """An odd number of 16-byte pieces, so that eight rows in a row use all the banks."""
    piece = ROW_ALIGNMENT // Stage(sch.get(block)).store.buffer.dtype.itemsize
    sch.storage_align(block, 0, axis=-2, factor=2 * piece, offset=piece)

"""The rule for matrix products, and for convolutions, which it computes as such.

A block of threads takes a tile of the result. Slice by slice of the depth it fetches both operands
into shared memory, computing on the way whatever makes them: padding, conversion, dequantisation.
Each thread keeps a small tile of sums in registers, and applies the epilogue as it stores them.
What lies beyond the edge of an operand is fetched as zero, so the inner loop has no branch.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from tensormill.dlight.base import ScheduleRule
from tensormill.dlight.gpu import tensor_cores
from tensormill.dlight.gpu.matmul_tiles import ROW_PADDING, Shape, Tiles, choose_tiles, tuned_tiles
from tensormill.dlight.gpu.matrices import Fetch, Matrices
from tensormill.dlight.gpu.product import (
    Axes,
    Factor,
    Product,
    inline_all_but,
    match_product,
    size,
    stage_result,
    sums_of_products,
    usual_size,
)
from tensormill.dlight.gpu.sizes import block_size
from tensormill.dlight.gpu.stages import schedule_stages
from tensormill.dlight.gpu.tensor_cores import WarpTiles, choose_warp_tiles, tile_for_warps
from tensormill.dlight.inlining import loops_below, top_blocks
from tensormill.dlight.product import epilogue_of
from tensormill.ir import walk
from tensormill.schedule import BlockRV, LoopRV, Schedule
from tensormill.schedule.structure import Stage, unconverted
from tensormill.target import Target
from tensormill.target.gpus import WGSL_KINDS
from tensormill.tir import BufferLoad, PrimFunc, Var, op

_LANES = 4
_STEPS_IN_WGSL = 2  # that are written out; with all 16, Mesa takes three times as long to compile
_THREADS_ABREAST = 4  # whose columns together span the 32 banks of shared memory


class Matmul(ScheduleRule):
    def apply(self, func: PrimFunc, target: Target, tunable: bool) -> Schedule | None:
        found = sums_of_products(func, tunable) if target.gpu is not None else None
        if found is None:
            return None
        sch, sums = found
        plans = {block: plan for block in sums if (plan := _plan(sch, block, target))}
        if not plans:
            return None
        matrices = [_as_matrices(sch, block, plan) for block, plan in plans.items()]
        tiled = [block for each in matrices for block in each.blocks]
        inline_all_but(sch, tiled)
        others = [block for block in top_blocks(sch) if block not in tiled]
        for each, plan in zip(matrices, plans.values()):
            if isinstance(plan.tiles, WarpTiles):
                tile_for_warps(sch, each, plan.tiles, plan.fetches)
            else:
                _tile(sch, each, plan.tiles, plan.fetches, target)
            if each.last_steps is not None:
                _add_up_parts(sch, *each.last_steps, target)
        schedule_stages(sch, others, target)
        return sch


@dataclass(frozen=True)
class _Plan:
    product: Product
    tiles: Tiles | WarpTiles
    fetches: tuple[Fetch, Fetch]


def _plan(sch: Schedule, block: BlockRV, target: Target) -> _Plan | None:
    product = match_product(sch, block)
    if product is None or not product.rows or target.gpu is None:
        return None
    for factor in (product.a, product.b):
        uses = set(walk(factor.value, Var))
        is_whole = all(axis.var in uses for axis in [*product.batch, *product.depth])
        if not is_whole or not isinstance(unconverted(factor.value), BufferLoad):
            return None
    batch = math.prod(size([axis]) or 1 for axis in product.batch)
    shape = Shape(batch, *map(usual_size, (product.rows, product.columns, product.depth)))
    itemsize = max(product.stage.store.buffer.dtype.itemsize, 4)
    may_cut_depth = size(product.stage.axes) is not None
    for_warps = choose_warp_tiles(sch, block, shape, target.gpu, may_cut_depth)
    tiles = for_warps or choose_tiles(shape, itemsize, target.gpu, may_cut_depth)
    if isinstance(tiles, Tiles):
        tiles = tuned_tiles(sch, tiles, shape, itemsize, target.gpu, may_cut_depth)
    lanes = tensor_cores.LANES if for_warps else _LANES

    def fetch(factor: Factor, own: Axes) -> Fetch:
        is_along_depth = not product.lies_along(factor, own)
        axes = product.depth if is_along_depth else own
        return Fetch(is_along_depth, product.lanes(factor, axes, lanes))

    fetches = fetch(product.a, product.rows), fetch(product.b, product.columns)
    return tiles and _Plan(product, tiles, fetches)


def _as_matrices(sch: Schedule, block: BlockRV, plan: _Plan) -> Matrices:
    product, tiles = plan.product, plan.tiles
    batch = [product.batch] if product.batch else []
    epilogue = epilogue_of(sch, block)
    product.collapse(sch, block, *batch, product.rows, product.columns, product.depth)
    store, last_steps = stage_result(sch, block, epilogue), None
    if tiles.parts > 1:
        last_steps, block = (block, store), _cut_depth(sch, block, tiles.parts)
        sch.compute_at(last_steps[0], sch.get_loops(store)[-1])
        store = stage_result(sch, block, None)
    outer = sch.get(block).iter_vars[:-3]
    staged = []
    for own in (-3, -2):
        stage = Stage(sch.get(block))
        var = stage.block.iter_vars[own].var
        at = next(at for at, load in enumerate(stage.loads) if var in set(walk(load, Var)))
        staged.append(sch.reindex(block, ("read", at)))
    sch.pad_einsum(block, [*(1 for _ in outer), tiles.rows, tiles.columns, tiles.depth])
    fetches = []
    for copy in staged:
        (reader,) = sch.get_consumers(copy)
        if reader != block:
            sch.compute_inline(copy)
        fetches.append(copy if reader == block else reader)
    (reader,) = sch.get_consumers(block)
    if reader != store:
        sch.reverse_compute_inline(store)
        sch.set_scope(block, 0, "local")
    return Matrices((fetches[0], fetches[1]), block, reader, last_steps)


def _cut_depth(sch: Schedule, block: BlockRV, parts: int) -> BlockRV:
    """A product with one more batch axis, over the parts. `block` then only adds those up."""
    *spatial, depth = sch.get_loops(block)
    part, _ = sch.split(depth, [parts, None])
    sch.reorder(part, *spatial)
    partial = sch.rfactor(part, factor_axis=0, in_place=True)
    sch.reorder(*spatial, part)
    sch.transform_block_layout(partial, lambda *axes: (axes[-2], *axes[:-2], axes[-1]))
    return partial


def _add_up_parts(sch: Schedule, total: BlockRV, store: BlockRV, target: Target) -> None:
    sch.decompose_reduction(total, sch.get_loops(total)[-1])
    results = sch.fuse(*sch.get_loops(store))
    place, thread = sch.split(results, [None, block_size(target, sch.get(results).extent)])
    sch.bind(place, "blockIdx.x")
    sch.bind(thread, "threadIdx.x")


def _tile(
    sch: Schedule, matrices: Matrices, tiles: Tiles, fetches: tuple[Fetch, Fetch], target: Target
) -> None:
    block = matrices.sums
    *batch, m, n, k = sch.get_loops(block)
    across = tiles.columns // tiles.thread_columns
    abreast = min(across, _THREADS_ABREAST)
    down = tiles.rows // tiles.thread_rows
    m_tile, m_thread, rows = sch.split(m, [None, down, tiles.thread_rows])
    n_tile, n_band, n_thread, columns = sch.split(
        n, [None, across // abreast, abreast, tiles.thread_columns]
    )
    at_once = min(tiles.depth, _STEPS_IN_WGSL) if target.kind.name in WGSL_KINDS else tiles.depth
    slices, rounds, steps = sch.split(k, [None, tiles.depth // at_once, at_once])
    # A warp covers eight threads down and four across: it reads few words, from different banks.
    threads = [n_band, m_thread, n_thread]
    sch.reorder(m_tile, n_tile, *threads, slices, rounds, steps, rows, columns)
    sch.reverse_compute_at(matrices.store, n_thread, preserve_unit_loops=True)
    thread = sch.fuse(*threads)
    shares = [_share(sch, fetch, how) for fetch, how in zip(matrices.fetches, fetches)]
    copies = [sch.cache_read(block, Stage(sch.get(x)).store.buffer, "local") for x in shares]
    for copy in copies:
        sch.compute_at(copy, steps, preserve_unit_loops=True)
    sch.bind(thread, "threadIdx.x")
    for share in shares:
        sch.compute_at(share, slices, preserve_unit_loops=True)
    for fetch, share, how in zip(matrices.fetches, shares, fetches):
        _fetch_together(sch, fetch, share, how, tiles.threads)
    *_, row, column = loops_below(sch, matrices.store, thread)
    for loop in (column, *(sch.get_loops(copy)[-1] for copy in copies)):
        _as_vectors(sch, loop, _LANES)
    _as_vectors(sch, columns, tiles.thread_columns)
    for loop in (steps, rows, row):
        sch.unroll(loop)
    sch.decompose_reduction(block, slices)
    sch.bind(place := sch.fuse(*batch, m_tile, n_tile), "blockIdx.x")
    sch.annotate(place, "pragma_unroll_explicit", 0)  # the driver's compiler writes them out


def _share(sch: Schedule, fetch: BlockRV, how: Fetch) -> BlockRV:
    """The block that writes an operand to shared memory, where the depth is the outer axis.

    A vector that lies along the depth is read whole into registers, and scattered from there.
    """
    is_scattered = how.is_along_depth and how.lanes > 1
    share = sch.cache_write(fetch, 0, "local") if is_scattered else fetch
    sch.set_scope(share, 0, "shared")
    sch.transform_layout(share, ("write", 0), lambda *at: (*at[:-2], at[-1], at[-2]))
    if how.is_along_depth:
        sch.storage_align(share, 0, axis=-2, factor=2 * ROW_PADDING, offset=ROW_PADDING)
    return share


def _fetch_together(
    sch: Schedule, fetch: BlockRV, share: BlockRV, how: Fetch, threads: int
) -> None:
    """Neighbouring threads read neighbouring vectors."""
    loops = sch.get_loops(share)[-2:]
    if not how.is_along_depth:
        sch.reorder(*(loops := loops[::-1]))
    slow, fast = (op.const_int(sch.get(loop).extent) or 1 for loop in loops)
    lanes = min(how.lanes, fast, max(slow * fast // threads, 1))
    rounds, thread, lane = sch.split(sch.fuse(*loops), [None, min(threads, slow * fast), lanes])
    if fetch != share:
        sch.compute_at(fetch, thread, preserve_unit_loops=True)
        sch.unroll(lane)
    sch.vectorize(sch.get_loops(fetch)[-1])
    sch.bind(thread, "threadIdx.x")
    sch.unroll(rounds)


def _as_vectors(sch: Schedule, loop: LoopRV, most: int) -> None:
    """An array stays in registers only if every index into it is a constant."""
    vectors, lane = sch.split(loop, [None, min(most, op.const_int(sch.get(loop).extent) or 1)])
    sch.unroll(vectors)
    sch.vectorize(lane)

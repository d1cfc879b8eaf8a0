"""Random steps that make tiles into blocks, and that change how buffers are laid out or padded."""

import itertools
from contextlib import suppress
from random import Random
from typing import Any

from fuzz.schedules.picks import Step, all_blocks, pick, some_block, some_loop
from tensormill import tir
from tensormill.ir import rewrite, rule, walk
from tensormill.schedule import BlockRV, LoopRV, Schedule, ScheduleError, TensorIntrin
from tensormill.tir.arith import Analyzer
from tensormill.tir.stmt import make_prim_func, root_block

_serials = itertools.count()


def _tile_loop(sch: Schedule, rng: Random) -> LoopRV:
    """The first inner loop of a block, whose last loops have been cut into tiles."""
    block = some_block(sch, rng)
    loops = sch.get_loops(block)
    if not 0 < len(loops) < 4 or rng.random() < 0.3:
        return some_loop(sch, rng, block)
    size = rng.choice([2, 2, 3])
    if rng.random() < 0.4:
        with suppress(ScheduleError):
            sch.pad_einsum(block, [size] * len(loops))
    pairs = [sch.split(loop, [None, size]) for loop in loops[-2:]]
    sch.reorder(*(pair[0] for pair in pairs), *(pair[1] for pair in pairs))
    return pairs[0][1]


def _blockize(sch: Schedule, rng: Random) -> None:
    outer = sch.blockize(_tile_loop(sch, rng))
    if rng.random() < 0.3:
        sch.decompose_reduction(outer, some_loop(sch, rng, outer))


def _blockize_neighbours(sch: Schedule, rng: Random) -> None:
    blocks = all_blocks(sch)
    first = rng.randrange(len(blocks) or 1)
    sch.blockize(blocks[first : first + rng.choice([1, 2, 2, 3])])


def intrinsic_like(block: tir.Block) -> str:
    """Register the body of a block, on buffers the size of its regions, as its own intrinsic."""
    regions = {each.buffer: each.region for each in (*block.reads, *block.writes)}
    views = {
        buffer: tir.decl_buffer([r.extent for r in region], buffer.dtype, scope=buffer.scope())
        for buffer, region in regions.items()
    }

    @rule
    def rebase(access: tir.BufferLoad | tir.BufferStore) -> Any:
        if access.buffer not in views or any(i.dtype.lanes > 1 for i in access.indices):
            return None
        offsets = [i - r.min for i, r in zip(access.indices, regions[access.buffer])]
        return access.replace(
            buffer=views[access.buffer], indices=[Analyzer().simplify(i) for i in offsets]
        )

    func = make_prim_func(list(views.values()), root_block(rewrite(block.body, [rebase])))
    if func.shape_vars or not tir.verify_well_formed(func, assert_mode=False):
        raise ScheduleError("the tile cannot stand alone")
    name = f"tile_{next(_serials)}"
    TensorIntrin.register(name, func, func)
    return name


def _tensorize(sch: Schedule, rng: Random) -> None:
    loop = _tile_loop(sch, rng)
    trial = Schedule(sch.func)
    name = intrinsic_like(trial.get(trial.blockize(loop)))
    if rng.random() < 0.3:  # most likely it computes something else
        loop = _tile_loop(sch, rng)
    sch.tensorize(loop, name)


def _scratch(sch: Schedule, rng: Random) -> tuple[BlockRV, int]:
    """A block, and the position of a scratch buffer among those that it writes."""
    block = some_block(sch, rng, lambda b: any(w.buffer not in sch.func.buffers for w in b.writes))
    buffers = [write.buffer for write in sch.get(block).writes]
    return block, pick(rng, [at for at, b in enumerate(buffers) if b not in sch.func.buffers])


def _transform_layout(sch: Schedule, rng: Random) -> None:
    block, position = _scratch(sch, rng)
    shape = sch.get(block).writes[position].buffer.shape
    order = rng.sample(range(len(shape)), len(shape))
    change = rng.choice(["permute", "merge", "tile", "tile", "shift", "spread", "skew", "drop"])
    width = rng.choice([2, 3, 4])

    def index_map(*axes: tir.Var) -> list[Any]:
        indices = [axes[at] for at in order]
        match change, indices:
            case "merge", [outer, inner, *rest]:
                return [outer * shape[order[1]] + inner, *rest]
            case "tile", [first, *rest]:
                return [first // width, *rest, first % width]
            case "shift", [first, *rest]:
                return [(first + 1) // width, (first + 1) % width, *rest]
            case "spread", [first, *rest]:
                return [*rest, first * 2 + 1]
            case "skew", [first, second, *rest]:
                return [first + second, second, *rest]
            case "drop", [first, *rest]:
                return [first // 2, *rest]
        return indices

    sch.transform_layout(block, ("write", position), index_map, rng.choice([None, 0, 9]))


def _pad_einsum(sch: Schedule, rng: Random) -> None:
    block = some_block(sch, rng)
    sch.pad_einsum(block, [rng.choice([1, 2, 3, 4]) for _ in sch.get(block).iter_vars])


def _decompose_padding(sch: Schedule, rng: Random) -> None:
    block = some_block(sch, rng, lambda b: bool(list(walk(b.body, tir.Call))))
    sch.decompose_padding(block, some_loop(sch, rng, block))


def _storage_align(sch: Schedule, rng: Random) -> None:
    sch.storage_align(*_scratch(sch, rng), rng.randint(-2, 1), rng.randint(2, 5), rng.randint(0, 3))


def _set_scope(sch: Schedule, rng: Random) -> None:
    sch.set_scope(*_scratch(sch, rng), rng.choice(["local", "shared", "global"]))


def _rolling_buffer(sch: Schedule, rng: Random) -> None:
    loads = walk(sch.func, tir.BufferLoad)
    windows = {x.buffer for x in loads if any(isinstance(i, tir.Add) for i in x.indices)}
    block = some_block(sch, rng, lambda b: any(w.buffer in windows for w in b.writes))
    if rng.random() < 0.7:
        loops = sch.get_loops(pick(rng, sch.get_consumers(block)))
        loop = pick(rng, loops[1:2])
        sch.compute_at(block, sch.split(loop, [None, 2])[0] if rng.random() < 0.5 else loop)
    sch.rolling_buffer(block, 0)


def _widen_storage(sch: Schedule, rng: Random) -> None:
    block, position = _scratch(sch, rng)
    dtype = sch.get(block).writes[position].buffer.dtype
    sch.unsafe_set_dtype(block, position, f"{'float' if dtype.is_float else 'int'}64")


def _set_axis_separator(sch: Schedule, rng: Random) -> None:
    block, position = _scratch(sch, rng)
    sch.set_axis_separator(block, ("write", position), rng.choice([[], [1]]))


TILE_STEPS: dict[Step, float] = {
    _widen_storage: 0.3,
    _set_axis_separator: 0.1,
    _blockize: 1.2,
    _blockize_neighbours: 0.5,
    _tensorize: 1,
    _transform_layout: 1,
    _pad_einsum: 0.7,
    _decompose_padding: 0.7,
    _storage_align: 0.4,
    _set_scope: 0.3,
    _rolling_buffer: 1,
}

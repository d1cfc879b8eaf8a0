"""Random steps of a schedule, legal or not: those on loops, and those that move blocks."""

from contextlib import suppress
from random import Random
from typing import Any

from fuzz.schedules.picks import Step, all_blocks, pick, some_block, some_loop
from tensormill import tir
from tensormill.ir import walk
from tensormill.schedule import BlockRV, Schedule, ScheduleError
from tensormill.tir import ForKind, op

_TAILS = ["guard", "guard", "clamp", "clamp", "peel"]


def _reduction(sch: Schedule, rng: Random) -> BlockRV:
    return pick(rng, [block for block in all_blocks(sch) if sch.get(block).init] or all_blocks(sch))


def _split(sch: Schedule, rng: Random) -> None:
    factors = [
        rng.choice([1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 8]) for _ in range(rng.choice([2, 2, 2, 3]))
    ]
    if rng.random() < 0.9:
        factors[rng.choice([0, 0, 0, -1])] = None
    if len(sch.get_loops(block := some_block(sch, rng))) > 5:
        raise ScheduleError("more loops would only slow the interpreter")
    sch.split(some_loop(sch, rng, block), factors, tail=rng.choice(_TAILS))


def _fuse(sch: Schedule, rng: Random) -> None:
    loops = sch.get_loops(some_block(sch, rng))
    first = rng.randrange(max(len(loops) - 1, 1))
    sch.fuse(*loops[first : first + rng.choice([2, 2, 3])])


def _reorder(sch: Schedule, rng: Random) -> None:
    loops = sch.get_loops(some_block(sch, rng))
    sch.reorder(*rng.sample(loops, min(len(loops), rng.randint(2, 4))))


def _on_loop(name: str, *args: Any) -> Step:
    return lambda sch, rng: getattr(sch, name)(some_loop(sch, rng), *args)


def _on_block(name: str) -> Step:
    return lambda sch, rng: getattr(sch, name)(some_block(sch, rng))


def _move(name: str, neighbours: str) -> Step:
    def step(sch: Schedule, rng: Random) -> None:
        block = some_block(sch, rng)
        hosts = getattr(sch, neighbours)(block) if rng.random() < 0.9 else all_blocks(sch)
        loop = some_loop(sch, rng, pick(rng, hosts))
        getattr(sch, name)(
            block, loop, preserve_unit_loops=rng.random() < 0.3, index=rng.choice([-1, -2, 1])
        )

    return step


def _decompose_reduction(sch: Schedule, rng: Random) -> None:
    block = _reduction(sch, rng)
    sch.decompose_reduction(block, some_loop(sch, rng, block))


def _rfactor(sch: Schedule, rng: Random) -> None:
    loop = pick(rng, sch.get_loops(_reduction(sch, rng))[-2:])
    sch.rfactor(loop, rng.randint(-2, 2), in_place=rng.random() < 0.5)


def _tile(sch: Schedule, rng: Random) -> None:
    loops = sch.get_loops(some_block(sch, rng))
    if not 1 < len(loops) < 4:
        raise ScheduleError("more loops would only slow the interpreter")
    tiles = [sch.split(loop, [None, rng.choice([2, 3])]) for loop in loops[:2]]
    sch.reorder(*(pair[0] for pair in tiles), *(pair[1] for pair in tiles))


def _sampled_tile(sch: Schedule, rng: Random) -> None:
    loop = some_loop(sch, rng)
    match rng.randrange(3):
        case 0:
            sch.split(loop, sch.sample_perfect_tile(loop, 2, 4))
        case 1:
            sch.split(loop, sch.sample_partitioned_tile(loop, 3, 1, 2))
        case _:
            sch.split(loop, [None, sch.sample_categorical([2, 3], [0.5, 0.5])])


def _sampled_location(sch: Schedule, rng: Random) -> None:
    block = some_block(sch, rng)
    sch.compute_at(block, sch.sample_compute_location(block))


def _merge(sch: Schedule, rng: Random) -> None:
    blocks, depth = all_blocks(sch), rng.choice([0, 0, 1])
    nests = [sch.get_loops(block) for block in rng.sample(blocks, min(len(blocks), 2))]
    sch.merge(*(loops[depth] for loops in nests if len(loops) > depth))


def _loop_partition(sch: Schedule, rng: Random) -> None:
    sch.loop_partition(some_loop(sch, rng), rng.choice([[1], [2, None], [None, 2], [1, None, 1]]))


def _add_unit_loop(sch: Schedule, rng: Random) -> None:
    sch.add_unit_loop(rng.choice([some_block, some_loop])(sch, rng))


def _bind(sch: Schedule, rng: Random) -> None:
    loop = some_loop(sch, rng)
    if op.const_int(sch.get(loop).extent) is not None:
        sch.bind(loop, rng.choice(["blockIdx.x", "threadIdx.x", "threadIdx.y", "vthread.x"]))


def unbind(sch: Schedule) -> None:
    """A CPU has no thread axes."""
    for loop in dict.fromkeys(loop for block in all_blocks(sch) for loop in sch.get_loops(block)):
        if sch.get(loop).kind is ForKind.THREAD_BINDING:
            try:
                sch.parallel(loop)
            except ScheduleError:
                sch.unroll(loop)


def _transform_block_layout(sch: Schedule, rng: Random) -> None:
    block = some_block(sch, rng)
    extents = [axis.dom.extent for axis in sch.get(block).iter_vars]
    order = rng.sample(range(len(extents)), len(extents))
    change = rng.choice(["permute", "merge", "tile", "flip", "skew", "drop"] if order else [""])

    def index_map(*axes: tir.Var) -> list[Any]:
        indices = [axes[at] for at in order]
        match change, indices:
            case "merge", [outer, inner, *rest]:
                return [outer * extents[order[1]] + inner, *rest]
            case "tile", [first, *rest]:
                return [first // 2, *rest, first % 2]
            case "flip", [first, *rest]:
                return [op.subtract(extents[order[0]] - 1, first), *rest]
            case "skew", [first, second, *rest]:
                return [first + second, second, *rest]
            case "drop", [_, *rest]:
                return rest
        return indices

    sch.transform_block_layout(block, index_map)


def _widen_indices(sch: Schedule, rng: Random) -> None:
    sch.widen_indices()


def _skip_masked(sch: Schedule, rng: Random) -> None:
    """It needs each row of a softmax in one iteration."""
    *producers, last = all_blocks(sch) or [some_block(sch, rng)]
    if any(call.op.name == "tir.exp" for call in walk(sch.func, tir.Call)):
        row = pick(rng, sch.get_loops(last)[:1])
        if rng.random() < 0.5:
            row = sch.split(row, [None, rng.choice([2, 3])])[0]
        for block in producers[::-1]:
            with suppress(ScheduleError):
                sch.compute_at(block, row)
        for block in all_blocks(sch):
            with suppress(ScheduleError):
                sch.decompose_reduction(block, pick(rng, sch.get_loops(block)[-1:]))
        sch.skip_masked(row)


def _vector_tail(sch: Schedule, rng: Random) -> None:
    """A loop is cut into vectors, of which the last may be short."""
    loops = sch.get_loops(some_block(sch, rng))
    loop = pick(rng, loops[-2:])
    _, lanes = sch.split(loop, [None, rng.choice([2, 3, 4, 4, 8, 16])], tail=rng.choice(_TAILS))
    if loop != loops[-1] and rng.random() < 0.8:
        sch.reorder(loops[-1], lanes)
    sch.vectorize(lanes)


def _register_tile(sch: Schedule, rng: Random) -> None:
    """What the default rules do with a product."""
    block = _reduction(sch, rng)
    if len(loops := sch.get_loops(block)) < 3:
        raise ScheduleError("it is no product")
    store = sch.cache_write(block, 0, "local")
    rows, columns = (
        sch.split(loop, [None, rng.choice([2, 3, 4])], tail=rng.choice(_TAILS))
        for loop in loops[:2]
    )
    sch.reorder(rows[0], columns[0], *loops[2:], rows[1], columns[1])
    sch.reverse_compute_at(store, columns[0])
    if rng.random() < 0.5:
        sch.annotate(rows[1], "may_be_alone", 1)
    sch.vectorize(columns[1])
    sch.decompose_reduction(block, loops[2])


LOOP_STEPS: dict[Step, float] = {
    _split: 5,
    _fuse: 2,
    _reorder: 4,
    _on_loop("parallel"): 1,
    _on_loop("vectorize"): 2,
    _on_loop("unroll"): 0.5,
    _on_loop("annotate", "tail", "clamp"): 0.3,
    _on_block("compute_inline"): 0.7,
    _on_block("reverse_compute_inline"): 1,
    _move("compute_at", "get_consumers"): 5,
    _move("reverse_compute_at", "get_producers"): 5,
    _decompose_reduction: 1.5,
    _rfactor: 1.5,
    _transform_block_layout: 1,
    _tile: 1.5,
    _sampled_tile: 0.5,
    _sampled_location: 1,
    _merge: 1.5,
    _loop_partition: 0.7,
    _add_unit_loop: 0.4,
    _bind: 0.7,
    _on_loop("unannotate", "tail"): 0.2,
    _on_loop("annotate", "pragma_auto_unroll_max_step", 16): 0.3,
    _on_loop("annotate", "may_be_alone", 1): 0.3,
    _skip_masked: 0.5,
    _vector_tail: 2,
    _register_tile: 1,
    _widen_indices: 0.2,
}

"""Random steps that stage an operand in another buffer, or fetch it early."""

from random import Random
from typing import Any

from fuzz.schedules.picks import Step, pick, some_block, some_loop
from tensormill import tir
from tensormill.ir import walk
from tensormill.schedule import Schedule


def _cache_read(sch: Schedule, rng: Random) -> None:
    block = some_block(sch, rng)
    scope, only = rng.choice(["local", "shared"]), rng.choice([None, [block]])
    fetch = sch.cache_read(block, rng.choice([0, 0, 1]), scope, consumer_blocks=only)
    if rng.random() < 0.6:
        sch.compute_at(fetch, some_loop(sch, rng, block))


def _cache_write(sch: Schedule, rng: Random) -> None:
    block = some_block(sch, rng)
    consumers = sch.get_consumers(block)[: rng.choice([0, 0, 1])]
    store = sch.cache_write(block, 0, "local", consumer_blocks=consumers)
    if rng.random() < 0.6:
        sch.reverse_compute_at(store, some_loop(sch, rng, block))


def _cache_inplace(sch: Schedule, rng: Random) -> None:
    sch.cache_inplace(some_block(sch, rng), 0, "local")


def _reindex_cache(sch: Schedule, rng: Random) -> None:
    block, direction = some_block(sch, rng), rng.choice(["read", "write"])
    region = pick(rng, getattr(sch.get(block), f"{direction}s")[:1])
    used = {var for stretch in region.region for var in walk(stretch, tir.Var)}
    order = [at for at, axis in enumerate(sch.get(block).iter_vars) if axis.var in used]
    order = rng.sample(order, len(order))[rng.random() < 0.1 :]

    def index_map(*axes: tir.Var) -> list[Any]:
        first = [axes[at] for at in order[:1]]
        return [*(i // 2 for i in first), *(axes[at] for at in order[1:]), *(i % 2 for i in first)]

    getattr(sch, f"reindex_cache_{direction}")(block, 0, "shared", index_map)


def _prefetch(sch: Schedule, rng: Random) -> None:
    block = some_block(sch, rng)
    loops = sch.get_loops(block)
    ahead, at = pick(rng, loops[:2]), pick(rng, loops[1:])
    if rng.random() < 0.6:
        sch.prefetch(block, rng.choice([0, 0, 1]), ahead, at)
    else:
        sch.prefetch_rows(block, ahead, at)


def _reindex(sch: Schedule, rng: Random) -> None:
    sch.reindex(some_block(sch, rng), rng.choice([("read", 0), ("read", 1), ("write", 0)]))


CACHE_STEPS: dict[Step, float] = {
    _cache_read: 2,
    _cache_write: 2,
    _cache_inplace: 0.7,
    _reindex_cache: 1,
    _prefetch: 0.7,
    _reindex: 1,
}

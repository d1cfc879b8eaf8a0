import itertools
import random

import pytest

from tensormill import tir
from tensormill.ir import substitute
from tensormill.relax.memory import Lifetime, plan_arena
from tensormill.runtime.abi import ALIGNMENT
from tensormill.tir import op
from tensormill.tir.arith import Analyzer

N = tir.Var("n", "int64")


def placed(tensors, n):
    """The bytes that each tensor takes when the open dimension is `n`, and the arena's size."""

    def value(expr):
        return Analyzer().poly(substitute(expr, {N: op.int64(n)})).constant

    starts, end = {}, 0
    for zone in plan_arena(tensors):
        starts |= {owner: end + value(zone.unit) * at for owner, at in zone.offsets.items()}
        end += value(zone.unit) * zone.height
    return {t.owner: range(starts[t.owner], starts[t.owner] + value(t.size)) for t in tensors}, end


@pytest.mark.parametrize("seed", range(10))
def test_tensors_are_aligned_and_live_ones_never_overlap(seed):
    r = random.Random(seed)
    units = [op.int64(1), op.int64(1), N, N * N, N * 3 + 1]
    tensors = [
        Lifetime(at, r.choice(units) * r.choice([0, 1, 4, 12, 64, 1000]), at, at + r.randrange(9))
        for at in range(40)
    ]
    for n in (0, 1, 7):
        places, size = placed(tensors, n)
        assert all(p.start % ALIGNMENT == 0 and p.stop <= size for p in places.values())
        for early, late in itertools.combinations(tensors, 2):
            a, b = places[early.owner], places[late.owner]
            assert late.first > early.last or max(a.start, b.start) >= min(a.stop, b.stop)


@pytest.mark.parametrize("size", [op.int64(1280), N * 256])
def test_a_chain_needs_room_for_two_tensors(size):
    assert placed([Lifetime(at, size, at, at + 1) for at in range(20)], 5)[1] == 2 * 1280

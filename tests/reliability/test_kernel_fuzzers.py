"""The fuzzers of schedules and of expressions: their first seeds, and faults planted for them."""

import ctypes
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import tensormill as tm
from fuzz import expressions, schedules
from fuzz.campaign import shrink
from fuzz.fuzzer import Address, Wrong, attempt
from fuzz.schedules.guards import Guarded
from fuzz.schedules.runs import interpreted
from fuzz.schedules.trial import Trial
from tensormill.schedule import Schedule, loops
from tensormill.schedule.loops import guarded
from tensormill.script import tir as T
from tensormill.tir.arith import Analyzer
from tensormill.tir.arith.prover import Prover

LEAST, GREATEST = -(2**63), 2**63 - 1


class InThisProcess:
    """A planted fault would not reach another."""

    def __init__(self, fuzzer):
        self.fuzzer = fuzzer

    def attempt(self, address):
        return attempt(self.fuzzer, address)

    def smallest_case(self, seeds, kind):
        outcomes = ((Address(seed), self.attempt(Address(seed))) for seed in seeds)
        address, outcome = next(pair for pair in outcomes if pair[1].label.startswith(kind))
        return Address.parse(shrink(self, address, outcome, 60).address).case(self.fuzzer)


def test_the_first_expressions():
    fuzzer = expressions.FUZZER
    counts = Counter(fuzzer.check(fuzzer.generate(seed)) for seed in range(700, 3000))
    assert counts["compiled"] and counts["not judged: it has no value"] < counts.total() / 20


def test_the_first_schedules():
    fuzzer = schedules.FUZZER
    counts = Counter(fuzzer.check(fuzzer.generate(seed)) for seed in range(200, 240))
    assert counts["scheduled"] > counts.total() / 2


@pytest.mark.slow
def test_every_primitive_is_accepted_now_and_then():
    missing = Schedule.STEPS - {"work_on", "enter_postproc", "get_output_blocks"}
    for seed in range(3000):
        missing -= {inst.kind for inst in Trial.of_seed(seed, True).schedule().trace.insts}
        if not missing:
            break
    assert not missing


def test_a_prover_that_is_off_by_one_is_found(monkeypatch):
    prove = Prover.is_nonnegative
    monkeypatch.setattr(Prover, "is_nonnegative", lambda self, poly: prove(self, poly + 1))
    case = InThisProcess(expressions.FUZZER).smallest_case(range(500), "simplified wrongly")
    assert len(case.points) == 1


def test_a_simplifier_that_forgets_overflow_is_found(monkeypatch):
    monkeypatch.setattr(Analyzer, "has_headroom", lambda self, expr: True)
    case = InThisProcess(expressions.FUZZER).smallest_case(range(5000), "simplified wrongly")
    assert "//" in str(case.expr) or "%" in str(case.expr)


def test_a_split_that_loses_its_last_tile_is_found_and_shrunk(monkeypatch):
    monkeypatch.setattr(
        loops, "guarded", lambda body, inside: guarded(body, inside.a + 1 < inside.b)
    )
    monkeypatch.setattr(schedules, "compiled", lambda func, arrays, _: interpreted(func, arrays))
    case = InThisProcess(schedules.FUZZER).smallest_case(range(50), "wrong")
    assert len(case.trial.steps) == 1
    assert case.trial.problem.most_stages == 1


@pytest.mark.parametrize(("at_end", "offset"), [(True, 12), (False, -1)])
def test_a_byte_beside_a_guarded_array_cannot_be_read(at_end, offset):
    program = f"""
import ctypes, resource, numpy
from fuzz.schedules.guards import Guarded
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
array = Guarded(numpy.zeros(3, "int32"), {at_end}).array
print(len(ctypes.string_at(array.ctypes.data, 12)), flush=True)
ctypes.string_at(array.ctypes.data + {offset}, 4)
"""
    root = Path(schedules.__file__).parents[2]
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, cwd=root)
    assert (ended.stdout.strip(), ended.returncode) == (b"12", -signal.SIGSEGV)


def test_a_store_on_the_side_without_a_page_is_seen():
    fenced = Guarded(np.zeros(3, "int32"), at_end=True)
    ctypes.memset(fenced.array.ctypes.data - 4, 0, 4)
    with pytest.raises(Wrong, match="beside a buffer"):
        fenced.result()


def test_parameters_at_the_limits_of_their_type():
    @T.prim_func
    def window(start: T.int64, end: T.int64, last: T.int32, Out: T.Buffer((8,), "int32")):
        for i in T.vectorized(T.int64(8)):
            if i >= start and i - 2 < end:
                Out[i] = (last - 1) // 4 + T.Cast("int32", i)

    kernel = tm.build(window)
    for start, end in ((LEAST, GREATEST), (3, GREATEST), (LEAST, LEAST), (GREATEST, 2), (1, 4)):
        kernel(start, end, 2**31 - 1, result := np.zeros(8, "int32"))
        assert list(result) == [(2**29 - 1 + i) * (start <= i < end + 2) for i in range(8)]


def test_a_name_for_each_lane_need_not_be_used():
    out, lane = tm.tir.decl_buffer([4], "int32"), tm.tir.Var("lane")
    unused = tm.tir.Let(tm.tir.Var("unused", "int16"), lane.astype("int16"), tm.tir.const(3))
    store = tm.tir.BufferStore(out, (unused.astype("int8") * 2).astype("int32"), [lane])
    loop = tm.tir.For(lane, 0, 4, tm.tir.ForKind.VECTORIZED, store)
    tm.build(tm.tir.PrimFunc([out], loop))(result := np.zeros(4, "int32"))
    assert list(result) == [6] * 4

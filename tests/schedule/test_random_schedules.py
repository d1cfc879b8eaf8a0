import json

import pytest

from fuzz.schedules import FUZZER
from fuzz.schedules.trial import Trial
from tensormill import tir
from tensormill.ir import assert_structural_equal
from tensormill.schedule import Schedule, Trace


@pytest.mark.parametrize("first", range(0, 120, 8))
@pytest.mark.thinned
def test_random_steps_are_refused_or_keep_the_result(first):
    for seed in range(first, first + 4):
        FUZZER.check(FUZZER.generate(seed))


@pytest.mark.parametrize("seed", range(200, 300, 4))
def test_a_trace_replays_to_an_equal_function_in_each_of_its_forms(seed):
    trial = Trial.of_seed(seed)
    kernel, sch = trial.kernel, trial.schedule()
    replayed, loaded, executed = (Schedule(kernel.func) for _ in range(3))
    sch.trace.apply_to_schedule(replayed)
    trace = sch.trace.simplified()
    Trace.apply_json_to_schedule(json.loads(json.dumps(trace.as_json())), loaded)
    exec("\n".join(trace.as_python()), {"sch": executed, "tir": tir})
    for again in (replayed, loaded, executed):
        assert_structural_equal(again.func, sch.func)

import pytest
from support.random_schedules import check_seed

from tensormill.ir import assert_structural_equal
from tensormill.schedule import Schedule


@pytest.mark.parametrize("seed", range(150))
def test_random_steps_are_refused_or_keep_the_result(seed):
    check_seed(seed)


@pytest.mark.parametrize("seed", range(200, 230))
def test_a_trace_replays_to_an_equal_function(seed):
    kernel, sch = check_seed(seed, runners=())
    again = Schedule(kernel.func)
    sch.trace.apply_to_schedule(again)
    assert_structural_equal(again.func, sch.func)

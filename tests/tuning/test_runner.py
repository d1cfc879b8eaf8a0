import itertools
import random
from pathlib import Path

import numpy as np
import pytest
from support.measuring import calling, inputs_for, measure, product

import tensormill as tm
from tensormill import meta_schedule as ms
from tensormill import te, tir
from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.meta_schedule.arg_info import ArgInfo, as_module
from tensormill.meta_schedule.builder import BuilderInput, DefaultSchedule
from tensormill.meta_schedule.runner import (
    CannotMeasure,
    EvaluatorConfig,
    KernelCall,
    LocalRunner,
    PyRunner,
    RPCRunner,
    RunnerFuture,
    RunnerInput,
    RunnerResult,
)
from tensormill.meta_schedule.runner.checking import Behaviour
from tensormill.meta_schedule.runner.race import judge, run_rounds
from tensormill.meta_schedule.runner.stopwatch import in_rotation
from tensormill.runtime.ndarray import tensor
from tensormill.script import tir as T
from tensormill.target import Target

TARGET = Target("llvm")
DEFAULT = DefaultSchedule(TARGET)
ONCE = EvaluatorConfig(number=1, min_repeat_ms=0)


@pytest.fixture(scope="module")
def runner(builder):
    """With fixed counts, a pause of the machine stops no candidate."""
    with LocalRunner(evaluator_config=ONCE) as runner:
        yield runner


@pytest.fixture
def errors(builder, runner):
    def errors_of(call, *candidates):
        call = call if isinstance(call, KernelCall) else KernelCall(call, TARGET)
        return [each.error_msg for each in measure(builder, runner, call, *candidates)]

    return errors_of


def elementwise(element, dtype="float32"):
    x = te.placeholder((40,), dtype, name="x")
    return te.create_prim_func([x, te.compute((40,), lambda i: element(x[i], i), name="y")])


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32", "uint8"])
def test_one_lost_term_is_caught_and_another_order_is_not(errors, dtype):
    wrong, right = errors(product(dtype=dtype), product(dtype=dtype, terms=31), DEFAULT)
    assert "wrong result: argument 2 differs" in wrong and right is None


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "bool"])
def test_an_element_that_is_left_out_shows_even_after_a_right_candidate(errors, dtype):
    def zeroing(count):
        @T.prim_func
        def kernel(y: T.Buffer((9,), dtype)):
            for i in range(count):
                y[i] = T.Cast(dtype, 0)

        return kernel

    right, wrong = errors(zeroing(9), zeroing(9), zeroing(8))
    assert right is None and "1 of 9 elements: [8] was not written" in wrong


def test_inputs_are_found_whose_results_are_numbers(errors):
    """On negative inputs both would give NaN, and agree."""
    func = elementwise(lambda x, i: te.sqrt(x - 0.2))
    wrong = elementwise(lambda x, i: te.sqrt(x - 0.2) * 2)
    assert "differs at 40 of 40" in errors(func, wrong)[0]


def test_an_output_in_place_starts_alike_for_each_candidate(errors):
    def adding(step):
        @T.prim_func
        def kernel(cursor: T.Buffer((1,), "int32"), y: T.Buffer((4,), "float32"), by: T.float32):
            assert cursor[0] < 4, "the cursor has run on"
            y[cursor[0]] = y[cursor[0]] + by * T.float32(step)
            cursor[0] = cursor[0] + 4

        return kernel

    first, second, wrong = errors(adding(1), adding(1), adding(1), adding(2))
    assert first is second is None and "argument 1 differs at 1 of 4" in wrong


def test_a_candidate_that_changes_an_input_is_wrong(errors):
    func = elementwise(lambda x, i: x)
    spoiling = func.with_body(tir.stmt_seq(func.body, tir.BufferStore(func.buffers[0], 7.0, [0])))
    assert errors(func, spoiling, func) == ["wrong result: it changed argument 0, an input", None]


def test_indices_stay_in_range_at_the_named_size(errors):
    def gather(offset):
        n = te.var("n", "int64")
        table, rows = te.placeholder((7, 50), name="table"), te.placeholder((n,), "int64")
        picked = te.compute((n, 50), lambda i, j: table[rows[i] * offset, j], name="picked")
        return te.create_prim_func([table, rows, picked])

    right, wrong = errors(KernelCall(gather(1), TARGET, {"n": 300}), DEFAULT, gather(0))
    assert right is None and "of 15000 elements" in wrong


def test_a_kernel_that_takes_no_made_up_input_can_be_given_some(builder, runner):
    table, rows = te.placeholder((8,)), te.placeholder((3,), "int32")
    func = te.create_prim_func([table, rows, te.compute((3,), lambda i: table[rows[i] - 1000])])
    inputs = inputs_for(builder, KernelCall(func, TARGET), func)
    with pytest.raises(CannotMeasure, match=r"(?s)refuses all inputs.*out of bounds.*f_alloc_arg"):
        runner.run(inputs)[0].result()

    def allocate(device, args_info, repeat):
        return [[tensor(np.full(shape, 1003, dtype), device) for _, dtype, shape in args_info]]

    with LocalRunner(f_alloc_argument=allocate) as helped:
        assert helped.run(inputs)[0].result().run_secs


def test_a_bound_of_a_loop_is_never_guessed(errors):
    @T.prim_func
    def fill(y: T.Buffer((64,), "float32"), count: T.int32):
        for i in range(count):
            y[i] = 1.0

    with pytest.raises(CannotMeasure, match="'count' is open"):
        errors(fill, fill)
    assert errors(KernelCall(fill, TARGET, {"count": 60}), fill) == [None]


def test_a_crash_and_a_hang_cost_only_their_own_results(builder, runner, monkeypatch):
    func = product()
    candidates = calling(func, "raise", 11), func, calling(func, "pause"), func
    crash, first, hang, second = inputs_for(builder, KernelCall(func, TARGET), *candidates)
    futures = runner.run([crash, first])
    with monkeypatch.context() as patch:
        patch.setattr(runner, "timeout_sec", 0.3)
        futures += runner.run([hang])
    results = [future.result() for future in futures + runner.run([second])]
    assert "crashed: SIGSEGV" in results[0].error_msg and results[0].run_secs is None
    assert results[2].error_msg == "the run timed out after 0.3 s"
    assert results[1].run_secs and results[3].run_secs


def test_the_time_limit_follows_the_best_time(builder):
    func = product()
    with LocalRunner(timeout_sec=600) as runner:
        call = KernelCall(func, TARGET, cold=[1], bytes_between=1 << 20)
        good, slow = measure(builder, runner, call, func, calling(func, "pause"))
    assert "10 times the best" in slow.error_msg and slow.at_least > 10 * np.mean(good.run_secs)


def test_where_the_reference_is_dear_it_settles_disputes_and_races(builder):
    def initializer():
        ms.runner.bench._MOST_CHEAP_STORES = 0

    right, wrong = product(), product(terms=31)
    with LocalRunner(evaluator_config=ONCE, initializer=initializer) as runner:
        results = measure(builder, runner, KernelCall(right, TARGET), wrong, right, wrong)
        assert [each.error_msg is None for each in results] == [True, True, False]

        default, quick = inputs_for(
            builder, KernelCall(right, TARGET), calling(right, "usleep", 2000), wrong
        )
        assert runner.run([quick])[0].result().run_secs
        race = runner.race(default, [quick])
        assert race.winner == 0 and "wrong result" in race.errors[1] and not race.run_secs[1]


def test_a_race_goes_on_when_an_entrant_crashes(builder, runner):
    func = product()
    entrants = calling(func, "usleep", 30_000), calling(func, "abort"), func
    default, *challengers = inputs_for(builder, KernelCall(func, TARGET), *entrants)
    race = runner.race(default, challengers)
    assert race.winner == 2 and "SIGABRT" in race.errors[1] and race.seconds(0) >= 0.03


@pytest.mark.parametrize(("ratio", "least", "most"), [(1.0, 0, 4), (1.05, 0, 0), (0.9, 190, 200)])
def test_races_on_a_machine_whose_speed_wanders(ratio, least, most):
    rng, wins = random.Random(0), 0
    for _ in range(200):
        speeds = itertools.accumulate(iter(lambda: rng.gauss(1, 0.02), 0), lambda a, b: a * b)

        def sample(at, speeds=speeds):
            pause = 3 if rng.random() < 0.05 else 1
            return 1e-3 * (1, ratio)[at] * next(speeds) * pause * rng.gauss(1, 0.02)

        wins += judge(run_rounds(sample, 2), [None, None]).winner
    assert least <= wins <= most


def test_one_long_pause_does_not_decide_a_race():
    default = itertools.chain([0.5], itertools.repeat(1e-3))
    times = run_rounds(lambda at: 1.2e-3 if at else next(default), 2)
    assert judge(times, [None, None]).winner == 0


def test_a_users_runner_can_race():
    class ByName(PyRunner):
        def run(self, inputs):
            results = [RunnerResult([float(each.artifact_path)], None) for each in inputs]
            return [RunnerFuture(lambda: True, lambda each=each: each) for each in results]

    default, *others = (RunnerInput(text, "cpu", []) for text in ("1.0", "0.99", "0.8", "0.9"))
    assert ByName().race(default, others).winner == 2
    assert ByName().race(default, others[:1]).winner == 0


def test_cold_arguments_come_round_only_after_the_given_bytes():
    weights = np.arange(1000, dtype="float32").reshape(10, 100)
    args = [tensor(weights), tensor(weights), 3]
    calls = list(itertools.islice(in_rotation(args, [1], 50_000), 30))
    addresses = [each[1].memory.ctypes.data for each in calls]
    others = addresses.index(addresses[0], 1) - 1
    assert 50_000 <= others * weights.nbytes < 60_000 and not any(a % 64 for a in addresses)
    assert all(each[0] is args[0] and np.array_equal(each[1].numpy(), weights) for each in calls)


def test_the_tolerance_follows_the_length_of_the_sums():
    rng, depth = np.random.default_rng(0), 20_000
    terms = rng.uniform(-1, 1, (64, depth)).astype("float32") * rng.uniform(-1, 1, depth).astype(
        "float32"
    )
    in_order = np.cumsum(terms, axis=1)
    long, short = (Behaviour.of(as_module(product(depth=n)), {}) for n in (depth, 4))
    assert long.difference(terms.sum(axis=1), in_order[:, -1].copy()) is None
    assert long.difference(in_order[:, -2].copy(), in_order[:, -1].copy())
    assert short.tolerance < long.tolerance and long.outputs == {2} and not long.in_place


def test_integers_are_exact_unless_they_are_rounded_floats():
    exact = Behaviour.of(as_module(elementwise(lambda x, i: x + 1, "int64")), {})
    rounded = Behaviour.of(as_module(elementwise(lambda x, i: x.astype("int64"))), {})
    large = np.full(40, 2**60)
    assert "[3] is" in exact.difference(large + (np.arange(40) == 3), large)
    small = np.arange(40)
    assert rounded.difference(small + (small == 3), small) is None
    assert rounded.difference(small + 2 * (small == 3), small) and rounded.difference(
        small + 1, small
    )


def test_tvms_way_by_path_and_with_fixed_counts(builder, tmp_path):
    log = tmp_path / "calls"

    @tm.register_global_func("count_a_call", override=True)
    def count():
        with log.open("a") as file:
            file.write(".")

    func = product()
    func = func.with_body(tir.stmt_seq(tir.call_packed("count_a_call"), func.body))
    (built,) = builder.build([BuilderInput(tm.IRModule({"main": func}), TARGET)])
    config = EvaluatorConfig(number=3, repeat=2, min_repeat_ms=0, enable_cpu_cache_flush=True)
    with LocalRunner(evaluator_config=config) as runner:
        (future,) = runner.run([RunnerInput.of(built, KernelCall(func, TARGET))])
        assert len(future.result().run_secs) == 2 and future.done()
        assert len(log.read_text()) == 1 + 1 + 3 * 2  # the reference, the check, and the timing

    (built,) = builder.build([BuilderInput(product(), TARGET)])
    given = RunnerInput(built.artifact_path, "llvm", ArgInfo.from_prim_func(product()))

    def evaluate(module, device, config, repeated_args):
        a, b, c = repeated_args[0]
        module(a, b, c)
        return [float(np.allclose(c.numpy(), a.numpy() @ b.numpy(), atol=1e-4))]

    with LocalRunner(f_run_evaluator=evaluate) as runner:
        assert runner.run([given])[0].result().run_secs == [1.0]


@pytest.mark.toolchain
def test_an_artifacts_file_is_a_library(builder, runner):
    func = product()
    (built,) = builder.build([BuilderInput(func, TARGET)])
    given = RunnerInput(
        str(Path(built.artifact_path)),
        "llvm",
        ArgInfo.from_prim_func(func),
        KernelCall(func, TARGET),
    )
    assert runner.run([given])[0].result().run_secs


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["opencl", "vulkan"])
def test_a_gpus_kernel_is_checked_against_the_cpu(builder, kind):
    target = Target(kind)
    wrong = DefaultSchedule(target).apply(product(terms=31)).func
    with LocalRunner(timeout_sec=120) as runner:
        inputs = inputs_for(builder, KernelCall(product(), target), DefaultSchedule(target), wrong)
        right, wrong = (future.result() for future in runner.run(inputs))
    assert min(right.run_secs) > 0 and "wrong result" in wrong.error_msg


def test_bad_input_is_refused(builder, runner):
    with pytest.raises(UnsupportedError, match="Dask cluster"):
        RPCRunner()
    with pytest.raises(InvalidValueError, match="argument 3 is not a tensor"):
        KernelCall(product(), TARGET, cold=[3])
    func, foreign = product(), Target("llvm -mtriple=riscv64-linux-gnu")
    with pytest.raises(CannotMeasure, match="compiled for riscv64"):
        measure(builder, runner, KernelCall(func, foreign), func)

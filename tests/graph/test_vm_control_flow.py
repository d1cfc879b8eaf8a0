"""Branches, loops, calls and closures, in each kind of back end."""

# ruff: noqa: SIM108
import functools
import threading

import numpy as np
import pytest
from support.machines import TARGETS, WITH_A_GPU, floats, machine, plain

import tensormill as tm
from benchmarks.memory import heap_bytes
from tensormill import driver
from tensormill.script import ir as I
from tensormill.script import relax as R
from tensormill.script import tir as T
from tensormill.target import Target

Count = R.Tensor((), "int64")
heap_samples = []


@tm.register_global_func("test.sample_heap", override=True)
def sample_heap(x):
    heap_samples.append(heap_bytes())
    return tm.runtime.tensor(x.numpy() + 1)


@I.ir_module
class Flow:
    @R.function
    def choose(flag: R.Tensor((), "bool"), x: R.Tensor(("n",), "float32")):
        doubled = R.add(x, x)
        if flag:
            y = R.concat([doubled, x])
        else:
            y = x
        return (R.negative(y), y, doubled)

    @R.function
    def either(flag: R.Object, a: R.Object, b: R.Object):
        if flag:
            y = a
        else:
            y = b
        return y

    @R.function
    def guarded(x: R.Tensor(("n",), "float32")):
        n = T.int64()
        if R.prim_value(n < 5):
            y = R.sum(R.cumsum(R.broadcast_to(x, (n, n, n, n))))
        else:
            y = R.sum(x)
        return y

    @R.function
    def grow(x: R.Tensor(ndim=1, dtype="float32"), count: Count):
        i = R.const(0, "int64")
        y = x
        while R.less(i, count):
            y = R.concat([y, x])
            i = R.add(i, R.const(1, "int64"))
        return y

    @R.function
    def swap(a: R.Tensor((3,), "float32"), b: R.Tensor((3,), "float32"), count: Count):
        step = R.exp(a)
        while R.greater(count, R.const(0, "int64")):
            old = a
            a = R.add(R.sort(b), step)
            b = old
            count = R.subtract(count, R.const(1, "int64"))
        return (a, b)

    @R.function(pure=False)
    def sampled(x: R.Tensor(("n",), "float32"), count: Count):
        n = T.int64()
        while R.greater(count, R.const(0, "int64")):
            x = R.call_packed("test.sample_heap", R.abs(x), sinfo_args=R.Tensor((n,), "float32"))
            count = R.subtract(count, R.const(1, "int64"))
        return x

    @R.function
    def sum_to(n: Count) -> Count:
        if R.equal(n, R.const(0, "int64")):
            total = n
        else:
            total = R.add(n, Flow.sum_to(R.subtract(n, R.const(1, "int64"))))
        return total

    @R.function
    def sum_by_tail(n: Count, total: Count) -> Count:
        if R.equal(n, R.const(0, "int64")):
            result = total
        else:
            result = Flow.sum_by_tail(R.subtract(n, R.const(1, "int64")), R.add(total, n))
        return result

    @R.function
    def scaler(factor: R.Tensor(("n",), "float32")):
        n = T.int64()

        @R.function
        def scale(y: R.Tensor((n,), "float32")) -> R.Tensor((n,), "float32"):
            return R.multiply(y, factor)

        return scale

    @R.function
    def twice(
        f: R.Callable((R.Tensor((3,), "float32"),), R.Tensor((3,), "float32")),
        x: R.Tensor((3,), "float32"),
    ):
        return f(f(x))

    @R.function
    def split(x: R.Tensor(("n", 2), "float32")):
        n = T.int64()
        return (R.reshape(R.sort(R.exp(x)), (2 * n,)), R.shape([n, 7]), R.prim_value(n + 1))

    @R.function
    def join(x: R.Tensor(("m", 2), "float32")):
        parts = Flow.split(x)
        return (R.negative(parts[0]), parts[1], parts[2])


flow_on = functools.cache(lambda target: machine(Flow, target))
on_a_cpu = pytest.mark.parametrize("vm", TARGETS, indirect=True)  # for its heap, or its speed


@pytest.fixture(params=WITH_A_GPU)
def vm(request):
    return flow_on(request.param)


def test_a_branch_may_change_the_shape(vm):
    x = floats(3)
    for flag, y in ((True, np.concatenate([2 * x, x])), (False, x)):
        np.testing.assert_equal(plain(vm["choose"](np.array(flag), x)), (-y, y, 2 * x))


def test_a_condition_may_be_any_scalar(vm):
    thing = object()
    for flag in (True, 3, np.array(True), np.array([[True]])):
        assert vm["either"](flag, thing, None) is thing
    assert vm["either"](np.array(False), thing, "b") == "b"
    with pytest.raises(tm.TVMError, match="one element, not 2"):
        vm["either"](np.array([True, False]), 1, 2)
    with pytest.raises(tm.TVMError, match="the condition must be"):
        vm["either"]("yes", 1, 2)


def test_a_branch_that_is_not_taken_needs_no_memory(vm):
    assert vm["guarded"](np.ones(100_000, "float32")).numpy() == 100_000
    assert vm["guarded"](np.ones(2, "float32")).numpy() == sum(range(17))


@pytest.mark.parametrize("count", [0, 1, 5])
def test_a_carried_tensor_may_grow(vm, count):
    x = floats(3)
    np.testing.assert_equal(vm["grow"](x, np.int64(count)).numpy(), np.tile(x, count + 1))


def test_carried_variables_change_together(vm):
    a, b = given = floats(3), floats(4)[:3]
    for _ in range(5):
        a, b = np.sort(b) + np.exp(given[0]), a
    np.testing.assert_allclose(plain(vm["swap"](*given, np.int64(5))), (a, b), rtol=1e-5)


@on_a_cpu
def test_a_loop_runs_in_constant_memory(vm):
    heap_samples.clear()
    result = vm["sampled"](np.zeros(10_000, "float32"), np.int64(300))
    np.testing.assert_equal(result.numpy(), 300)
    assert max(heap_samples[10:]) - heap_samples[10] < 200_000


@on_a_cpu
def test_a_tail_call_is_a_loop(vm):
    assert vm["sum_by_tail"](np.int64(200_000), np.int64(0)).numpy() == sum(range(200_001))


@on_a_cpu
def test_endless_recursion_is_an_error_that_frees_its_memory(vm):
    assert vm["sum_to"](np.int64(2000)).numpy() == sum(range(2001))
    before = heap_bytes()
    with pytest.raises(tm.TVMError, match="'sum_to' are nested too deep"):
        vm["sum_to"](np.int64(-1))
    assert heap_bytes() - before < 200_000


@on_a_cpu
def test_recursion_heeds_the_stack_of_its_thread(vm):
    errors, function = [], vm["sum_to"]

    def run():
        with pytest.raises(tm.TVMError) as caught:
            function(np.int64(-1))
        errors.append(str(caught.value))

    usual = threading.stack_size(256 * 1024)
    try:
        (thread := threading.Thread(target=run)).start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert "nested too deep" in errors[0]


def test_a_closure_outlives_its_call(vm):
    factor, x = floats(3), floats(4)[:3]
    scale = vm["scaler"](factor)
    np.testing.assert_equal(vm.invoke_closure(scale, x).numpy(), x * factor)
    np.testing.assert_equal(vm["twice"](scale, x).numpy(), x * factor * factor)
    np.testing.assert_equal(vm["twice"](lambda y: y.numpy() * 2, x).numpy(), x * 4)
    with pytest.raises(tm.TVMError, match="must have size"):
        scale(floats(5))
    with pytest.raises(tm.TVMError, match="arguments"):
        scale()
    with pytest.raises(tm.TVMError, match="only a function can be called"):
        vm["twice"](3, x)


def test_a_call_gives_views_shapes_and_scalars(vm):
    x = floats(3, 2)
    flat, shape, count = vm["join"](x)
    np.testing.assert_allclose(flat.numpy(), -np.sort(np.exp(x)).ravel(), rtol=1e-6)
    assert isinstance(shape, tm.runtime.ShapeTuple)
    assert (shape, count) == ((3, 7), 4)


def test_a_model_may_branch():
    model = driver.build_model(tm.IRModule({"main": Flow["choose"]}), Target("llvm"))
    x, into = floats(3), np.empty(3, "float32")
    outputs = model.run({"flag": np.array(False), "x": x}, out={"output 0": into})
    np.testing.assert_equal(list(outputs.values()), [-x, x, 2 * x])
    assert outputs["output 0"] is into
    assert not np.shares_memory(outputs["output 1"], x)
    with pytest.raises(tm.TVMError, match="output 0"):
        model.run({"flag": np.array(True), "x": x}, out={"output 0": into})

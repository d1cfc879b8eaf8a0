"""The global registry, and calls from generated code to Python."""

import numpy as np
import pytest

import tensormill as tm
from tensormill import TVMError, nd
from tensormill.runtime import PackedFunc
from tensormill.script import ir as I
from tensormill.script import tir as T


@I.ir_module
class Kernels:
    @T.prim_func
    def everything(x: T.int32, y: T.float32, address: T.handle):
        T.call_packed("test.callback", x, y, x > 0, T.uint64(2**64 - 1), 'é "{0}"', address)

    @T.prim_func
    def lend(a: T.handle):
        n = T.int32()
        A = T.match_buffer(a, (n, 2), "float32")
        Own = T.alloc_buffer((2,), "float32")
        Own[0] = 1.0
        Own[1] = 2.0
        T.call_packed("test.callback", A, Own)

    @T.prim_func
    def tabulate(A: T.Buffer((4,), "float64")):
        for i in T.unroll(4):
            A[i] = T.if_then_else(i != 2, T.call_packed("test.callback", i, dtype="float64"), -1.0)

    @T.prim_func
    def in_parallel(A: T.Buffer((64,), "int32")):
        for i in T.parallel(64):
            A[i] = T.call_packed("test.callback", i) // 2

    @T.prim_func
    def in_vector(A: T.Buffer((4,), "int32")):
        for i in T.vectorized(4):
            A[i] = T.call_packed("test.callback", T.call_packed("test.callback", i))


@pytest.fixture(scope="module")
def lib(deploy):
    return deploy(Kernels)


@pytest.fixture
def register():
    yield lambda function: tm.register_global_func("test.callback", function, override=True)
    tm.remove_global_func("test.callback")


def test_the_registry_keeps_one_function_for_a_name(register):
    @tm.register_func("test.callback")
    def first(function, value):
        return function(value)

    assert isinstance(first, PackedFunc) and "test.callback" in tm.list_global_func_names()
    assert tm.get_global_func("test.callback")(len, "abc") == 3
    with pytest.raises(TVMError, match="override=True"):
        tm.register_global_func("test.callback", abs)
    register(abs)
    assert tm.get_global_func("test.callback")(-2) == 2
    assert tm.get_global_func("test.calback", allow_missing=True) is None
    with pytest.raises(TVMError, match=r"did you mean 'test\.callback'"):
        tm.get_global_func("test.calback")


def test_scalars_and_strings_reach_python(lib, register):
    seen = []
    register(lambda *args: seen.extend(args) or seen)  # an unused result may be anything
    lib["everything"](3, 0.5, None)
    assert seen == [3, 0.5, True, 2**64 - 1, 'é "{0}"', None]
    assert [type(each) for each in seen[:3]] == [int, float, bool]


def test_a_callback_borrows_buffers_until_it_returns(lib, register):
    kept, values = [], np.ones((3, 2), "float32")

    @register
    def _(a, own):
        a.copyfrom(a.numpy() + own.numpy())
        kept.append(own)

    lib["lend"](values)
    assert values.tolist() == [[2, 3]] * 3
    with pytest.raises(TVMError, match="has returned"):
        kept[0].numpy()
    with pytest.raises(TVMError, match="must be a tensor"):
        lib["lend"](kept[0])


def test_a_call_happens_once_and_only_where_it_is_reached(lib, register):
    seen, out = [], np.zeros(4)
    register(lambda i: seen.append(i) or (i + 0.5 if i else 7))
    lib["tabulate"](out)
    assert (out.tolist(), seen) == ([7, 1.5, -1, 3.5], [0, 1, 3])


def test_callbacks_run_in_parallel_and_vector_loops(lib, register):
    seen, out = [], nd.empty((64,), "int32")
    register(lambda i: seen.append(i) or 3 * i)
    lib["in_parallel"](out)
    assert out.numpy().tolist() == [3 * i // 2 for i in range(64)]
    assert sorted(seen) == list(range(64))
    lib["in_vector"](out._create_view((4,)))
    assert out.numpy()[:4].tolist() == [0, 9, 18, 27]


def test_a_callback_may_call_generated_code(lib, register):
    def square_once(i):
        if isinstance(i, int) and i == 3:
            register(lambda i: i * i)
            lib["tabulate"](inner)
        return 0

    inner = np.zeros(4)
    register(square_once)
    lib["tabulate"](np.zeros(4))
    assert inner.tolist() == [0, 1, -1, 9]


@pytest.mark.parametrize("error", [KeyError("mine"), KeyboardInterrupt()])
def test_an_exception_stops_a_parallel_loop_and_arrives_as_itself(lib, register, error):
    seen, out = [], np.zeros(64, "int32")

    @register
    def _(i):
        seen.append(i)
        raise error

    with pytest.raises(type(error)) as caught:
        lib["in_parallel"](out)
    assert caught.value is error and len(seen) <= 2 and not out.any()
    register(lambda i: 2)
    lib["in_parallel"](out)
    assert out.all()


@pytest.mark.parametrize(
    ("result", "message"),
    [(None, "must be an integer"), (0.5, "must be an integer"), (2**40, "fit"), ([], "a list")],
)
def test_a_result_of_the_wrong_kind_is_refused(lib, register, result, message):
    register(lambda i: result)
    with pytest.raises(TVMError, match=message) as caught:
        lib["in_parallel"](np.zeros(64, "int32"))
    assert "the result of 'test.callback'" in str(caught.value)


def test_a_missing_function_is_named(lib):
    with pytest.raises(TVMError, match=r"cannot find the global function 'test\.callback'"):
        lib["tabulate"](np.zeros(4))

"""The contract of the header, through ctypes."""

import ctypes
import mmap
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_void_p

import numpy as np
import pytest
from support.deployment import BAD_ARGUMENT
from support.onnx_graphs import Graph

import tensormill as tm
from tensormill.base import toolchain
from tensormill.base.host import host_cpu
from tensormill.driver import build_model
from tensormill.script import ir as I
from tensormill.script import relax as R
from tensormill.script import tir as T
from tensormill.target import Target

pytestmark = pytest.mark.toolchain


class Tensor(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("rank", c_int), ("shape", c_int64 * 8))

    def array(self, dtype="float32"):
        shape = self.shape[: self.rank]
        content = ctypes.string_at(self.data, int(np.prod(shape)) * np.dtype(dtype).itemsize)
        return np.frombuffer(content, dtype).reshape(shape)


class Info(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p), ("dtype", c_char_p), ("element_size", c_int), ("rank", c_int),
        ("shape", POINTER(c_int64)), ("dimensions", POINTER(c_char_p)),
    )  # fmt: skip


def over(array):
    return Tensor(array.ctypes.data, array.ndim, array.shape)


def loaded(model, folder, cc=None):
    model.export_library(folder / f"lib{folder.name}.so", prefix="net", cc=cc)
    net = ctypes.CDLL(folder / f"lib{folder.name}.so")
    net.net_error.restype = c_char_p
    net.net_input.restype = net.net_output.restype = POINTER(Info)
    net.context = c_void_p()
    assert net.net_create(byref(net.context)) == 0
    return net


def run(net, given, *outputs):
    """The status, the message, and the outputs."""
    outputs = (Tensor * 2)(*outputs)
    return net.net_run(net.context, byref(given), outputs), net.net_error(net.context), outputs


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    g = Graph()
    x = g.input("x", ["n", 2])
    proto = g.model(g.Add(x, x, name="twice"), g.NonZero(x))
    return loaded(tm.compile_model(proto), tmp_path_factory.mktemp("api"))


X = np.float32([[1, 0], [0, 3], [4, 5]])


def test_the_library_describes_its_tensors(net):
    x, found = net.net_input(0).contents, net.net_output(1).contents
    assert (x.name, x.dtype, x.element_size, x.rank) == (b"x", b"float32", 4, 2)
    assert (x.shape[:2], x.dimensions[:2]) == ([-1, 2], [b"n", None])
    assert (found.dtype, found.element_size, found.shape[:2]) == (b"int64", 8, [2, -1])
    assert not any([net.net_input(1), net.net_input(-1), net.net_output(2), net.net_output(-1)])


def test_null_pointers_and_impossible_threads_are_refused(net):
    outputs, context = (Tensor * 2)(), net.context
    assert net.net_create(None) == net.net_set_threads(None, 1) == BAD_ARGUMENT
    assert net.net_run(None, byref(over(X)), outputs) == BAD_ARGUMENT
    assert b"null" in net.net_error(None)
    net.net_free(None)
    for call, message in [
        (lambda: net.net_run(context, None, outputs), b"`inputs` is null"),
        (lambda: net.net_run(context, byref(over(X)), None), b"`outputs` is null"),
        (lambda: net.net_set_threads(context, 0), b"from 1 to 1024, not 0"),
        (lambda: net.net_set_threads(context, 1025), b"from 1 to 1024, not 1025"),
    ]:
        assert call() == BAD_ARGUMENT
        assert message in net.net_error(context)


SPARE = np.zeros(16, "int64")


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ([Tensor(None, 2, (3, 2))], "the data of 'x' is null"),
        ([Tensor(X.ctypes.data, 99)], "'x' must have rank 2, not 99"),
        ([Tensor(X.ctypes.data, 2, (-3, 2))], "dimension 0 of 'x' cannot have size -3"),
        ([Tensor(X.ctypes.data, 2, (2**62, 2))], "'x' is too large for any memory"),
        ([Tensor(X.ctypes.data + 2, 2, (1, 2))], "'x' must be aligned to the size of its elements"),
        ([over(X), over(X)], "the output 't0_0' overlaps 'x'"),
        ([over(X), over(SPARE)], "the output 't0_0' must have rank 2, not 1"),
        ([over(X), over(SPARE.reshape(8, 2))], "dimension 0 of the output 't0_0' must have size 3"),
        ([over(X), Tensor(), over(SPARE.reshape(2, 8))], "output 't1_0' must have size 4, not 8"),
        (
            [over(X), Tensor(SPARE.ctypes.data + 8, 2, (3, 2)), over(SPARE[:8].reshape(2, 4))],
            "the output 't1_0' overlaps the output 't0_0'",
        ),
    ],
)
def test_a_tensor_that_does_not_fit_is_refused(net, tensors, message):
    status, said, outputs = run(net, *tensors)
    assert status == BAD_ARGUMENT and message in said.decode()
    assert bytes(outputs) == bytes((Tensor * 2)(*tensors[1:]))
    assert run(net, over(X))[:2] == (0, b"")


def test_outputs_go_to_the_callers_memory(net):
    twice, found = np.empty_like(X), np.empty((2, 4), "int64")
    status, _, outputs = run(net, over(X), over(twice), over(found))
    assert (status, outputs[0].data, outputs[1].data) == (0, twice.ctypes.data, found.ctypes.data)
    np.testing.assert_array_equal(twice, 2 * X)
    np.testing.assert_array_equal(found, X.nonzero())


def test_an_empty_input_needs_no_data(net):
    status, _, outputs = run(net, Tensor(None, 2, (0, 2)))
    assert (status, outputs[0].shape[:2], outputs[1].shape[:2]) == (0, [0, 2], [2, 0])


def test_an_output_can_be_the_next_input_and_outlives_a_failure(net):
    outputs = run(net, over(X))[2]
    for _ in range(3):
        assert run(net, Tensor(X.ctypes.data, 2, (2, 3)))[0] == BAD_ARGUMENT
        assert net.net_run(net.context, byref(outputs[0]), outputs) == 0
    np.testing.assert_array_equal(outputs[0].array(), 16 * X)
    np.testing.assert_array_equal(outputs[1].array("int64"), X.nonzero())


def test_an_input_that_the_graph_overwrites_is_copied(tmp_path):
    @I.ir_module
    class Module:
        @T.prim_func(private=True)
        def increment(x: T.Buffer((4,), "float32")):
            for i in range(4):
                with T.block("x"):
                    vi = T.axis.spatial(4, i)
                    x[vi] = x[vi] + T.float32(1)

        @R.function
        def main(x: R.Tensor((4,), "float32")):
            return R.call_tir_inplace(Module.increment, (x,), [0], R.Tensor((4,), "float32"))

    net = loaded(build_model(Module, Target("llvm")), tmp_path)
    zeros = np.frombuffer(mmap.mmap(-1, 16, prot=mmap.PROT_READ), "float32")
    status, _, outputs = run(net, over(zeros))
    assert (status, outputs[0].array().tolist(), zeros.tolist()) == (0, [1] * 4, [0] * 4)


STRICT = "-Wall -Wextra -Werror -pedantic"


@pytest.mark.parametrize("compiler", ["cc", "clang"])
def test_a_model_may_have_no_inputs(compiler, tmp_path):
    g = Graph()
    model = tm.compile_model(g.model(g.Identity(2.5)))
    net = loaded(model, tmp_path, f"{toolchain.llvm_tool(compiler)} {STRICT}")
    output = Tensor()
    assert net.net_run(net.context, None, byref(output)) == 0
    assert output.array().tolist() == 2.5


def test_an_output_may_have_a_rank_that_only_a_run_can_tell(tmp_path):
    g = Graph()
    x = g.input("x", ["n"], "float16")
    chosen = g.If(
        g.Greater(g.Size(x), np.array(2)),
        then_branch=g.body(lambda: [g.Unsqueeze(g.Sin(x), np.array([0]))]),
        else_branch=g.body(lambda: [g.Identity(x)]),
    )
    net = loaded(tm.compile_model(g.model(chosen), f"llvm -mtriple={host_cpu().triple}"), tmp_path)
    assert net.net_output(0).contents.rank == -1
    short, long = np.float16([1, 2]), np.float16([1, 2, 3])
    for given, expected in ((short, short), (long, np.sin(long)[None])):
        status, _, outputs = run(net, over(given))
        assert (status, outputs[0].rank) == (0, expected.ndim)
        np.testing.assert_allclose(outputs[0].array("float16"), expected, rtol=1e-3)

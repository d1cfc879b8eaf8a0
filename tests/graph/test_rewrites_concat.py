"""Splits that are index maps, and concats whose pieces are written in place."""

import numpy as np
import pytest
from support.graph_stages import imported
from support.onnx_graphs import Graph, assert_same, check, onnxruntime_outputs

import tensormill as tm
from tensormill import relax
from tensormill.driver.pipeline import graph_pipeline
from tensormill.script import ir as I
from tensormill.script import relax as R
from tensormill.script import tir as T
from tensormill.target import Target

ROWS = 37


def dense(g, x, size=40, width=40):
    return g.Relu(g.MatMul(x, g.normal(size, width) / 6))


def kernels(build, shape=(ROWS, 40), *runs):
    """The kernels of `build(g, x)`, once it has given the right answers."""
    g = Graph()
    proto = g.model(*build(g, g.input("x", shape)))
    return check(proto, *({"x": g.normal(*run)} for run in runs or [shape] * 2)).kernels


def count(word, names):
    return sum(word in name for name in names)


def test_a_split_and_a_slice_are_read_in_place():
    def build(g, x):
        a, b = g.Split(dense(g, x, 40, 48), [16, 32], axis=1, outputs=2)
        return [g.Mul(dense(g, a, 16), dense(g, g.Slice(b, [3], [27], [1]), 24))]

    names = kernels(build)
    assert len(names) == count("matmul", names) == 3


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("is_output", [False, True])
def test_products_write_their_pieces_in_place(axis, is_output):
    def build(g, x):
        first = dense(g, x)
        whole = g.Concat(dense(g, first), first, dense(g, x), axis=axis)
        return [whole if is_output else dense(g, whole, 120 if axis else 40)]

    names = kernels(build)
    assert len(names) == count("matmul", names)


@pytest.mark.thinned
@pytest.mark.parametrize("shape", [(1, 32, 9, 10), ("n", 32, "h", "w")])
def test_nested_concats_are_one_tensor_and_their_writers_share_code(shape):
    def build(g, x):
        x = g.Conv(x, g.normal(32, 32, 1, 1) / 6)
        for channels in (32, 64, 96):
            y = g.Conv(g.Relu(g.Mul(x, g.normal(channels, 1, 1))), g.normal(8, channels, 1, 1) / 8)
            x = g.Concat(
                x, g.Conv(y, g.normal(32, 8, 3, 3) / 8, pads=[1] * 4, dilations=[1, 1]), axis=1
            )
        return [g.Conv(x, g.normal(5, 128, 1, 1) / 8)]

    names = kernels(build, shape, (1, 32, 9, 10), *[(2, 32, 1, 3)] * ("n" in shape))
    assert count("concat", names) == count("copy", names) == 0
    assert len(names) - len(set(names)) >= 2


def test_concats_nest_along_different_axes():
    def build(g, x):
        left = g.Concat(dense(g, x), dense(g, x), axis=0)
        return [dense(g, g.Concat(dense(g, left), left, axis=1), 80)]

    names = kernels(build)
    assert len(names) == count("matmul", names)


def test_a_piece_that_was_fused_into_the_concat_is_written_in_place_too():
    def build(g, x):
        skip = dense(g, x)
        return [dense(g, g.Concat(g.Softmax(skip), g.Neg(x), skip, axis=1), 120)]

    assert count("concat", kernels(build)) == 0


@pytest.mark.parametrize("piece", ["input", "constant", "output", "twice", "viewed", "two concats"])
def test_a_piece_that_cannot_be_housed_is_copied(piece):
    def build(g, x):
        y = dense(g, x)
        pieces = {"input": [x], "constant": [g.normal(ROWS, 40)], "twice": [y, y]}.get(piece, [y])
        whole = g.Concat(dense(g, y), *pieces, axis=1)
        others = {
            "output": lambda: [y],
            "viewed": lambda: [dense(g, g.Reshape(y, [-1, 20]), 20)],
            "two concats": lambda: [g.Concat(y, dense(g, x), axis=1)],
        }.get(piece, list)()
        return [dense(g, whole, 40 + 40 * len(pieces)), *others]

    names = kernels(build)
    assert (count("concat", names), count("copy", names)) == (0, 1)


@pytest.mark.parametrize(("rows", "width", "axis"), [(2, 40, 1), (999, 3, 1), ("n", 40, 0)])
def test_small_narrow_and_open_pieces_keep_their_concat(rows, width, axis):
    def build(g, x):
        return [g.Concat(dense(g, x, 40, width), dense(g, x, 40, width), axis=axis)]

    assert count("concat", kernels(build, (rows, 40), (5 if rows == "n" else rows, 40))) == 1


def test_a_module_that_has_been_through_the_pipeline_still_builds():
    g = Graph()
    first = dense(g, g.input("x", ("n", 40)))
    proto = g.model(g.Concat(first, dense(g, first), dense(g, first), axis=1))
    mod = graph_pipeline(Target("llvm"))(imported(proto))
    assert relax.analysis.well_formed(mod) and str(mod).count("call_tir_inplace") == 2
    vm = relax.VirtualMachine(relax.build(mod, "llvm"), tm.cpu())
    inputs = [g.normal(rows, 40) for rows in (7, 7, 0)]
    for x, result in zip(inputs, [vm["main"](tm.nd.array(x)) for x in inputs]):
        assert_same(result.numpy(), np.asarray(onnxruntime_outputs(proto, {"x": x})[0]))


def test_a_write_to_the_whole_does_not_reach_its_pieces():
    @I.ir_module
    class Module:
        @T.prim_func
        def clear(x: T.Buffer((40, 80), "float32")):
            for i, j in T.grid(40, 80):
                x[i, j] = T.float32(0)

        @R.function
        def main(x: R.Tensor((40, 40), "float32")):
            with R.dataflow():
                piece = R.matmul(x, x)
                whole = R.concat([piece, R.matmul(piece, x)], axis=1)
                cleared = R.call_tir_inplace(
                    Module.clear, (whole,), [0], R.Tensor((40, 80), "float32")
                )
                result = R.add(piece, R.sum(cleared))
                R.output(result)
            return result

    x = Graph().normal(40, 40)
    vm = relax.VirtualMachine(relax.build(Module, "llvm"), tm.cpu())
    assert_same(vm["main"](tm.nd.array(x)).numpy(), x @ x)

"""Winograd, padding, bands and constants: each rewrite fires where it may, and nowhere else."""

import numpy as np
import pytest
from support.graph_stages import fused_kernels, imported, operator_names
from support.onnx_graphs import Graph, assert_same, check, onnxruntime_outputs

import tensormill as tm
from tensormill import dlight, relax, te
from tensormill.driver.pipeline import graph_pipeline
from tensormill.relax import transform
from tensormill.relax.host import lower_to_host
from tensormill.target import Target

IMAGE = (1, 32, 14, 13)


def conv(g, x, filters=32, channels=32, taps=3, **options):
    weights = g.normal(filters, channels // options.get("group", 1), taps, taps) / 16
    return g.Conv(x, weights, g.normal(filters), **{"pads": [taps // 2] * 4, **options})


def count(word, model):
    return sum(word in name for name in model.kernels)


def checked(build, shape=IMAGE, **options):
    """The compiled model of `build(g, x)`, once it has given the right answer."""
    g = Graph()
    outputs = build(g, g.input("x", shape))
    proto = g.model(*outputs if isinstance(outputs, list) else [outputs])
    return check(proto, {"x": g.normal(*shape)}, **options)


@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [0, 2, 1, 0]])
def test_a_3x3_convolution_uses_winograd_unless_it_must_be_exact(pads):
    def build(g, x):
        return g.Relu(conv(g, x, pads=pads))

    assert count("winograd", checked(build)) == 1
    assert count("winograd", checked(build, exact=True)) == 0


def test_winograd_takes_open_sizes_down_to_one_pixel():
    g = Graph()
    proto = g.model(conv(g, g.input("x", ("n", 32, "h", "w"))))
    feeds = ({"x": g.normal(n, 32, h, w)} for n, h, w in [(2, 9, 14), (1, 1, 1), (1, 4, 5)])
    assert count("winograd", check(proto, *feeds)) == 1


@pytest.mark.parametrize(
    "options", [{"strides": [1, 2]}, {"dilations": [2, 2]}, {"group": 2}, {"taps": 5}]
)
def test_other_windows_do_not_use_winograd(options):
    assert count("winograd", checked(lambda g, x: conv(g, x, **options))) == 0


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_winograd_never_hides_a_value_that_is_not_finite(value):
    g = Graph()
    proto = g.model(conv(g, g.input("x", IMAGE)))
    model = tm.compile_model(proto)
    assert count("winograd", model) == 1
    for row, column in [(0, 0), (3, 4), (7, 8), (13, 12)]:
        x = g.normal(*IMAGE)
        x[0, 5, row, column] = value
        (actual,), (expected,) = model.run({"x": x}).values(), onnxruntime_outputs(proto, {"x": x})
        is_finite = np.isfinite(actual)
        assert not is_finite[~np.isfinite(expected)].any()
        assert_same(actual[is_finite], expected[is_finite])


def test_weights_that_winograd_transforms_keep_their_other_uses():
    def build(g, x):
        weights = g.constant(g.normal(32, 32, 3, 3) / 16)
        return [g.Conv(x, weights), g.Conv(x, weights, strides=[2, 2]), g.Identity(weights)]

    assert count("winograd", checked(build)) == 1


WINDOWS = {
    "conv": lambda g, x: conv(g, x, 4, 4, strides=[2, 1]),
    "max": lambda g, x: g.MaxPool(x, kernel_shape=[3, 3]),
    "ceiling": lambda g, x: g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    "mean": lambda g, x: g.AveragePool(x, kernel_shape=[3, 3]),
    "padded mean": lambda g, x: g.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
}
SPATIAL = [0, 0, 1, 2, 0, 0, 2, 1]


@pytest.mark.parametrize(
    ("window", "pads", "value", "folds"),
    [
        ("conv", SPATIAL, 0.0, True),
        ("max", SPATIAL, -np.inf, True),
        ("mean", SPATIAL, 0.0, True),
        ("max", SPATIAL, 0.0, False),
        ("ceiling", SPATIAL, -np.inf, False),
        ("padded mean", SPATIAL, 0.0, False),
        ("conv", SPATIAL, 1.0, False),
        ("conv", [1, 0, 1, 1, 0, 0, 1, 1], 0.0, False),
        ("conv", [0, 0, -1, 1, 0, 0, 1, 1], 0.0, False),
    ],
)
def test_only_neutral_padding_moves_into_a_window(window, pads, value, folds):
    g = Graph()
    padded = g.Pad(g.input("x", (1, 4, 6, 7)), pads, value)
    proto = g.model(WINDOWS[window](g, padded))
    before, after = map(operator_names, (imported(proto), transform.FoldPadding()(imported(proto))))
    assert (len(after) < len(before)) == folds
    check(proto, {"x": -abs(g.normal(1, 4, 6, 7))})


def test_folded_padding_stays_for_its_other_user():
    def build(g, x):
        padded = g.Pad(x, SPATIAL)
        return [conv(g, padded, 4, 4), padded]

    assert count("conv", checked(build, (1, 4, 6, 7))) == 1


@pytest.mark.parametrize("narrow", ["int8", "int32", "bool"])
def test_a_lossy_pair_of_casts_stays(narrow):
    g = Graph()
    codes = {"int8": 3, "int32": 6, "bool": 9}
    proto = g.model(g.Cast(g.Cast(g.input("x", (5, 19)), to=codes[narrow]), to=1))
    x = g.normal(5, 19) * 9
    (actual,) = tm.compile_model(proto).run({"x": x}).values()
    np.testing.assert_array_equal(actual, x.astype(narrow).astype("float32"))


@pytest.mark.parametrize("change", ["none", "cube", "other axis", "uncentred", "shared mean"])
def test_what_only_looks_like_a_layer_norm_keeps_its_meaning(change):
    def build(g, x):
        mean = g.ReduceMean(x, [-1])
        centred = g.Sub(x, mean)
        power = g.Pow(g.Abs(centred), 3.0) if change == "cube" else g.Pow(centred, 2.0)
        variance = g.ReduceMean(power, [-2 if change == "other axis" else -1])
        y = g.Div(x if change == "uncentred" else centred, g.Sqrt(g.Add(variance, 1e-5)))
        return [g.Add(g.Mul(y, g.normal(24)), g.normal(24)), *[mean] * (change == "shared mean")]

    assert checked(build, (2, 24, 24)).kernels


def expansion(g, x, taps=1, **options):
    wide = g.Clip(conv(g, x, 48, 8, taps), 0.0, 6.0)
    return wide, g.Relu(conv(g, wide, 48, 48, group=48, **options))


@pytest.mark.parametrize(
    ("taps", "options"),
    [(1, {}), (1, {"strides": [2, 2], "pads": [0, 0, 1, 1]}), (5, {"dilations": [2, 2]})],
)
def test_a_depthwise_convolution_runs_in_bands_with_the_one_before_it(taps, options):
    g = Graph()
    proto = g.model(expansion(g, g.input("x", (2, 8, 37, 29)), taps, **options)[1])
    ((_, kernel),) = fused_kernels(proto)
    assert dlight.Banded().apply(kernel, Target("llvm"), False) is not None
    check(proto, {"x": g.normal(2, 8, 37, 29)})


def test_bands_take_open_sizes():
    g = Graph()
    _, y = expansion(g, g.input("x", ("n", 8, "h", "w")), pads=[1, 0, 0, 0])
    feeds = ({"x": g.normal(n, 8, h, w)} for n, h, w in [(2, 37, 23), (1, 2, 3)])
    assert len(check(g.model(y), *feeds).kernels) == 1


@pytest.mark.parametrize("second_user", ["output", "residual"])
def test_an_image_with_a_second_user_is_not_kept_in_bands(second_user):
    def build(g, x):
        wide, y = expansion(g, x)
        return [y, wide] if second_user == "output" else g.Add(y, wide)

    assert count("conv", checked(build, (1, 8, 9, 11))) == 2


def run(mod, *arrays):
    vm = relax.VirtualMachine(relax.build(mod, "llvm"), tm.cpu())
    return vm["main"](*map(tm.nd.array, arrays)).numpy()


@pytest.mark.parametrize("lower", [transform.LegalizeOps, relax.get_pipeline])
@pytest.mark.parametrize("batch", [1, "n"])
@pytest.mark.thinned
def test_a_block_that_was_lowered_to_kernels_gets_its_fast_forms_back(lower, batch):
    g = Graph()
    x = g.input("x", (batch, 3, 28, 26))
    x = g.MaxPool(g.Relu(conv(g, x, 32, 3, 7)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = g.BatchNormalization(conv(g, x), *g.normal(3, 32), abs(g.normal(32)) + 0.5)
    y = g.Relu(g.Add(conv(g, g.Relu(y)), x))
    y = g.Flatten(g.GlobalAveragePool(conv(g, y, taps=1, strides=[2, 2])))
    proto = g.model(g.Gemm(y, g.normal(10, 32), g.normal(10), transB=1))
    mod = lower()(imported(proto))
    assert "conv2d" not in operator_names(mod)
    kernels = lower_to_host(graph_pipeline(Target("llvm"))(mod)).sites
    products = [name for name in kernels if "conv" in name or "matmul" in name]
    assert ["winograd" in name for name in products] == [False, True, True, False, False], kernels
    assert all("unpack" in name for name in products)
    assert not any("permute_dims" in name or "subtract" in name for name in kernels[1:]), kernels
    assert len(kernels) <= len(fused_kernels(proto)), kernels
    x = g.normal(1, 3, 28, 26)
    assert_same(run(mod, x), onnxruntime_outputs(proto, {"x": x})[0])


def kernel_graph(shape, build):
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorStructInfo(shape, "float32"))
    with builder.function("main", [x]):
        with builder.dataflow():
            result = builder.emit_output(build(builder, x))
        builder.emit_func_output(result)
    return builder.get()


@pytest.mark.parametrize("change", ["none", "flipped", "partial", "shifted", "seeded"])
def test_only_a_true_convolution_is_raised(change):
    def convolve(x, w):
        c, i = (
            te.reduce_axis((0, 3 if change == "partial" else 4), "c"),
            te.reduce_axis((0, 3), "i"),
        )
        tap, shift = 2 - i if change == "flipped" else i, int(change == "shifted")
        first = 1.0 if change == "seeded" else None
        return te.compute(
            (1, 5, 6),
            lambda n, o, p: te.sum(x[n, c, p + i + shift] * w[o, c, tap], [c, i], init=first),
        )

    g = Graph()
    x, w = g.normal(1, 4, 8 + (change == "shifted")), g.normal(5, 4, 3)
    mod = kernel_graph(x.shape, lambda builder, x: builder.emit_te(convolve, x, relax.const(w)))
    assert ("conv1d" in operator_names(transform.RaiseKernels()(mod))) == (change == "none")
    windows = np.lib.stride_tricks.sliding_window_view(x, 3, axis=2)
    windows = windows[:, :, 1:] if change == "shifted" else windows
    taps = {"flipped": w[..., ::-1], "partial": w * np.float32([[1], [1], [1], [0]])}.get(change, w)
    assert_same(run(mod, x), np.einsum("ncpi,oci->nop", windows, taps) + (change == "seeded"))


@pytest.mark.parametrize(
    ("rows", "is_constant", "calls"), [(2, True, 0), (2, False, 1), (9999, True, 1)]
)
def test_a_kernel_of_constants_is_folded_unless_its_result_is_much_larger(rows, is_constant, calls):
    def row_sums(a):
        k = te.reduce_axis((0, 3), "k")
        return te.compute((rows, 7), lambda i, j: te.sum(a[k, j] * a[k, j], axis=k))

    def build(builder, x):
        return builder.emit_te(row_sums, relax.const(array) if is_constant else x)

    array = Graph().normal(3, 7)
    mod = transform.FoldConstant()(kernel_graph(array.shape, build))
    assert str(mod["main"]).count("call_tir") == calls
    assert_same(run(mod, array), np.tile((array * array).sum(0), (rows, 1)))

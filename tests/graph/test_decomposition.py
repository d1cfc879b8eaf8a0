import numpy as np
import pytest
from support import layers
from support.graph_stages import operator_names
from support.relax_ops import add_function, assert_same, compiled, module_of, normal

from tensormill import TVMError, relax
from tensormill.ir import assert_structural_equal
from tensormill.relax import op, transform
from tensormill.target import Target

X = normal(2, 4, 5, 3) + 3
STATISTICS = [*normal(3, 4), abs(normal(4)) + 0.5]


def evaluated(mod, *arrays):
    assert relax.analysis.well_formed(mod)
    return relax.evaluate(mod["main"], *arrays)


@pytest.mark.parametrize(
    ("decompose", "given", "training"),
    [
        (transform.DecomposeOpsForInference, {}, False),
        (transform.DecomposeOpsForTraining, {"training": False}, True),
        (transform.DecomposeInferenceNorms, {}, True),
        (transform.DecomposeInferenceNorms, {"training": False}, False),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("options", [{"axis": 1}, {"axis": -3, "scale": False, "center": False}])
def test_which_statistics_a_batch_norm_uses(decompose, given, training, dtype, options):
    arrays = [each.astype(dtype) for each in (X, *STATISTICS)]
    mod = module_of(lambda *x: op.nn.batch_norm(*x, **options, **given), arrays, ["n _ h"])
    mod = decompose()(mod)
    assert "batch_norm" not in operator_names(mod)
    expected = layers.batch_norm(*arrays, **options, training=training)
    assert_same(evaluated(mod, *arrays), expected, 1e-5 if dtype == "float32" else 2e-3)


def test_a_batch_norm_and_a_dropout_fold_into_the_convolution():
    weight = normal(4, 4, 2, 2)

    def build(x):
        y = op.nn.conv2d(x, relax.const(weight))
        y = op.nn.batch_norm(y, *map(relax.const, STATISTICS), axis=1, training=False)[0]
        return op.nn.relu(op.nn.dropout(y)[0])

    mod = transform.DecomposeInferenceNorms()(module_of(build, [X]))
    mod = transform.FoldScaleAxis()(transform.FoldConstant()(mod))
    assert operator_names(mod) == ["conv2d", "add", "relu"]
    expected = layers.batch_norm(layers.conv(X, weight), *STATISTICS, 1, training=False)[0]
    assert_same(evaluated(mod, X), np.maximum(expected, 0))


def test_statistics_of_one_channel_are_still_refused():
    arrays = [X, *normal(4, 1)]
    mod = module_of(lambda *x: op.nn.batch_norm(*x, 1)[0], arrays, ["_ c", *"kkkk"])
    with pytest.raises(TVMError, match="sizes"):
        evaluated(transform.DecomposeOpsForInference()(mod), *arrays)


def test_a_batch_norm_of_unknown_shape_still_changes_its_mode():
    inputs = [relax.TensorStructInfo(ndim=4, dtype="float32"), *STATISTICS]
    mod = transform.DecomposeOpsForInference()(
        module_of(lambda *x: op.nn.batch_norm(*x, 1), inputs)
    )
    assert [binding.value.attrs.training for binding in mod["main"].bindings()] == [False]


def test_a_layer_norm_is_written_out_only_for_training():
    gamma, beta = normal(2, 4, 3)
    mod = module_of(lambda *x: op.nn.layer_norm(*x, [1, -1]), [X, gamma, beta])
    assert_structural_equal(transform.DecomposeOpsForInference()(mod), mod)
    mod = transform.DecomposeOpsForTraining()(mod)
    assert "layer_norm" not in operator_names(mod)
    expected = layers.standardized(X, (1, 3)) * gamma[:, None] + beta[:, None]
    assert_same(evaluated(mod, X, gamma, beta), expected)


def test_only_the_named_function_changes():
    builder = relax.BlockBuilder()
    for name in ("main", "other"):
        add_function(builder, name, lambda *x: op.nn.batch_norm(*x, 1), [X, *STATISTICS])
    mod = transform.DecomposeOpsForInference("main")(builder.get())
    assert "batch_norm" not in operator_names(mod) and mod["other"] is builder.get()["other"]
    with pytest.raises(TVMError, match="mian"):
        transform.DecomposeOpsForInference("mian")(mod)


def test_a_shape_from_a_tensor_gets_named_dimensions():
    arrays = [X, np.array([8, 15])]
    mod = module_of(lambda x, sizes: op.reshape(x, op.tensor_to_shape(sizes)), arrays)
    mod = transform.DecomposeOpsForInference()(mod)
    assert list(mod["main"].bindings())[-1].var.struct_info.shape is not None
    assert relax.analysis.well_formed(mod)


def attention_inputs(keys=40, shared=4, bias=None, dtype="float32"):
    shapes = [(2, 36, 4, 8), (2, keys, shared, 8), (2, keys, shared, 6), *filter(None, [bias])]
    return [normal(*shape, dtype=dtype, seed=at) for at, shape in enumerate(shapes)]


ATTENTIONS = {
    "plain": (attention_inputs(), {}, []),
    "scale and bias": (attention_inputs(bias=(2, 1, 36, 40)), {"scale": 0.2}, []),
    "top left": (attention_inputs(bias=(1, 4, 1, 40)), {"causal_mask": "TopLeft"}, []),
    "few keys": (attention_inputs(keys=30), {"causal_mask": "BottomRight"}, []),
    "window": (attention_inputs(), {"causal_mask": "BottomRight", "window_size": 3}, []),
    "grouped": (attention_inputs(shared=2, bias=(4, 36, 40)), {"causal_mask": "TopLeft"}, []),
    "one key head": (attention_inputs(shared=1, bias=(2, 1, 1, 40)), {}, []),
    "half": (attention_inputs(bias=(36, 40), dtype="float16"), {}, []),
    "open lengths": (attention_inputs(shared=2), {"causal_mask": "BottomRight"},
        ["b s", "b t", "b t"]),
    "all open": (attention_inputs(), {}, ["b s h d", "b t h d", "b t h e"]),
}  # fmt: skip


@pytest.mark.parametrize("name", ATTENTIONS)
@pytest.mark.thinned
def test_attention_becomes_what_is_tiled(name):
    arrays, options, symbolic = ATTENTIONS[name]
    mod = module_of(lambda *x: op.nn.attention(*x, **options), arrays, symbolic)
    mod = transform.DecomposeAttention()(mod)
    tiled = transform.TileAttention(Target("llvm"))(transform.FoldConstant()(mod))
    assert operator_names(tiled).count("unpack") == 1
    expected, tolerance = layers.attention(*arrays, **options), 2e-3 if name == "half" else 1e-5
    assert_same(evaluated(mod, *arrays), expected, tolerance)
    assert_same(compiled(mod)("main", *arrays), expected, tolerance)


def test_attention_with_groups_of_an_open_size_stays_whole():
    arrays = attention_inputs(shared=2)
    mod = module_of(op.nn.attention, arrays, ["_ _ h", "_ _ g", "_ _ g"])
    mod = transform.DecomposeAttention()(mod)
    assert operator_names(mod) == ["attention"]
    assert_same(compiled(mod)("main", *arrays), layers.attention(*arrays))


@pytest.mark.parametrize(
    ("size", "options"),
    [
        ((2, 2), {"strides": 2}),
        ((3, 4), {"strides": (2, 3), "padding": (1, 0, 2, 1), "output_padding": 1, "groups": 2}),
        ((3, 2), {"strides": (1, 2), "padding": (3, 0), "dilation": (2, 3)}),
    ],
)
def test_a_transposed_convolution_becomes_an_ordinary_one(size, options):
    weight = normal(4, 3, *size)
    build = lambda x: op.nn.conv2d_transpose(x, relax.const(weight), **options)  # noqa: E731
    mod = transform.DecomposeTransposedConv()(module_of(build, [X], ["n _ h"]))
    assert operator_names(mod) == ["conv2d", "interleave_phases"]
    assert_same(compiled(mod)("main", X), layers.conv_transpose(X, weight, **options))

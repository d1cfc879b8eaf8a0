import numpy as np
import pytest
from support.tensor_expressions import check, compiled

from tensormill import TVMError, te, tir, topi
from tensormill.ir import walk
from tensormill.topi import nn
from tensormill.topi import testing as ref

RNG = np.random.default_rng(0)


def random(*shape):
    return RNG.standard_normal(shape, "float32")


X, W, HALF, DEEP = random(2, 4, 7, 6), random(6, 4, 3, 2), random(6, 2, 3, 2), random(4, 2, 3, 2)
NHWC, HWIO, HWCN = X.transpose(0, 2, 3, 1), W.transpose(2, 3, 1, 0), X.transpose(2, 3, 1, 0)
VOLUME, CUBE = random(1, 2, 4, 5, 3), random(2, 2, 2, 3, 2)
GAIN, SHIFT, ROW = random(4), random(4), random(6)
BYTES = RNG.integers(-128, 128, (3, 5), "int8")
STATISTICS = [X, GAIN, SHIFT, SHIFT / 2, GAIN**2]
PER_CHANNEL = GAIN[:, None, None]

CASES = {
    "relu": (nn.relu, [X], np.maximum(X, 0)),
    "leaky_relu": (lambda x: nn.leaky_relu(x, 0.1), [X], np.maximum(X, X / 10)),
    "prelu": (nn.prelu, [X, GAIN], np.where(X > 0, X, X * PER_CHANNEL)),
    "softplus": (nn.softplus, [X * 20], np.logaddexp(X * 20, 0)),
    "bias_add": (nn.bias_add, [X, GAIN], X + PER_CHANNEL),
    "flatten": (nn.flatten, [X], X.reshape(2, -1)),
    "softmax": (lambda x: nn.softmax(x, 1), [X], ref.softmax_python(X)),
    "log_softmax": (nn.log_softmax, [X], ref.log_softmax_python(X, -1)),
    "dense": (nn.dense, [X[0, 0], X[1, :, 0], GAIN], ref.dense(X[0, 0], X[1, :, 0], GAIN, True)),
    "dense_of_bytes": (lambda x: nn.dense(x, x, None, "int32"), [BYTES],
        ref.dense(BYTES, BYTES, None, out_dtype="int32")),
    "batch_matmul": (nn.batch_matmul, [X[0], X[1, :1]], ref.batch_matmul(X[0], X[1, :1])),
    "conv1d": (lambda x, w: nn.conv1d(x, w, 2, "SAME", 3), [X[..., 0], W[:, :, 0]],
        ref.conv1d_ncw_python(X[..., 0], W[:, :, 0], 2, "SAME", 3)),
    "conv2d": (lambda x, w: nn.conv2d(x, w, (2, 1), (1, 0, 2, 1), (1, 2)), [X, W],
        ref.conv2d_nchw_python(X, ref.dilate_python(W, (1, 1, 1, 2)), (2, 1), (1, 0, 2, 1))),
    "conv2d_nhwc": (lambda x, w: nn.conv2d_nhwc(x, w, 1, "SAME", 1), [NHWC, HWIO],
        ref.conv2d_nhwc_python(NHWC, HWIO, 1, "SAME")),
    "conv2d_ohwi": (lambda x, w: nn.conv2d(x, w, 1, 0, 1, "NHWC", "OHWI"),
        [NHWC, W.transpose(0, 2, 3, 1)], ref.conv2d_nhwc_python(NHWC, HWIO, 1, 0)),
    "conv2d_hwcn": (lambda x, w: nn.conv2d_hwcn(x, w, 2, 1, 1), [HWCN, HWIO],
        ref.conv2d_hwcn_python(HWCN, HWIO, 2, 1)),
    "group_conv2d": (lambda x, w: nn.group_conv2d_nchw(x, w, 1, (1, 2), 1, 2), [X, HALF],
        ref.conv2d_nchw_python(X, HALF, 1, (1, 2), 2)),
    "conv3d": (lambda x, w: nn.conv3d_ncdhw(x, w, 1, 1, 1, 1), [VOLUME, CUBE],
        ref.conv3d_ncdhw_python(VOLUME, CUBE, 1, 1)),
    "depthwise": (lambda x, w: nn.depthwise_conv2d_nchw(x, w, 2, 1, 1), [X, DEEP],
        ref.depthwise_conv2d_python_nchw(X, DEEP, 2, 1)),
    "depthwise_nhwc": (lambda x, w: nn.depthwise_conv2d_nhwc(x, w, 1, "SAME", 1),
        [NHWC, DEEP.transpose(2, 3, 0, 1)],
        ref.depthwise_conv2d_python_nhwc(NHWC, DEEP.transpose(2, 3, 0, 1), 1, "SAME")),
    "conv2d_transpose": (lambda x, w: nn.conv2d_transpose_nchw(x, w, (2, 3), 2, None, (1, 0)),
        [X, DEEP], ref.conv2d_transpose_nchw_python(X, DEEP, (2, 3), 2, (1, 0))),
    "group_transpose": (lambda x, w: nn.group_conv2d_transpose_nchw(x, w, 2, 0, None, 0, 2),
        [X, DEEP], ref.conv2d_transpose_nchw_python(X, DEEP, 2, 0, 0, 2)),
    "max_pool": (lambda x: nn.pool2d(x, (3, 2), (2, 2), (1, 2), (1, 0, 1, 1), "max", True), [X],
        ref.poolnd_python(X, (3, 2), (2, 2), (1, 2), (1, 0), (1, 1), "max", ceil_mode=True)),
    "avg_pool": (lambda x: nn.pool2d(x, (3, 3), (2, 2), (1, 1), [1] * 4, "avg", True, "NHWC"),
        [NHWC],
        ref.poolnd_python(NHWC, (3, 3), (2, 2), (1, 1), (1, 1), (1, 1), "avg", True, True,
        layout="NHWC")),
    "pool1d": (lambda x: nn.pool1d(x, [3], [1], [1], [2, 1], "avg", count_include_pad=False),
        [X[0]],
        ref.poolnd_python(X[0], [3], [1], [1], [2], [1], "avg", False)),
    "global_pool": (lambda x: nn.global_pool(x, "avg"), [X], X.mean((2, 3), keepdims=True)),
    "adaptive_avg": (lambda x: nn.adaptive_pool(x, (3, 4), "avg"), [X],
        ref.adaptive_pool(X, (3, 4), "avg", "NCHW")),
    "adaptive_max": (lambda x: nn.adaptive_pool(x, (9, 2), "max", "NHWC"), [NHWC],
        ref.adaptive_pool(NHWC, (9, 2), "max", "NHWC")),
    "pad": (lambda x: nn.pad(x, [1, 2], pad_value=7), [BYTES],
        np.pad(BYTES, [(1, 1), (2, 2)], constant_values=7)),
    "mirror_pad": (lambda x: [nn.mirror_pad(x, [3, 0], [1, 5]),
        nn.mirror_pad(x, [2, 1], None, "REFLECT")],
        [BYTES], [np.pad(BYTES, [(3, 1), (0, 5)], "symmetric"),
        np.pad(BYTES, [(2, 2), (1, 1)], "reflect")]),
    "dilate": (lambda x: nn.dilate(x, [2, 3]), [BYTES], ref.dilate_python(BYTES, [2, 3])),
    "layer_norm": (lambda x, g, b: nn.layer_norm(x, g, b, [1]), [X, GAIN, SHIFT],
        ref.layer_norm_python(X, GAIN, SHIFT, 1)),
    "rms_norm": (lambda x, g: nn.rms_norm(x, g, [-1]), [X, ROW], ref.rms_norm_python(X, ROW, -1)),
    "instance_norm": (lambda x, g, b: nn.instance_norm(x, g, b, 1, [2, 3]), [X, GAIN, SHIFT],
        ref.instance_norm_python(X, GAIN, SHIFT, 1, [2, 3])),
    "group_norm": (lambda x, g, b: nn.group_norm(x, g, b, 2, -1, [1, 2]), [NHWC, GAIN, SHIFT],
        ref.group_norm_python(NHWC, GAIN, SHIFT, 2, -1, [1, 2])),
    "batch_norm": (nn.batch_norm, STATISTICS, ref.batch_norm(*STATISTICS, 1, 1e-5, True, True)),
    "batch_norm_training": (lambda *xs: nn.batch_norm(*xs, scale=False, training=True), STATISTICS,
        ref.batch_norm(*STATISTICS, 1, 1e-5, True, False, True)),
    "lrn": (lambda x: nn.lrn(x, 3, 1, 0.5), [X], ref.lrn_python(X, 3, 1, 2, 0.5, 0.75)),
    "upsampling": (lambda x: nn.upsampling(x, 2, 3), [X], X.repeat(2, 2).repeat(3, 3)),
    "space_to_depth": (lambda x: nn.space_to_depth(x, 2), [X[:, :, :4]],
        ref.space_to_depth_python(X[:, :, :4], 2)),
    "depth_to_space": (lambda x: [nn.depth_to_space(x, 2, mode=m) for m in ("DCR", "CRD")],
        [X.reshape(1, 8, 7, 6)],
        [ref.depth_to_space_python(X.reshape(1, 8, 7, 6), 2, m) for m in ("DCR", "CRD")]),
}  # fmt: skip
COMPILED = (
    "dense_of_bytes conv2d depthwise_nhwc conv2d_transpose avg_pool adaptive_avg group_norm lrn"
)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("open_dtype", [None, "int32"])
def test_a_layer_agrees_with_its_reference(case, open_dtype):
    check(*CASES[case], open_dtype=open_dtype)


@pytest.mark.parametrize("case", COMPILED.split())
@pytest.mark.parametrize("open_dtype", [None, "int32"])
def test_a_compiled_layer_agrees_with_its_reference(case, open_dtype):
    check(*CASES[case], compiled, open_dtype)


@pytest.mark.parametrize("align_corners", [False, True])
def test_bilinear_upsampling_interpolates_along_each_axis(align_corners):
    expected = X
    for axis, new in ((2, 14), (3, 9)):
        old = np.arange(X.shape[axis])
        at = np.linspace(0, old[-1], new) if align_corners else np.arange(new) * len(old) / new
        expected = np.apply_along_axis(lambda row: np.interp(at, old, row), axis, expected)  # noqa: B023
    check(
        lambda x: nn.upsampling(x, 2, 1.5, "NCHW", "bilinear", align_corners),
        [X],
        expected.astype("float32"),
    )


def test_a_convolution_has_the_stages_and_loops_that_tvms_schedules_expect():
    x, w = te.placeholder(NHWC.shape), te.placeholder(HWIO.shape)
    out = nn.conv2d(x, w, 1, 0, 1, "NHWC")
    blocks = walk(te.create_prim_func([x, w, out]).body, tir.Block)
    assert [block.name_hint for block in blocks] == ["root", "pad_temp", "conv2d_nhwc"]
    assert topi.utils.get_const_tuple(k.dom.extent for k in out.op.reduce_axis) == (3, 2, 4)
    assert out.op.tag == "conv2d_nhwc" and topi.tag.is_injective(out.op.input_tensors[0].op.tag)
    assert nn.get_pad_tuple("SAME", (3, 4)) == (1, 2, 1, 1)


A, K, V = te.placeholder(X.shape), te.placeholder(W.shape), te.placeholder((5,), name="V")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.group_conv2d_nchw(A, K, 1, 0, 1, 2), "channels"),
        (lambda: nn.conv2d(A, K, 1, 0, 1, "NCHX"), "order of the axes"),
        (lambda: nn.conv2d(A, K, (1, 1, 1), 0, 1), "strides must be one integer or 2"),
        (lambda: nn.conv2d(A, K, 1, "FULL", 1), "not 'FULL'"),
        (lambda: nn.conv2d(A, K, 1, 0, 4), "does not fit"),
        (lambda: nn.pool2d(A, 2, 2, 1, 0, "min"), "not 'min'"),
        (lambda: nn.prelu(A, V), "'V'.*5 and 4"),
        (lambda: nn.group_norm(A, V, V, 3, 1, [2, 3]), "into 3 groups"),
        (lambda: nn.dense(A, K, auto_scheduler_rewritten_layout="4a"), "not supported"),
        (lambda: nn.upsampling(A, 2, 2, method="bicubic"), "not 'bicubic'"),
        (lambda: nn.mirror_pad(V, [5], mode="REFLECT"), "cannot mirror 5"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(TVMError, match=message):
        mistake()

"""Each Relay operator against NumPy, there and back through Relax."""

import inspect

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from tensormill.relay import nn

import tensormill as tm
from tensormill import relay, te
from tensormill.relax.evaluation import evaluate

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, "float32")


X, Y, IMAGE = normal(2, 3, 4), normal(3, 1), normal(2, 4, 6, 6)
UNIT, C = rng.uniform(0.1, 0.9, (2, 3)).astype("float32"), [normal(4) for _ in range(3)]
I, J = np.array([[-7, 7, 5], [0, -3, 12]], "int32"), np.array([2, 3, 4], "int32")  # noqa: E741
AT = np.array([[2, 0], [1, 1]], "int32")


def conv(x, w, stride=1, pad=0, dilation=1, groups=1):
    rank = x.ndim - 2
    x = np.pad(x, [(0, 0)] * 2 + [(pad, pad)] * rank)
    reach = [(n - 1) * dilation + 1 for n in w.shape[2:]]
    windows = sliding_window_view(x, reach, range(2, x.ndim))
    windows = windows[
        (..., *[slice(None, None, stride)] * rank, *[slice(None, None, dilation)] * rank)
    ]
    out, taps = "xyz"[:rank], "rst"[:rank]
    pairs = zip(np.split(windows, groups, 1), np.split(w, groups))
    return np.concatenate([np.einsum(f"nc{out}{taps},oc{taps}->no{out}", *x) for x in pairs], 1)


def spread(x, w):
    """A transposed convolution whose stride is its window."""
    n, _, rows, columns = x.shape
    return np.einsum("ncyx,cors->noyrxs", x, w).reshape(n, -1, rows * 2, columns * 2)


def windows(x, fill):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=fill)
    return sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]


def normalized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def lrn(x):
    squares = sliding_window_view(np.pad(x * x, [(0, 0), (1, 1), (0, 0), (0, 0)]), 3, 1).sum(-1)
    return x / (2 + 0.5 * squares / 3) ** 0.75


def each(v):
    return v[:, None, None]


def int32(x):
    return np.asarray(x, "int32")


def scattered(x, at, updates):
    np.put_along_axis(x := x.copy(), at, updates, 1)
    return x


POOL = {"pool_size": 3, "strides": 2, "padding": 1}
SAME = "abs ceil floor trunc sign exp log log2 log10 sqrt sin cos tan sinh cosh tanh negative copy"
CASES = {
    **{x: (getattr(relay, x), getattr(np, x), UNIT) for x in f"{SAME} isnan isfinite".split()},
    **{f"a{x}": (getattr(relay, f"a{x}"), getattr(np, f"arc{x}"), UNIT) for x in ["sin", "tanh"]},
    **{
        x: (getattr(relay, x), getattr(np, x), X, Y)
        for x in [
            "add",
            "subtract",
            "multiply",
            "divide",
            "maximum",
            "minimum",
            "less",
            "greater_equal",
            "not_equal",
        ]
    },
    **{
        x: (getattr(relay, x), getattr(np, x), I, J)
        for x in [
            "floor_divide",
            "bitwise_and",
            "bitwise_xor",
            "left_shift",
            "right_shift",
            "power",
        ]
    },
    "mod": (relay.mod, np.fmod, I, J),
    "floor_mod": (relay.floor_mod, np.mod, I, J),
    "integer divide": (relay.divide, lambda a, b: int32(a / b), I, J),
    "trunc_divide": (relay.trunc_divide, lambda a, b: np.trunc(a / b), X, Y),
    "round": (relay.round, lambda x: np.float32([1, -3, 2]), np.float32([0.5, -2.5, 2.4])),
    "clip": (lambda x: relay.clip(x, -0.5, 1), lambda x: x.clip(-0.5, 1), X),
    "integer clip": (lambda x: relay.clip(x, -2.0, 6.0), lambda x: x.clip(-2, 6), I),
    "cast": (lambda x: x.astype("int32"), int32, 5 * X),
    "cast_like": (relay.cast_like, lambda x, y: int32(x), 5 * X, I),
    "where": (relay.where, np.where, I, UNIT, UNIT[0]),
    "zeros": (lambda: relay.zeros((2, 3), "int32"), lambda: 0 * I),
    "full": (lambda: relay.full(relay.const(7), (2, 3), "float32"), lambda: 0 * UNIT + 7),
    "full_like": (lambda x: relay.full_like(x, relay.const(2.0)), lambda x: 0 * x + 2, X),
    "arange": (lambda: relay.arange(1, 8, 3), lambda: np.float32([1, 4, 7])),
    "shape_of": (relay.shape_of, lambda x: int32(x.shape), X),
    "ndarray_size": (relay.ndarray_size, lambda x: int32(x.size), X),
    "sum": (relay.sum, np.sum, X),
    "sum exclude": (lambda x: relay.sum(x, 1, exclude=True), lambda x: x.sum((0, 2)), X),
    "sum of nothing": (lambda x: relay.sum(x, [0, 1, 2], exclude=True), lambda x: x, X),
    "mean": (lambda x: relay.mean(x, (0, -1), True), lambda x: x.mean((0, 2), keepdims=True), X),
    "max": (lambda x: relay.max(x, axis=1), lambda x: x.max(1), X),
    "any": (lambda x: relay.any(x, axis=1), lambda x: x.any(1), X > 1),
    "argmax": (lambda x: relay.argmax(x, axis=1), lambda x: int32(x.argmax(1)), X),
    "argmin": (relay.argmin, lambda x: int32(x.argmin()), X),
    "last argmax": (
        lambda x: relay.argmax(x, 1, select_last_index=True),
        lambda x: int32([0, 1]),
        AT,
    ),
    "variance": (lambda x: relay.variance(x, 2, unbiased=True), lambda x: x.var(2, ddof=1), X),
    "mean_std": (lambda x: relay.mean_std(x, 2), lambda x: (x.mean(2), x.std(2)), X),
    "logsumexp": (lambda x: relay.logsumexp(x, 1), lambda x: np.log(np.exp(x).sum(1)), X),
    "cumsum": (lambda x: relay.cumsum(x, 1), lambda x: x.cumsum(1), X),
    "sort": (lambda x: relay.sort(x, 1, False), lambda x: -np.sort(-x, 1), X),
    "argsort": (relay.argsort, lambda x: int32(x.argsort()), X),
    "topk": (
        lambda x: relay.topk(x, 2),
        lambda x: (-np.sort(-x)[..., :2], int32((-x).argsort()[..., :2])),
        X,
    ),
    **{
        f"reshape {codes}": (
            lambda x, c=codes: relay.reshape(x, c),
            lambda x, s=shape: x.reshape(s),
            X,
        )
        for codes, shape in {
            (4, 0, 2): (4, 3, 2),
            (6, 1, -1): (6, 1, 4),
            (-2, 1): (2, 3, 4, 1),
            (0, -3): (2, 12),
            (-3, -2): (6, 4),
            (2, -4, -1, 3, -2): (2, 1, 3, 4),
            (-1, 0): (8, 3),
            -1: 24,
        }.items()
    },
    "reverse_reshape": (lambda x: relay.reverse_reshape(x, (-1, 0)), lambda x: x.reshape(6, 4), X),
    "computed reshape": (relay.reshape, np.reshape, X, J[::-1].copy()),
    "reshape_like": (relay.reshape_like, lambda x, y: x.reshape(y.shape), X, normal(6, 4)),
    "expand_dims": (lambda x: relay.expand_dims(x, -1, 2), lambda x: x[..., None, None], X),
    "squeeze": (relay.squeeze, np.squeeze, Y),
    "transpose": (lambda x: relay.transpose(x, (2, 0, 1)), lambda x: x.transpose(2, 0, 1), X),
    "to NHWC": (
        lambda x: relay.layout_transform(x, "NCHW", "NHWC"),
        lambda x: np.moveaxis(x, 1, 3),
        IMAGE,
    ),
    "to NCHW2c": (
        lambda x: relay.layout_transform(x, "NCHW", "NCHW2c"),
        lambda x: np.moveaxis(x.reshape(2, 2, 2, 6, 6), 2, 4),
        IMAGE,
    ),
    "broadcast_to_like": (relay.broadcast_to_like, lambda y, x: y + 0 * x, Y, X),
    "collapse_sum_like": (relay.collapse_sum_like, lambda x, y: x.sum((0, 2))[:, None], X, Y),
    "concatenate": (lambda *x: relay.concatenate(x, 1), lambda *x: np.concatenate(x, 1), X, -X),
    "stack": (lambda *x: relay.stack(x, axis=1), lambda *x: np.stack(x, 1), X, -X),
    "split": (lambda x: relay.split(x, 2, 2), lambda x: tuple(np.split(x, 2, 2)), X),
    "split at": (lambda x: relay.split(x, [1], 1)[1], lambda x: x[:, 1:], X),
    "split in one": (lambda x: relay.split(x, 1)[0], lambda x: x, X),
    "repeat": (lambda x: relay.repeat(x, 2, 1), lambda x: x.repeat(2, 1), X),
    "tile": (lambda x: relay.tile(x, (2, 1)), lambda x: np.tile(x, (2, 1)), X),
    "reverse": (lambda x: relay.reverse(x, 1), lambda x: x[:, ::-1], X),
    "einsum": (
        lambda *x: relay.einsum(x, "abc,bd->acd"),
        lambda *x: np.einsum("abc,bd->acd", *x),
        X,
        Y,
    ),
    "slice": (lambda x: relay.strided_slice(x, [1, 0], [2, 9], [1, 2]), lambda x: x[1:, ::2], X),
    "slice back": (
        lambda x: relay.strided_slice(x, [-1], [-9], [-2], [2]),
        lambda x: x[..., ::-2],
        X,
    ),
    "slice open": (lambda x: relay.strided_slice(x, [None], [None], [-1]), lambda x: x[::-1], X),
    "slice size": (
        lambda x: relay.strided_slice(x, [0, 1, -2], [-1, 1, 2], slice_mode="size"),
        lambda x: x[:, 1:2, -2:],
        X,
    ),
    "computed slice": (
        lambda x, end: relay.strided_slice(x, [1, 1, 1], end),
        lambda x, end: x[1:, 1:, 1:],
        X,
        J,
    ),
    "slice_like": (relay.slice_like, lambda x, y: x[:1, :2], X, normal(1, 2)),
    "take": (lambda x, i: relay.take(x, i, 2), lambda x, i: x.take(i, 2, mode="clip"), X, I),
    "take wrap": (
        lambda x, i: relay.take(x, i, mode="wrap"),
        lambda x, i: x.take(i, mode="wrap"),
        X,
        I,
    ),
    "gather": (
        lambda x, i: relay.gather(x, 1, i),
        lambda x, i: np.take_along_axis(x, i, 1),
        UNIT,
        AT,
    ),
    "gather_nd": (relay.gather_nd, lambda x, i: x[i[0], i[1]], X, AT[::-1].copy()),
    "adv_index": (lambda x, i: relay.adv_index([x, i]), lambda x, i: x[i], Y, AT),
    "scatter": (lambda *x: relay.scatter(*x, 1), scattered, UNIT, AT[:, :1].copy(), normal(2, 1)),
    "one_hot": (
        lambda i: relay.one_hot(i, relay.const(1.0), relay.const(0.0), 3, -1, "float32"),
        lambda i: np.eye(3, dtype="float32")[i],
        AT,
    ),
    "trilu": (lambda x: relay.trilu(x, 1), lambda x: np.triu(x, 1), X),
    "argwhere": (relay.argwhere, lambda x: int32(np.argwhere(x)), X > 0),
    "conv1d": (
        lambda x, w: nn.conv1d(x, w, 2, 1),
        lambda x, w: conv(x, w, 2, 1),
        X,
        normal(5, 3, 2),
    ),
    "conv2d": (
        lambda x, w: nn.conv2d(x, w, (2, 2), (1, 1), (2, 2), groups=2),
        lambda x, w: conv(x, w, 2, 1, 2, 2),
        IMAGE,
        normal(6, 2, 3, 2),
    ),
    "depthwise multiplier": (
        lambda x, w: nn.conv2d(x, w, groups=4, channels=8, kernel_size=3),
        lambda x, w: conv(x, w.reshape(8, 1, 3, 3), groups=4),
        IMAGE,
        normal(4, 2, 3, 3),
    ),
    "conv2d NHWC": (
        lambda x, w: nn.conv2d(x, w, data_layout="NHWC", kernel_layout="HWIO"),
        lambda x, w: np.moveaxis(conv(np.moveaxis(x, 3, 1), w.transpose(3, 2, 0, 1)), 1, 3),
        IMAGE,
        normal(2, 3, 6, 5),
    ),
    "conv3d": (nn.conv3d, conv, IMAGE[None], normal(3, 2, 2, 2, 2)),
    "conv2d_transpose": (
        lambda x, w: nn.conv2d_transpose(x, w, 2),
        spread,
        IMAGE,
        normal(4, 3, 2, 2),
    ),
    "max_pool2d": (lambda x: nn.max_pool2d(x, **POOL), lambda x: windows(x, -9).max((4, 5)), IMAGE),
    "avg_pool2d": (
        lambda x: nn.avg_pool2d(x, **POOL),
        lambda x: np.nanmean(windows(x, np.nan), (4, 5)),
        IMAGE,
    ),
    "global_avg_pool2d": (nn.global_avg_pool2d, lambda x: x.mean((2, 3), keepdims=True), IMAGE),
    "global_max_pool2d": (
        lambda x: nn.global_max_pool2d(x, "NHWC"),
        lambda x: x.max((1, 2), keepdims=True),
        IMAGE,
    ),
    "adaptive_max_pool2d": (
        lambda x: nn.adaptive_max_pool2d(x, 2),
        lambda x: x.reshape(2, 4, 2, 3, 2, 3).max((3, 5)),
        IMAGE,
    ),
    "adaptive_avg_pool1d": (
        lambda x: nn.adaptive_avg_pool1d(x, 1),
        lambda x: x.mean(2)[..., None],
        X,
    ),
    "dense": (nn.dense, lambda x, w: x @ w.T, X, normal(5, 4)),
    "matmul": (lambda *x: nn.matmul(*x, transpose_a=True), lambda a, b: a.T @ b, UNIT, -UNIT),
    "batch_matmul": (nn.batch_matmul, lambda a, b: a @ b.swapaxes(1, 2), X, normal(1, 5, 4)),
    "bias_add": (nn.bias_add, lambda x, b: x + each(b), IMAGE, C[0]),
    "leaky_relu": (lambda x: nn.leaky_relu(x, 0.5), lambda x: np.maximum(x, x / 2), X),
    "prelu": (nn.prelu, lambda x, a: np.where(x < 0, x * each(a), x), IMAGE, C[0]),
    "softmax": (nn.softmax, softmax, X),
    "log_softmax": (nn.log_softmax, lambda x: np.log(softmax(x)), X),
    "dropout": (nn.dropout, lambda x: x, X),
    "batch_norm": (
        lambda *x: nn.batch_norm(*x, scale=False)[0],
        lambda x, _, b, m, v: (x - each(m)) / each(np.sqrt(v + 1e-5)) + each(b),
        *(IMAGE, *C, C[0] ** 2),
    ),
    "layer_norm": (nn.layer_norm, lambda x, g, b: normalized(x, 2) * g + b, X, *C[:2]),
    "instance_norm": (
        nn.instance_norm,
        lambda x, g, b: normalized(x, (2, 3)) * each(g) + each(b),
        IMAGE,
        *C[:2],
    ),
    "group_norm": (
        lambda *x: nn.group_norm(*x, 2),
        lambda x, g, b: normalized(x.reshape(2, 2, -1), 2).reshape(x.shape) * each(g) + each(b),
        *(IMAGE, *C[:2]),
    ),
    "lrn": (lambda x: nn.lrn(x, 3, alpha=0.5), lrn, IMAGE),
    "l2_normalize": (
        lambda x: nn.l2_normalize(x, 1e-9, [1]),
        lambda x: x / np.linalg.norm(x, axis=1)[:, None],
        X,
    ),
    "cross_entropy": (nn.cross_entropy, lambda p, t: -(np.log(p) * t).sum() / 2, UNIT, 1 - UNIT),
    "batch_flatten": (nn.batch_flatten, lambda x: x.reshape(2, -1), X),
    "pad": (
        lambda x: nn.pad(x, [(1, 0), (0, 2)], 3),
        lambda x: np.pad(x, [(1, 0), (0, 2)], constant_values=3),
        UNIT,
    ),
    "pad edge": (
        lambda x: nn.pad(x, [(1, 1)] * 2, pad_mode="edge"),
        lambda x: np.pad(x, 1, "edge"),
        I,
    ),
    "mirror_pad": (
        lambda x: nn.mirror_pad(x, [(1, 1)] * 2),
        lambda x: np.pad(x, 1, "symmetric"),
        I,
    ),
    "upsampling": (lambda x: nn.upsampling(x, 2, 3), lambda x: x.repeat(2, 2).repeat(3, 3), IMAGE),
    "depth_to_space": (
        lambda x: nn.depth_to_space(x, 2),
        lambda x: x.reshape(2, 2, 2, 6, 6).transpose(0, 3, 1, 4, 2).reshape(2, 1, 12, 12),
        IMAGE,
    ),
    "resize2d": (
        lambda x: relay.image.resize2d(x, (3, 3)),
        lambda x: x.reshape(2, 4, 3, 2, 3, 2).mean((3, 5)),
        IMAGE,
    ),
    "resize2d nearest": (
        lambda x: relay.image.resize2d(x, (18, 6), None, "NCHW", "nearest_neighbor", "asymmetric"),
        lambda x: x.repeat(3, 2),
        IMAGE,
    ),
}


def module_of(make, arrays):
    params = [relay.var(f"x{at}", shape=x.shape, dtype=x.dtype.name) for at, x in enumerate(arrays)]
    return relay.transform.InferType()(tm.IRModule.from_expr(relay.Function(params, make(*params))))


def assert_same(found, wanted):
    for a, b in zip(*((x if isinstance(x, tuple) else (x,)) for x in (found, wanted)), strict=True):
        np.testing.assert_allclose(a, np.asarray(b), rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_an_operator_agrees_with_numpy_before_and_after_a_round_trip(name):
    make, reference, *arrays = CASES[name]
    graph = relay.to_relax(module_of(make, arrays))
    assert_same(evaluate(graph, *arrays), reference(*arrays))
    assert_same(evaluate(relay.to_relax(relay.from_relax(graph)), *arrays), reference(*arrays))


def test_operators_that_only_topi_has_compile():
    names = ["lrn", "upsampling", "adaptive_max_pool2d", "to NCHW2c"]
    mod = module_of(lambda x: relay.Tuple([CASES[name][0](x) for name in names]), [IMAGE])
    vm = tm.relax.VirtualMachine(tm.compile(relay.to_relax(mod), "llvm"), tm.cpu())
    for name, found in zip(names, vm["main"](tm.nd.array(IMAGE)), strict=True):
        assert_same(found.numpy(), CASES[name][1](IMAGE))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda x, w: nn.conv2d(x, w, groups=2, channels=6, kernel_size=(3, 1)), (6, 2, 3, 1)),
        (
            lambda x, w: nn.conv2d(
                x, w, channels=5, kernel_size=3, data_layout="NHWC", kernel_layout="HWIO"
            ),
            (3, 3, 6, 5),
        ),
        (lambda x, w: nn.conv2d_transpose(x, w, groups=2, channels=6, kernel_size=2), (4, 3, 2, 2)),
        (lambda x, w: nn.dense(x, w, units=7), (7, 6)),
        (lambda x, w: nn.matmul(x, w, units=7), (6, 7)),
        (lambda x, w: nn.bias_add(x, w, axis=-1), (6,)),
        (lambda x, w: nn.instance_norm(x, w, w), (4,)),
    ],
)
def test_the_shape_of_a_weight_follows_from_the_attributes(make, shape):
    body = make(relay.var("x", shape=IMAGE.shape), relay.var("w"))
    func = relay.transform.InferType()(tm.IRModule.from_expr(body))["main"]
    assert func.params[1].checked_type.concrete_shape == shape


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda x: x + x.astype("int32"),
            r"add\(Tensor\[\(2, 4, 6, 6\), float32\], Tensor.*int32\]\)",
        ),
        (
            lambda x: nn.conv2d(x, x, channels=3),
            r"nn.conv2d.*argument 1 must have the shape \(3, 4, \?, \?\)",
        ),
        (lambda x: nn.conv2d(x, relay.var("w")), r"nn.conv2d\(.*, \?\).*%w cannot be inferred"),
        (lambda x: nn.dense(x, x), "nn.dense.*2 axes"),
        (lambda x: nn.bias_add(x, relay.const([1.0])), r"nn.bias_add.*\(4\)"),
        (lambda x: relay.reshape(x, (5, 5)), "reshape"),
        (lambda x: relay.reshape(x, (-1, -1)), "only one extent"),
        (lambda x: relay.reshape(x, (-2, 0)), "more axes"),
        (lambda x: relay.split(x, 3, 1), "4 elements do not make 3 equal parts"),
        (lambda x: relay.sum(x, 4), "sum.*axis"),
        (lambda x: nn.relu(relay.Tuple([x])), "nn.relu.*must be a tensor"),
        (lambda x: relay.sum(relay.Tuple([x])), "sum.*must be a tensor"),
        (lambda x: nn.relu(x, 3), r"nn.relu\(data\)"),
        (lambda x: x + 1, "(?s)not a int.*relay.const"),
        (lambda x: relay.Call(relay.op.get("add"), [x]), "takes 2 arguments"),
        (lambda x: nn.max_pool2d(x, (2, 2, 2)), "pool_size"),
    ],
)
def test_a_bad_call_is_refused_at_the_line_that_made_it(make, message):
    with pytest.raises(tm.TVMError, match=message) as caught:
        relay.transform.InferType()(tm.IRModule.from_expr(make(relay.var("x", shape=IMAGE.shape))))
    assert (caught.value.at.source_name, caught.value.at.line) == (
        __file__,
        inspect.getsourcelines(make)[1],
    )


def test_attributes_read_as_in_relay():
    call = nn.conv2d(relay.var("x"), relay.var("w"), padding=(1, 2), channels=np.int64(8))
    assert call.op == relay.op.get("nn.conv2d") and call.op.name == "nn.conv2d"
    assert call.attrs.padding == [1, 2, 1, 2] and call.attrs.strides[0].value == 1
    assert call.attrs["channels"] == 8 and call.attrs.kernel_size is None
    assert tm.ir.structural_equal(nn.conv2d(*call.args, **call.attrs), call)
    with pytest.raises(AttributeError, match="did you mean 'strides'"):
        call.attrs.stride  # noqa: B018


def test_a_new_operator_is_typed_by_its_relation_and_runs_by_its_compute():
    relay.op.register("test.row_norms")
    op = relay.op.get("test.row_norms")
    op.set_num_inputs(1)
    op.add_type_rel("Rows", lambda types, attrs: relay.TensorType(types[0].shape[:1], "float32"))
    mod = module_of(lambda x: relay.Call(op, [x], tm.ir.make_node("DictAttrs", p=3)), [UNIT])
    assert mod["main"].ret_type == relay.TensorType((2,))
    with pytest.raises(tm.TVMError, match="register_compute"):
        relay.to_relax(mod)

    @relay.op.register_compute("test.row_norms")
    def compute(attrs, inputs, out_type):
        k = te.reduce_axis((0, inputs[0].shape[1]))
        return [te.compute(out_type.shape, lambda i: te.sum(te.power(inputs[0][i, k], attrs.p), k))]

    assert_same(evaluate(relay.to_relax(mod), UNIT), (UNIT**3).sum(1))

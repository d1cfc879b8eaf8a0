"""Operators that make, rearrange and index tensors, against NumPy."""

import numpy as np
from support.relax_ops import Case, checking, failing, integers, normal, refusing

from tensormill import relax, tir
from tensormill.relax import op

f16, f32, i32, i64, u8 = np.float16, np.float32, np.int32, np.int64, np.uint8
X, M, V, SCALAR, EMPTY = normal(3, 4, 5), normal(4, 6), normal(7), normal(), normal(0, 3)
INTS, MAX = integers(-9, 9, 4, 6, dtype="int32"), 2**63 - 1


def size(x, axis=0):
    return x.struct_info.shape[axis]


test_creation = checking([
    Case("full", lambda x, v: op.full((size(x), 2), v), [V, SCALAR], np.full((7, 2), SCALAR),
        ["n"]),
    Case("full, cast", lambda x: op.full(op.shape_of(x), relax.const(2.5), "int32"), [M],
        np.full(M.shape, 2, i32), ["n m"]),
    Case("full of a size", lambda x: op.full((2,), size(x)), [V], i64([7, 7]), ["n"]),
    Case("full of a number",
        lambda: [op.full((2,), 2.5, "int32"), op.full([], True), op.full((1,), -np.inf)], [],
        [i32([2, 2]), np.True_, f32([-np.inf])]),
    Case("zeros, ones", lambda: [op.zeros((2, 0), "int8"), op.ones(relax.ShapeExpr([3]), "bool"),
        op.ones((), "float16")], [],
        [np.zeros((2, 0), "int8"), np.ones(3, bool), f16(1)]),
    Case("like", lambda x: [op.zeros_like(x), op.ones_like(x, "int32"),
        op.full_like(x, relax.const(3)), op.ones_like(x, "void")],
        [M], [M * 0, INTS * 0 + 1, M * 0 + 3, M * 0 + 1], ["n"]),
    Case("eye", lambda x: [op.eye(3), op.eye(size(x), 2, -1, "int32"), op.eye_like(x, 2)], [M],
        [f32(np.eye(3)), i32(np.eye(4, 2, -1)), f32(np.eye(4, 6, 2))], ["n m"]),
    Case("arange", lambda: [op.arange(5), op.arange(9, 0, -4, "int32"), op.arange(0, 1, 0.3),
        op.arange(3, 1), op.arange(1, 4, dtype="float32")], [],
        [np.arange(5), i32([9, 5, 1]), f32([0, 0.3, 0.6, 0.9]), i64([]), f32([1, 2, 3])]),
    Case("open arange", lambda x: [op.arange(size(x)), op.arange(2, size(x), 2),
        op.arange(size(x), 9), op.arange(9, size(x)), op.arange(0, size(x), 2.5)],
        [V], [np.arange(7), i64([2, 4, 6]), i64([7, 8]), i64([]), f32([0, 2.5, 5])], ["n"]),
    Case("window", lambda: [op.hamming_window(6, each, 0.54, 0.46, "float32") for each in (False,
        True)], [],
        [f32(np.hamming(6)), f32(np.hamming(7)[:-1])]),
    Case("triangles", lambda x: [op.tril(x), op.triu(x, 1), op.tril(x, -9),
        op.triu(x, size(x, 2) - size(x, 1))], [X],
        [np.tril(X), np.triu(X, 1), X * 0, np.triu(X, 1)], ["b n m"]),
    Case("mask", lambda x: op.triu(x, -1), [M > 0], np.triu(M > 0, -1)),
    Case("sizes", lambda x: [op.shape_to_tensor(op.shape_of(x)), op.size(x)], [X],
        [i64(X.shape), i64(60)], ["n _ m"]),
    Case("sizes of a scalar", lambda x: [op.shape_to_tensor(op.shape_of(x)), op.size(x)], [SCALAR],
        [i64([]), i64(1)]),
    Case("placed", lambda x: op.to_vdevice(-x, "llvm"), [V], -V),
])  # fmt: skip

test_shapes = checking([
    Case("reshape", lambda x: [op.reshape(x, (0, -1)), op.reshape(x, (-1, 2, 0)),
        op.reshape(x, (size(x) * 2, 10)), op.reshape(x, -1)], [X],
        [X.reshape(3, 20), X.reshape(6, 2, 5), X.reshape(6, 10), X.ravel()], ["n"]),
    Case("by open sizes", lambda x: op.reshape(x, (size(x, 2), -1)), [X], X.reshape(5, -1),
        ["a b c"]),
    Case("like another", lambda x, y: op.reshape(x, op.shape_of(y)), [M, M.T.copy()],
        M.reshape(6, 4), ["a b", "c d"]),
    Case("scalar", lambda x: [op.reshape(x, (1, 1)), op.flatten(x), op.reshape(op.flatten(x), ()),
        op.permute_dims(x), op.squeeze(x)], [SCALAR],
        [SCALAR[None, None], SCALAR[None], SCALAR, SCALAR, SCALAR]),
    Case("empty", lambda x: [op.reshape(x, (3, 0)), op.flatten(x), op.reshape(x, (-1, 3)),
        op.permute_dims(x)], [EMPTY],
        [EMPTY.T, f32([]), EMPTY, EMPTY.T]),
    Case("empty when it runs", lambda x: [op.reshape(x, (0, -1)), op.flatten(x) + op.flatten(x)],
        [EMPTY], [EMPTY, f32([])], ["n"]),
    Case("expand_dims", lambda x: [op.expand_dims(x, -1), op.expand_dims(x, [3, 0, -3]),
        op.expand_dims(x, [])], [M],
        [M[..., None], np.expand_dims(M, (3, 0, -3)), M], ["n m"]),
    Case("squeeze", lambda x: [op.squeeze(x), op.squeeze(x, -1), op.squeeze(x, [0, 2]),
        op.squeeze(x, [])], [V[None, :, None]],
        [V, V[None], V, V[None, :, None]], ["_ n"]),
    Case("squeeze an open axis", lambda x: op.squeeze(x, 0), [V[None]], V, ["n"]),
    Case("permute_dims", lambda x: [op.permute_dims(x), op.permute_dims(x, [1, -1, 0])], [X > 0],
        lambda x: [x.T, x.transpose(1, 2, 0)], ["a b c"]),
    Case("broadcast_to", lambda x: op.broadcast_to(x, (2, size(x), 3)), [V[:, None]],
        np.broadcast_to(V[:, None], (2, 7, 3)), ["n"]),
    Case("from an open 1", lambda x: op.broadcast_to(x, (4,)), [V[:1]], V[:1].repeat(4), ["n"]),
    Case("collapse", lambda x,
        y: [op.collapse_sum_to(x, (4, 1)), op.collapse_sum_like(x, y), op.collapse_sum_to(x, ())],
        [X, normal(3, 1, 5)],
        [X.sum((0, 2))[:, None], X.sum(1, keepdims=True), X.sum()], ["n", "n"]),
    Case("tiles", lambda x: op.layout_transform(x, lambda i, j: (j // 2, i, j % 2)), [M],
        M.reshape(4, 3, 2).transpose(1, 0, 2), ["n"]),
    Case("padded tiles", lambda x: op.layout_transform(x, lambda i: (i // 4, i % 4), pad_value=2),
        [V], f32([*V, 2]).reshape(2, 4), ["n"]),
    Case("separators", lambda x: op.layout_transform(x, lambda i,
        j: (j, tir.IndexMap.AXIS_SEPARATOR, i)), [INTS], INTS.T),
])  # fmt: skip

test_joins = checking([
    Case("concat", lambda *xs: op.concat(xs, -1), [M, normal(4, 0), normal(4, 2)],
        lambda *xs: np.concatenate(xs, -1), ["n a", "n b", "m c"]),
    Case("of one", lambda x: [op.concat([x]), op.concat([x, x], None)], [V], [V, np.tile(V, 2)]),
    Case("of many", lambda x: op.concat([x] * 40), [V > 0], np.tile(V > 0, 40)),
    Case("of parts", lambda x: op.concat(op.split(x, 2, 1)), [M],
        np.concatenate(np.split(M, 2, 1))),
    Case("stack", lambda x: [op.stack([x, -x]), op.stack((x, x, x), -1)], [M],
        [np.stack([M, -M]), np.stack([M] * 3, -1)], ["n"]),
    Case("of scalars", lambda x: op.stack([x, x]), [SCALAR], np.stack([SCALAR] * 2)),
    Case("sections", lambda x: [op.split(x, 3), op.split(x, 1)], [V], [np.split(V, [3, 6]), V],
        ["n"]),
    Case("more sections than elements", lambda x: op.split(x, 4), [V[:5]],
        np.split(V[:5], [2, 4, 5])),
    Case("the same when it runs", lambda x: op.split(x, 4), [V[:5]], np.split(V[:5], [2, 4, 5]),
        ["n"]),
    Case("indices", lambda x: op.split(x, [0, 2, 2, 9], -1), [M], np.split(M, [0, 2, 2, 9], -1),
        ["n m"]),
    Case("open index", lambda x, y: op.split(x, [size(y)]), [V, M], np.split(V, [4]), ["n", "m"]),
    Case("flip", lambda x: [op.flip(x, 0), op.flip(x, -1)], [X], [X[::-1], X[..., ::-1]], ["n"]),
    Case("attributes of other types", lambda x: [op.flip(x, tir.IntImm("int64", 1)),
        op.reshape(x, i64([6, 4])).astype(f16), op.tril(x, relax.const(1))], [M],
        [M[:, ::-1], f16(M).reshape(6, 4), np.tril(M, 1)]),
    Case("flip nothing", lambda x: op.flip(x, 0), [EMPTY], EMPTY),
    Case("repeat", lambda x: [op.repeat(x, 2), op.repeat(x, 3, -2), op.repeat(x, 0, 1)], [M],
        [M.repeat(2), M.repeat(3, 0), M[:, :0]], ["n m"]),
    Case("tile", lambda x: [op.tile(x, each) for each in (2, (2, 1, 3), [0, 1])], [INTS],
        [np.tile(INTS, each) for each in (2, (2, 1, 3), [0, 1])], ["n"]),
    Case("tile nothing", lambda x: op.tile(x, (2, 2)), [EMPTY], normal(0, 6)),
    Case("meshgrid", lambda *xs: [op.meshgrid(xs), op.meshgrid(xs, "xy")], [V, M[0], SCALAR],
        lambda *xs: [np.meshgrid(*xs, indexing="ij"), np.meshgrid(*xs)], ["n", "m"]),
])  # fmt: skip

BOUNDS = [
    (1, 5, 1),
    (-3, MAX, 1),
    (-99, 99, 3),
    (5, 1, 1),
    (5, -99, -2),
    (MAX, -MAX - 1, -1),
    (1, 5, -1),
    (0, -1, MAX),
]
PLACES, PAIRS = i64([[0, -1, 2], [3, 3, -4]]), i32([[0, 1], [-1, 3], [2, -4]])
WILD = i64([-MAX, -8, -1, 3, 7, MAX])


def slices(x):
    return [op.strided_slice(x, [-1], [a], [b], [step]) for a, b, step in BOUNDS]


def dynamic(name, x, *bounds):
    expected = x[tuple(slice(*each) for each in bounds)]
    vectors = [i64([each[at] for each in bounds]) for at in range(3)]
    return Case(
        name, op.dynamic_strided_slice, [x, *vectors], expected, ["n"], is_data_dependent=True
    )


test_indexing = checking([
    Case("slices", slices, [V], [V[slice(*each)] for each in BOUNDS]),
    Case("open slices", slices, [V], [V[slice(*each)] for each in BOUNDS], ["n"]),
    Case("slices of nothing", slices, [V[:0]], [V[:0]] * len(BOUNDS), ["n"]),
    Case("sum of a short slice", lambda x: op.sum(op.strided_slice(x, [1], [-2], [2]), 1),
        [M[:, :3].copy()], M[:, 1], ["n m"]),
    Case("two axes", lambda x: op.strided_slice(x, axes=[2, 0], begin=[1, 0], end=[4, 2]), [X],
        X[:2, :, 1:4]),
    Case("open bounds", lambda x, y: op.strided_slice(x, [0], [size(y) - 6], [size(x)]), [V, M],
        V[-2:], ["n", "m"]),
    Case("last row", lambda x: op.strided_slice(x, [0], [size(x) - 1], [size(x)],
        assume_inbound=True), [M], M[-1:], ["n"]),
    Case("inbound", lambda x: [op.strided_slice(x, [0], [a], [b], [c], True) for a, b,
        c in [(-3, -1, 1), (5, 0, -2)]], [V], [V[-3:-1], V[5:0:-2]], ["n"]),
    Case("take", lambda x, i: [op.take(x, i, 1), op.take(x, i, -1), op.take(x, i)], [X, PLACES],
        [X.take(PLACES, 1), X.take(PLACES, -1), X.take(PLACES)], ["a b c", "n"]),
    Case("take one", lambda x: [op.take(x, 1, 0), op.take(x, relax.PrimValue(size(x) - 1), 0),
        op.take(x, relax.const(2), 1)], [M], [M[1], M[-1], M[:, 2]], ["n"]),
    Case("take none", lambda x, i: op.take(x, i, 0), [EMPTY, i32([])], EMPTY),
    Case("bytes as indices", lambda x, i: op.take(x, i, 0), [normal(300), u8([255, 0])],
        normal(300)[[255, 0]]),
    Case("modes", lambda x, i: [op.take(x, i, 0, mode) for mode in ("clip", "wrap", "nan")],
        [V, WILD],
        [V[WILD.clip(0, 6)], V[WILD % 7], np.where(WILD == 3, V[3], np.nan)], ["n"]),
    Case("gather_elements", lambda x, i: op.gather_elements(x, i, -1), [M, PLACES],
        np.take_along_axis(M[:2], PLACES, 1), ["n m", "a b"]),
    Case("gather_nd", op.gather_nd, [X, PAIRS], X[tuple(PAIRS.T)], ["a b c", "n"]),
    Case("batched", lambda x, i: op.gather_nd(x, i, 1), [X, PAIRS], X[(range(3), *PAIRS.T)],
        ["n", "n"]),
    Case("index_tensor", lambda x, *at: op.index_tensor(x, at),
        [X, i64([[0], [-1]]), i32([1, 3, 0])], X[[[0], [-1]], [1, 3, 0]], ["a b", "n", "m"]),
    Case("one_hot", lambda i: [op.one_hot(i, relax.PrimValue(1.0), relax.PrimValue(0.0), 3),
        op.one_hot(i, 5, -1, 3, 0)], [i32([2, 0, 7, -1])],
        lambda i: [f32(i[:, None] == range(3)), np.where(i == np.c_[:3], 5, -1)], ["n"]),
])  # fmt: skip

test_dynamic_slices = checking([
    dynamic("forward", M, (1, 99, 2), (-4, -1, 1)),
    dynamic("backward", M, (MAX, -MAX - 1, -1), (4, 0, -3)),
    dynamic("empty", M, (3, 1, 1), (0, 6, MAX)),
    dynamic("longest step", V, (5, -99, -MAX - 1)),
])  # fmt: skip

test_failures = failing([
    (lambda x, i: op.take(x, i, 0), [V, i64([7])], "index 7 is out of range for an axis of size 7"),
    (lambda x, i: op.take(x, i, 0), [EMPTY, i64([0])], "index 0 is out of range"),
    (lambda x, i: op.take(x, i, 0), [V, np.uint64([2**64 - 1])], "is out of range"),
    (lambda x, i: op.take(x, i, 0, "wrap"), [EMPTY, i64([0])], "from an axis of size 0"),
    (lambda x: op.take(x, 9, 0), [M], "index 9 is out of range"),
    (op.collapse_sum_like, [M, M[:1]], "collapse an axis of size 4 to 1"),
    (op.gather_elements, [V, i32([-8])], "index -8 is out of range"),
    (op.gather_nd, [M, i64([[0, 6]])], "index 6 is out of range"),
    (lambda x, i: op.index_tensor(x, [i]), [M, WILD], "out of range"),
    (lambda x: op.strided_slice(x, [0], [0], [9], assume_inbound=True), [V], "does not lie inside"),
    (lambda x: op.reshape(x, (-1, 2)), [V], "7 elements are not 6"),
    (lambda x: op.squeeze(x, 0), [V], "has size 7"),
    (lambda x: op.broadcast_to(x, (4,)), [V], "size 7 to 4"),
    (lambda *xs: op.concat(xs, 1), [M, EMPTY], "are 4 and 0"),
    (lambda x: op.zeros((size(x) - 9,), "int8"), [V], "a dimension is -2"),
    (op.dynamic_strided_slice, [V, i64([0]), i64([3]), i64([0])], "must not be 0"),
])  # fmt: skip

test_refusals = refusing([
    (lambda x: op.reshape(x, (5, 5)), [M], r"cannot reshape \(4, 6\) to \(5, 5\)"),
    (lambda x: op.reshape(x, (-1, 5)), [M], "24 elements are not 20"),
    (lambda x: op.reshape(x, (-1, -1)), [M], "at most one"),
    (lambda x: op.reshape(x, (-2, -12)), [M], "-2"),
    (lambda x: op.reshape(x, (4.0, 6)), [M], "integer"),
    (lambda x: op.expand_dims(x, [1, -3]), [M], "one axis twice"),
    (lambda x: op.expand_dims(x, None), [M], "needs an axis"),
    (lambda x: op.einsum([x], 5), [M], "must be a string"),
    (lambda x: op.squeeze(x, 0), [M], "has size 4"),
    (lambda x: op.permute_dims(x, [0, 0]), [M], "not an order"),
    (lambda x: op.broadcast_to(x, (4, 3)), [M], "size 6 to 3"),
    (lambda x: op.collapse_sum_to(x, (3,)), [M], "collapse"),
    (lambda x: op.layout_transform(x, lambda i: (i,)), [M], "layout_transform of"),
    (lambda x: op.layout_transform(x, lambda i, j: (i + j,)), [M],
        r"layout_transform of float32 \(4, 6\)"),
    (lambda *xs: op.concat(xs), [M, EMPTY], r"concat of float32 \(4, 6\) and float32 \(0, 3\)"),
    (lambda *xs: op.concat(xs), [M, INTS], "one dtype"),
    (lambda: op.concat([]), [], "at least one"),
    (lambda *xs: op.stack(xs), [V, M[0]], r"stack of float32 \(7\) and float32 \(6\)"),
    (lambda x: op.split(x, 0), [V], "into 0 parts"),
    (lambda x: op.split(x, [4, 2]), [V], "from 4 to 2"),
    (lambda x: op.flip(x, 2), [M], "axis 2 is out of range"),
    (lambda x: op.repeat(x, -1), [M], "repeat -1 times"),
    (lambda x: op.strided_slice(x, [0, -2], [0, 0], [1, 1]), [M], "twice"),
    (lambda x: op.strided_slice(x, [0], [0], [1], [0]), [M], "must not be 0"),
    (lambda x: op.strided_slice(x, [0], [0, 0], [1]), [M], "one length"),
    (lambda x: op.strided_slice(x, [0], [0.5], [1]), [M], "must be an integer"),
    (lambda x: op.take(x, x, 0), [M], "must be integers"),
    (op.gather_nd, [M, PLACES], "count of axes"),
    (op.matmul, [M, X], r"matmul of float32 \(4, 6\) and float32 \(3, 4, 5\)"),
    (lambda x: op.full((2,), x), [V], "rank 0"),
    (lambda: op.arange(0, 4, 0), [], "step"),
    (lambda: op.zeros((2**40, 2**40), "int8"), [], "too large"),
    (op.tril, [V], "rank at least 2"),
    (lambda x: op.to_vdevice(x, "cude"), [V], "unknown device"),
])  # fmt: skip

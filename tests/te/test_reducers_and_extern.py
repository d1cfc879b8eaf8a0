import functools

import numpy as np
import pytest
from support.tensor_expressions import check, compiled, evaluated, interpreted

import tensormill
from tensormill import TVMError, te, tir
from tensormill.ir import walk

X = np.random.default_rng(0).permutation(20).reshape(4, 5).astype("float32") - 9
STARTS = np.array([0, 2, 2, 5], "int32")

argmax = te.comm_reducer(
    lambda x, y: [tir.Select(x[1] >= y[1], old, new) for old, new in zip(x, y)],
    lambda index, value: (tir.const(-1, index), te.min_value(value)),
)
largest_magnitude = te.comm_reducer(lambda x, y: te.max(te.abs(x), te.abs(y)), lambda dtype: 0)


def by_rows(formula):
    def define(x):
        k = te.reduce_axis((0, x.shape[1]), "k")
        return te.compute(x.shape[:1], lambda i: formula(x, i, k))

    return define


def before_the_diagonal(x):
    def element(i):
        k = te.reduce_axis((0, i))
        j = te.reduce_axis((k, i + 1))
        return te.sum(x[k, j], [k, j])

    return te.compute(x.shape[:1], element)


def segments(x, starts):
    def element(i):
        k = te.reduce_axis((starts[i], starts[i + 1]))
        return te.sum(x[k], k)

    return te.compute(starts.shape[0] - 1, element)


def running_maximum(ins, outs):
    ib = tir.ir_builder.create()
    x, out, (rows, columns) = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0]), ins[0].shape
    with ib.for_range(0, rows, kind="parallel") as i:
        best = ib.allocate("float32", (1,), scope="local")
        best[0] = -99
        with ib.for_range(0, columns) as j:
            value = ib.let("value", x[i * columns + j])
            with ib.if_scope(value > best[0]):
                best[0] = value
            out[i, j] = best[0]
    return ib.get()


def halvings(ins, outs):
    ib = tir.ir_builder.create()
    x, rest, count = map(ib.buffer_ptr, (*ins, *outs))
    with ib.for_range(0, ins[0].shape[0]) as i:
        rest[i], count[i] = x[i], 0
        with ib.if_scope(x[i] == 0):
            count[i] = -1
        with ib.else_scope(), ib.while_loop(rest[i] % 2 == 0):
            rest[i] //= 2
            count[i] += 1
    return ib.get()


def one_function_twice(x):
    a = te.placeholder((te.var("p"), te.var("q")))
    doubled = te.compute(a.shape, lambda i, j: a[i, j] * 2)
    func = te.create_prim_func([a, te.compute(a.shape[::-1], lambda i, j: doubled[j, i] + 1)])
    return te.extern_primfunc([te.extern_primfunc([x], func)], func, name="again")


CASES = {
    "where": (by_rows(lambda x, i, k: te.sum(x[i, k + 1], k, where=k + 1 < x.shape[1])), [X],
        X[:, 1:].sum(1)),
    "init": (by_rows(lambda x, i, k: tir.min(x[i, k], axis=k, init=x[0, i])), [X],
        np.minimum(X.min(1), X[0, :4])),
    "own_reducer": (by_rows(lambda x, i, k: largest_magnitude(x[i, k], k)), [X], abs(X).max(1)),
    "argmax": (by_rows(lambda x, i, k: argmax((k, x[i, k]), k)), [X],
        [X.argmax(1).astype("int32"), X.max(1)]),
    "argmax_where": (by_rows(lambda x, i, k: argmax((k, x[i, k]), k, k < 3)[::-1]), [X],
        [X[:, :3].max(1), X[:, :3].argmax(1).astype("int32")]),
    "half_of_a_tuple": (lambda x: by_rows(lambda x, i, k: argmax((k, x[i, k]), k))(x)[1], [X],
        X.max(1)),
    "no_axes": (by_rows(lambda x, i, k: te.sum(x[i, 0], [], where=i > 1, init=1)), [X],
        X[:, 0] * np.float32([0, 0, 1, 1]) + 1),
    "two_results": (lambda x: te.compute(x.shape, lambda i,
        j: (x[i][j] + 1, te.max(x[i][j], 0, 2))), [X],
        [X + 1, np.maximum(X, 2)]),
    "scalar_tensor": (lambda x, s: te.compute(x.shape, lambda *i: x[i] * s), [X, X[0, 0]],
        X * X[0, 0]),
    "dependent_ranges": (before_the_diagonal, [X],
        np.float32([np.triu(X)[:i, : i + 1].sum() for i in range(4)])),
    "loaded_ranges": (segments, [X[0], STARTS], np.float32([X[0, :2].sum(), 0, X[0, 2:].sum()])),
    "extern": (lambda x: te.extern(x.shape, [x + 1], running_maximum) * 2, [X],
        np.maximum.accumulate(X + 1, 1) * 2),
    "extern_of_two": (lambda x: te.extern([x.shape] * 2, [x], halvings), [np.int32([0, 12, 7])],
        [np.int32([0, 3, 7]), np.int32([-1, 2, 0])]),
    "extern_primfunc": (one_function_twice, [X], X * 4 + 3),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("open_dtype", [None, "int32"])
def test_every_way_to_run_a_definition_agrees_with_numpy(case, open_dtype):
    for run in (evaluated, interpreted, compiled):
        check(*CASES[case], run, open_dtype)


@pytest.mark.parametrize("case", ["argmax", "dependent_ranges", "extern"])
def test_another_index_dtype_keeps_the_values(case):
    check(*CASES[case], functools.partial(compiled, index_dtype_override="int64"), "int32")


A = te.placeholder((4, 5), name="A")
K = te.reduce_axis((0, 5), "k")


def test_the_index_dtype_reaches_every_loop_size_and_index():
    func = te.create_prim_func([A, te.compute(4, lambda i: te.sum(A[3 - i, K], K))], "int64")
    assert {part.dtype for part in walk(func, (tir.Var, tir.IntImm))} == {"int64", "handle", "bool"}


def test_a_scalar_argument_keeps_its_place():
    by = te.var("by", "float32")
    func = te.create_prim_func([A, by, A * by])
    result = np.empty_like(X)
    tensormill.build(func)["main"](X, 3.0, result)
    np.testing.assert_array_equal(result, X * 3)
    assert func.attrs["global_symbol"] == "main"


def test_extern_calls_a_registered_function():
    @tensormill.register_func("test.te.negate", override=True)
    def negate(x, out):
        out.copyfrom(-x.numpy())

    def define(x):
        return te.extern(
            x.shape, [x + 1], lambda ins, outs: tir.call_packed("test.te.negate", *ins, *outs)
        )

    check(lambda x: define(x) * 2, [X], -2 * (X + 1), compiled)


def test_an_operation_describes_itself():
    with te.tag_scope("rows"):
        place, value = te.compute(
            4, lambda *at: argmax((K, A(*at, K)), K), "T", attrs={"note": 1}, varargs_names=["row"]
        )
    op = value.op
    assert (op.tag, op.num_outputs, op.output(0), value.name) == ("rows", 2, place, "T.v1")
    assert [axis.var.name for axis in (*op.axis, *op.reduce_axis)] == ["row", "k"]
    assert op.input_tensors == [A] and isinstance(op.body[1].combiner, tir.CommReducer)
    assert "A[row, k]" in str(op.body[1])
    sch = tir.Schedule(te.create_prim_func([A, place]))
    assert sch.get(sch.get_block("T")).annotations["note"] == 1


def else_alone():
    tir.ir_builder.create().else_scope()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: te.compute(4, lambda i: A[i] + 1), "2 dimensions, but 1"),
        (lambda: te.compute(4, lambda i: (te.sum(A[i, K], K), A[i, 0])), "one reduction"),
        (lambda: te.compute(4, lambda i: argmax((K, A[i, K]), K)[0]), "all the results"),
        (lambda: te.sum(A[0, K], K, where=K), "must be a condition"),
        (lambda: te.sum(K, K, init=0.5), r"must be \(int32\), not \(float32\)"),
        (lambda: te.reduce_axis(5), "must be a pair"),
        (lambda: te.create_prim_func([A, te.compute(4, lambda i: A[i, K], "B")]), "'B' uses.*'k'"),
        (lambda: te.create_prim_func([A], "float32"), "int32 or int64"),
        (lambda: te.extern((4,), [A], lambda ins, outs: None), "must return a statement"),
        (lambda: te.extern((4,), [], running_maximum), "needs a dtype"),
        (
            lambda: te.extern((4,), [A], halvings, in_buffers=tir.decl_buffer((5,))),
            "shape and dtype",
        ),
        (else_alone, "right after an if_scope"),
        (lambda: tir.ir_builder.create().for_range(0, 4, kind="fast"), "not 'fast'"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(TVMError, match=message):
        mistake()

"""Each lowering pass, and then native code, keeps the interpreter's result."""

import ast

import numpy as np
import pytest
from support.loop_ir import assert_lowering_keeps_result, loop, run, stages, store

import tensormill
from tensormill import TVMError, te, tir
from tensormill.ir import walk
from tensormill.ir.transform import PassContext
from tensormill.schedule import Schedule
from tensormill.tir import ForKind, decl_buffer, op
from tensormill.tir.stmt import allocate, make_prim_func, root_block, sequence

PARALLEL, VECTORIZED, UNROLLED = ForKind.PARALLEL, ForKind.VECTORIZED, ForKind.UNROLLED


def whole_numbers(*shape, dtype="float32"):
    """Small enough that sums of products are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-9, 10, shape).astype(dtype)


def lowered(func, kind):
    mod = tensormill.driver.lower_for_backend(tensormill.IRModule.from_expr(func))
    return [found for name in mod for found in walk(mod[name], kind)]


def tiled_matmul(tail):
    m, k = te.size_var("m"), te.size_var("k")
    a, b = te.placeholder([m, k], name="a"), te.placeholder([k, 4], name="b")
    r = te.reduce_axis((0, k))
    acc = te.compute([m, 4], lambda i, j: te.sum(a[i, r] * b[r, j], r), "acc")
    out = te.compute([m, 4], lambda i, j: tir.max(acc[i, j], 0.0), "out")
    sch = Schedule(te.create_prim_func([a, b, out]))
    i, j, step = sch.get_loops(sch.get_block("acc"))
    tiles, rows = sch.split(i, [None, 3], tail=tail)
    sch.reorder(step, rows, j)
    sch.reverse_compute_at(sch.get_block("out"), tiles)
    sch.parallel(tiles)
    sch.unroll(rows)
    sch.vectorize(j)
    sch.decompose_reduction(sch.get_block("acc"), step)
    return sch.func


@pytest.mark.parametrize("tail", ["guard", "clamp"])
def test_a_register_tile_handles_every_row_count(tail):
    sizes = [(0, 2), (1, 2), (3, 0), (3, 1), (5, 3), (7, 2)]
    cases = [[whole_numbers(m, k), whole_numbers(k, 4), whole_numbers(m, 4)] for m, k in sizes]
    assert_lowering_keeps_result(tiled_matmul(tail), *cases)


def test_a_register_tile_is_compacted_and_clamped():
    func = tiled_matmul("clamp")
    assert [int(each.extents[0]) for each in lowered(func, tir.Allocate)] == [12]
    assert any(call.dtype == "float32x4" for call in lowered(func, tir.Call))
    assert lowered(func, tir.Min)


def test_every_stage_prints_as_python():
    func = tiled_matmul("clamp").with_attr("global_symbol", "main")
    for name, mod in stages(func):
        assert isinstance(ast.parse(mod.script()).body[0], ast.ClassDef), name


def test_a_reduction_with_no_steps_gives_its_identity():
    k = te.size_var("k")
    a, r = te.placeholder([3, k]), te.reduce_axis((0, k))
    built = tensormill.build(
        te.create_prim_func([a, te.compute([3], lambda i: te.max(a[i, r], r))])
    )
    _, result = run(built, [whole_numbers(3, 0), whole_numbers(3)])
    assert (result == -np.inf).all()


def test_a_clamped_tail_does_not_store_outside_a_buffer_that_it_indexes_twice():
    n = tir.SizeVar("n")
    a, b, square = decl_buffer([n]), decl_buffer([n]), decl_buffer([n, n])

    def diagonal(i):
        return tir.BlockRealize(
            (), i < n, tir.Block((), (), (), "fill", store(square, (i, i), a[i]))
        )

    def tile(o):
        return loop(4, lambda i: diagonal(o * 4 + i)).replace(annotations={"tail": "clamp"})

    nests = [loop(op.ceildiv(n, 4), tile), loop(n, lambda i: store(b, i, square[i, i]))]
    func = make_prim_func([a, b], root_block(sequence(nests), [square]))
    assert_lowering_keeps_result(func, [whole_numbers(5), np.zeros(5, "float32")])


VECTOR_BODIES = {
    "copy": lambda a, at, n, i: a[i],
    "reversed": lambda a, at, n, i: a[n - 1 - i],
    "gather": lambda a, at, n, i: a[at[i]],
    "floormod": lambda a, at, n, i: a[(i - 5) % n] + a[i // 2],
    "negative floordiv": lambda a, at, n, i: (i - 5) // 3 + (i - 5) % -3,
    "padding": lambda a, at, n, i: tir.if_then_else(tir.all(i >= 2, i < n - 1), a[i - 2], -1.0),
    "else side": lambda a, at, n, i: tir.if_then_else(i + 3 >= n, 7.0, a[i + 3]),
    "loaded guard": lambda a, at, n, i: tir.if_then_else(at[i] > 1, a[at[i] - 2], 0.5),
    "clamped": lambda a, at, n, i: a[tir.min(i + 2, n - 1)] + a[tir.max(i - 2, 0)],
    "uniform load": lambda a, at, n, i: a[0] * i,
}


@pytest.mark.parametrize("name", VECTOR_BODIES)
def test_vector_loops_mask_their_tails(name):
    n = tir.SizeVar("n")
    a, at, b = decl_buffer([n]), decl_buffer([n], "int64"), decl_buffer([n + 8])

    def element(i):
        return tir.IfThenElse(i < n, store(b, i, VECTOR_BODIES[name](a, at, n, i)))

    body = loop(n // 4 + 1, lambda o: loop(4, lambda i: element(o * 4 + i), VECTORIZED))
    func = make_prim_func([a, at, b], body)
    assert any(each.predicate is not None for each in lowered(func, tir.BufferStore))
    cases = [
        [whole_numbers(size), np.arange(size)[::-1].copy(), whole_numbers(size + 8)]
        for size in (0, 1, 4, 11)
    ]
    assert_lowering_keeps_result(func, *cases)


def test_a_vector_loop_may_start_anywhere_and_scatter():
    a, b = decl_buffer([8]), decl_buffer([16])
    body = loop(4, lambda i: tir.IfThenElse(i < 6, store(b, i * 2 + 1, a[i])), VECTORIZED, start=3)
    func = make_prim_func([a, b], body)
    assert_lowering_keeps_result(func, [whole_numbers(8), whole_numbers(16)])


def test_a_scratch_buffer_with_vector_indices_keeps_all_its_lanes():
    a, b, held = (decl_buffer([4]) for _ in range(3))
    lanes = tir.Ramp(op.const(0), op.const(1), 4)
    body = sequence([store(held, lanes, a[lanes]), store(b, lanes, held[lanes])])
    func = make_prim_func([a, b], root_block(body, [held]))
    assert_lowering_keeps_result(func, [whole_numbers(4), np.zeros(4, "float32")])


def test_lanes_do_not_share_an_accumulator():
    a, r = te.placeholder([6, 3], name="a"), te.reduce_axis((0, 3))
    total = te.compute([6], lambda i: te.sum(a[i, r], r), "total")
    out = te.compute([4], lambda i: total[i] + total[i + 2], "out")
    sch = Schedule(te.create_prim_func([a, out]))
    (lanes,) = sch.get_loops(sch.get_block("out"))
    sch.compute_at(sch.get_block("total"), lanes)
    _, window, step = sch.get_loops(sch.get_block("total"))
    sch.reorder(step, window)
    sch.vectorize(lanes)
    assert_lowering_keeps_result(sch.func, [whole_numbers(6, 3), whole_numbers(4)])


def test_scratch_carries_values_from_one_run_of_a_parallel_loop_to_the_next():
    a, b, running = decl_buffer([3, 5]), decl_buffer([3, 5]), decl_buffer([5])

    def step(t, i):
        total = tir.if_then_else(t > 0, running[i], 0.0) + a[t, i]
        return [store(running, i, total), store(b, (t, i), running[i])]

    body = loop(3, lambda t: loop(5, lambda i: step(t, i), PARALLEL))
    func = make_prim_func([a, b], root_block(body, [running]))
    assert_lowering_keeps_result(func, [whole_numbers(3, 5), np.zeros((3, 5), "float32")])


@pytest.mark.parametrize("inner", [ForKind.SERIAL, PARALLEL])
def test_each_worker_has_its_own_scratch_of_open_size(inner):
    m, n = tir.SizeVar("m"), tir.SizeVar("n")
    a, b, first, second = (decl_buffer(shape) for shape in ([m, n], [m, n], [n], [n + 1]))

    def reverse_row(i):
        steps = [
            loop(n, lambda j: store(first, j, a[i, j]), inner),
            loop(n, lambda j: store(second, j + 1, first[n - 1 - j]), inner),
            loop(n, lambda j: store(b, (i, j), second[j + 1] - first[j]), inner),
        ]
        return allocate(first, allocate(second, sequence(steps)))

    built = tensormill.build(make_prim_func([a, b], loop(m, reverse_row, PARALLEL)), threads=3)
    for shape in [(0, 4), (4, 0), (1, 1), (300, 1001), (5, 3), (64, 9000)]:
        given, result = run(built, [whole_numbers(*shape), np.zeros(shape, "float32")])
        np.testing.assert_array_equal(result, given[:, ::-1] - given)


def test_a_failure_in_a_nested_parallel_loop_is_reported_and_forgotten():
    at, b = decl_buffer([40, 8], "int32"), decl_buffer([40, 8], "int32")

    def element(i, j):
        return store(b, (i, j), op.checked(at[i, j], at[i, j] >= 0, "got {0} in {1}", at[i, j], i))

    body = loop(40, lambda i: loop(8, lambda j: element(i, j), PARALLEL), PARALLEL)
    built = tensormill.build(make_prim_func([at, b], body), threads=2)
    good = np.ones((40, 8), "int32")
    bad = good.copy()
    bad[33, 5] = -7
    with pytest.raises(TVMError, match="got -7 in 33"):
        built(bad, np.zeros_like(good))
    np.testing.assert_array_equal(run(built, [good, np.zeros_like(good)])[1], good)


def test_a_variable_may_be_bound_again_after_its_scope():
    a, x = decl_buffer([4]), tir.Var("x", "float32")
    first = loop(4, lambda i: tir.LetStmt(x, a[i], store(a, i, x + 1)))
    second = loop(4, lambda i: tir.LetStmt(x, a[i], store(a, i, x * x)), PARALLEL)
    assert_lowering_keeps_result(make_prim_func([a], sequence([first, second])), [whole_numbers(4)])


@pytest.mark.parametrize("kind", [ForKind.SERIAL, PARALLEL, VECTORIZED, UNROLLED])
@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8"])
def test_a_loop_counts_in_the_dtype_of_its_variable(kind, dtype):
    a, i = decl_buffer([8], dtype), tir.Var("i", dtype)
    body = tir.For(i, op.const(2), op.const(4), kind, store(a, i, i * i))
    assert_lowering_keeps_result(make_prim_func([a], body), [np.zeros(8, dtype)])


def test_an_unrolled_loop_reads_its_start_once():
    a = decl_buffer([8], "int32")
    body = loop(3, lambda i: store(a, i, 4), UNROLLED, start=a[0])
    assert_lowering_keeps_result(make_prim_func([a], body), [np.zeros(8, "int32")])


def test_unrolling_does_not_multiply_the_stack():
    a, big = decl_buffer([4]), decl_buffer([4096])
    body = loop(4, lambda i: allocate(big, store(big, i, a[i])), UNROLLED)
    assert not lowered(make_prim_func([a], body), tir.Allocate)


def test_scratch_of_negative_size_is_an_error():
    n = te.size_var("n")
    a = te.placeholder([n], name="a")
    inner = te.compute([n - 2, n - 2], lambda i, j: a[i] * a[j], "inner")
    out = te.compute([n], lambda i: tir.if_then_else(i < n - 2, inner[i, 0], 0.0))
    sch = Schedule(te.create_prim_func([a, out]))
    sch.fuse(*sch.get_loops(sch.get_block("inner")))
    assert_lowering_keeps_result(sch.func, [whole_numbers(4), whole_numbers(4)])
    with pytest.raises(TVMError, match="dimension 0 of 'inner' would have size -1"):
        tensormill.build(sch.func)(whole_numbers(1), whole_numbers(1))


@pytest.mark.parametrize(
    "name",
    ["LowerInitBlock", "ConvertBlocksToOpaque", "FlattenBuffer", "PlanScratch", "LowerIntrin"],
)
def test_disabling_a_pass_that_is_needed_is_an_error(name):
    n = te.size_var("n")
    a, r = te.placeholder([n, 2]), te.reduce_axis((0, 2))
    most = te.compute([n], lambda i: te.max(a[i, r], r))
    func = te.create_prim_func([a, te.compute([n], lambda i: most[n - 1 - i])])
    with PassContext(disabled_pass=[f"tir.{name}"]), pytest.raises(TVMError, match=r"first|emit"):
        tensormill.build(func)

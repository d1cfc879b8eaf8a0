"""The passes of `tir.transform`, each used alone, and the options that steer the lowering."""

import numpy as np
import pytest
from support.loop_ir import assert_computes, assert_same, interpreted, loop, run, script, store

import tensormill
from tensormill import TVMError, te, tir
from tensormill.ir import IRModule, structural_equal, walk
from tensormill.ir.transform import PassContext
from tensormill.tir import ForKind, decl_buffer, transform
from tensormill.tir.stmt import make_prim_func


def applied(each, func, **config):
    with PassContext(config={f"tir.{key}": value for key, value in config.items()}):
        return each(IRModule({"main": func}))["main"]


def lowered(func, **config):
    return applied(tensormill.lower, func, **config)


def count(func, kind):
    return len(list(walk(func.body, kind)))


MIXED = """
    def f(x: T.handle, Y: T.Buffer((4, 6), "int32"), flag: T.int32):
        n = T.int64()
        X = T.match_buffer(x, (4, n), "int32")
        Total = T.alloc_buffer((4,), "int32")
        for i, k in T.grid(4, n):
            with T.block("total"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    Total[vi] = T.if_then_else(n > 0, 1, 2)
                Total[vi] += X[vi, vk]
        for i in T.unroll(4):
            with T.block("row"):
                vi = T.axis.spatial(4, i)
                Row = T.match_buffer(Y[vi, 0:6], (6,), "int32")
                for j in T.serial(flag, 9, step=2):
                    if flag > 0 and j < 6:
                        Row[j] = Total[(vi * 4 + 1) // 4]
                for j in T.vectorized(2):
                    Row[j] += 1
"""
ORDER = """LowerInitBlock PlanAndUpdateBufferAllocationLocation ConvertBlocksToOpaque
    CompactBufferAllocation LowerMatchBuffer Simplify LowerOpaqueBlock FlattenBuffer NarrowDataType
    LoopPartition VectorizeLoop StorageRewrite HoistIfThenElse UnrollLoop Simplify RemoveNoOp
    InstrumentBoundCheckers ConvertSSA""".split()  # noqa: SIM905
NEEDS_ANOTHER = {"ConvertBlocksToOpaque", "LowerOpaqueBlock", "FlattenBuffer"}


def named(name):
    return getattr(transform, name)(*[32] * (name == "NarrowDataType"))


def assert_like_mixed(func, label, compiled=False):
    tir.verify_well_formed(func)
    built = tensormill.build(func) if compiled else None
    for n, flag in [(0, 1), (3, 1), (3, 0)]:
        arguments = [np.ones((4, n), "int32"), np.zeros((4, 6), "int32"), flag]
        expected = interpreted(script(MIXED), arguments)
        assert_same(interpreted(func, arguments), expected, label=label)
        if built:
            assert_same(run(built, arguments), expected, label=label)


def test_the_passes_keep_the_result_in_tvms_order():
    func = script(MIXED)
    for name in ORDER:
        func = applied(named(name), func)
        assert_like_mixed(func, name)
    assert_like_mixed(func, "built", compiled=True)


@pytest.mark.parametrize("name", sorted(set(ORDER) - NEEDS_ANOTHER))
def test_a_pass_keeps_the_result_of_a_function_with_blocks(name):
    assert_like_mixed(applied(named(name), script(MIXED)), name, compiled=True)


def test_simplify_leaves_blocks_that_can_be_scheduled():
    func = applied(transform.Simplify(), script(MIXED))
    assert not count(func, tir.FloorDiv)
    row = next(block for block in walk(func, tir.Block) if block.name_hint == "row")
    assert row.reads[0].region[0].min is row.iter_vars[0].var


def chain(size):
    stages = [te.placeholder([size], "int32")]
    for _ in range(6):
        stages.append(te.compute([size], lambda i: stages[-1][size - 1 - i] * 2 + i))
    return te.create_prim_func([stages[0], stages[-1]])


@pytest.mark.parametrize("size", [40, tir.SizeVar("n")], ids=["fixed", "open"])
def test_a_chain_of_stages_needs_two_scratch_buffers(size):
    expected = values = np.arange(40, dtype="int32")
    for _ in range(6):
        expected = expected[::-1] * 2 + values
    assert_computes(chain(size), [values, np.zeros_like(values)], expected)
    assert count(lowered(chain(size)), tir.Allocate) == 2
    assert count(lowered(chain(size), disable_storage_rewrite=True), tir.Allocate) == 5


def test_storage_is_not_shared_with_what_a_loop_or_an_address_keeps_alive():
    func = script("""
        def f(Y: T.Buffer((3,), "int32")):
            a = T.decl_buffer((8,), "int32")
            b = T.decl_buffer((8,), "int32")
            c = T.decl_buffer((8,), "int32")
            c[0] = 100
            kept = T.address_of(c[0])
            for t in range(3):
                a[0] = T.if_then_else(t > 0, a[0], 0) + 1
                Y[t] = a[0]
                b[0] = 10
                Y[t] += b[0]
            alias = T.decl_buffer((1,), "int32", data=kept)
            Y[0] += alias[0]
    """)
    assert_computes(func, [np.zeros(3, "int32")], [111, 12, 13])


def test_remove_no_op_keeps_only_effects():
    func = script("""
        def f(Y: T.Buffer((4,), "int32"), n: T.int32):
            unused = Y[0]
            spare = T.decl_buffer((8,), "int32")
            for i in range(n):
                if n > 2:
                    T.evaluate(Y[i])
            if T.call_extern("int32", "abs", n) > 0:
                T.evaluate(0)
    """)
    body = applied(transform.RemoveNoOp(), func).body
    assert isinstance(body, tir.IfThenElse) and count(func.with_body(body), tir.Call) == 1


def test_loop_partition_frees_the_middle_of_its_conditions():
    func = script("""
        def f(y: T.handle):
            n = T.int32()
            Y = T.match_buffer(y, (n,), "int32")
            for o, i in T.grid((n + 3) // 4, 4):
                if o * 4 + i < n and o * 4 + i >= 5:
                    Y[o * 4 + i] += 1
    """)
    parted = applied(transform.LoopPartition(), func)
    assert [count(func.with_body(part), tir.IfThenElse) for part in parted.body.seq] == [1, 0, 1]
    for n in (0, 3, 6, 8, 16, 19):
        assert_same(interpreted(parted, [np.zeros(n, "int32")]), [np.arange(n) >= 5])


def test_hoisting_takes_only_what_the_loops_cannot_change():
    func = script("""
        def f(Y: T.Buffer((4,), "int32"), flag: T.int32):
            for i, j in T.grid(4, 2):
                if Y[0] < 3:
                    Y[0] += 1
                if flag > 0:
                    Y[i] += 1
                else:
                    Y[i] -= j
    """)
    hoisted = applied(transform.HoistIfThenElse(), func)
    assert structural_equal(hoisted.body.condition, func.params[1] > 0)
    for flag in (0, 1):
        arguments = [np.zeros(4, "int32"), flag]
        assert_computes(hoisted, arguments, interpreted(func, arguments)[0])


def test_short_loops_are_unrolled_as_options_and_pragmas_say():
    y = decl_buffer([6, 4], "int32")
    nest = loop(6, lambda i: loop(4, lambda j: store(y, (i, j), i - j)))

    def kinds(annotations=None, **options):
        func = make_prim_func([y], nest.replace(annotations=annotations))
        unrolled = applied(transform.UnrollLoop(), func, UnrollLoop=options)
        assert_computes(unrolled, [np.zeros((6, 4), "int32")], np.arange(6)[:, None] - np.arange(4))
        return [each.kind for each in walk(unrolled, tir.For)]

    assert kinds({"unknown_hint": 1}) == [ForKind.SERIAL] * 2
    assert kinds(auto_max_step=4) == kinds(auto_max_extent=5) == [ForKind.SERIAL]
    assert kinds({"pragma_auto_unroll_max_step": 24}) == []
    assert kinds({"pragma_unroll_explicit": 0}, auto_max_step=24) == [ForKind.UNROLLED] * 2
    with pytest.raises(TVMError, match="auto_max_step"):
        kinds(auto_max_steps=4)


def test_a_very_long_unrolled_loop_is_left_to_the_back_end():
    y = decl_buffer([10**6], "int32")
    func = make_prim_func([y], loop(10**6, lambda i: store(y, i, i), ForKind.UNROLLED))
    (result,) = run(tensormill.build(func), [np.zeros(10**6, "int32")])
    np.testing.assert_array_equal(result, np.arange(10**6))


def test_narrowing_stops_where_a_value_may_not_fit():
    def dtypes(extent):
        y = decl_buffer([tir.const(2**40, "int64")], "int8")
        body = loop(extent, lambda i: store(y, i * 2**20, 1), dtype="int64")
        narrowed = applied(transform.NarrowDataType(32), make_prim_func([y], body)).body
        return narrowed.loop_var.dtype, narrowed.body.indices[0].dtype

    assert dtypes(2**11) == ("int32", "int32")
    assert dtypes(2**11 + 1) == ("int32", "int64")
    assert dtypes(tir.const(2**31, "int64")) == ("int64", "int64")


def test_convert_ssa_separates_repeated_definitions():
    y, x = decl_buffer([4], "int32"), tir.Var("x")
    adding = loop(4, lambda i: tir.LetStmt(x, i, tir.LetStmt(x, x + 1, store(y, i, y[i] + x))))
    func = applied(transform.ConvertSSA(), make_prim_func([y], tir.SeqStmt([adding, adding])))
    assert_computes(func, [np.zeros(4, "int32")], [2, 4, 6, 8])


def test_functions_can_be_changed_chosen_and_given_a_target():
    mod = IRModule({"a": script(MIXED), "b": chain(4)})
    mod = transform.Apply(lambda func: func.with_attr("count", len(func.params)))(mod)
    mod = transform.Filter(lambda func: func.attrs["count"] == 2)(mod)
    mod = transform.BindTarget("llvm")(mod)
    assert list(mod) == ["b"] and mod["b"].attrs["target"].kind.name == "llvm"
    assert run(tensormill.build(mod), [np.zeros(4, "int32")] * 2)[1].any()


def test_options_turn_off_vectors_and_assertions():
    assert count(lowered(script(MIXED)), tir.Ramp)
    assert not count(lowered(script(MIXED), disable_vectorize=True), tir.Ramp)
    y, n = decl_buffer([1], "int32"), tir.Var("n")
    func = make_prim_func([y], tir.AssertStmt(n > 0, "too small", store(y, 0, n)), [n])
    with PassContext(config={"tir.disable_assert": True}):
        assert_computes(func, [np.zeros(1, "int32"), 1], [1])
        assert run(tensormill.build(func), [np.zeros(1, "int32"), -4])[0] == [-4]


@pytest.mark.parametrize(
    ("statement", "good", "bad", "message"),
    [
        ("Y[0] = X[0, at]", 3, 4, "index 4 is out of bounds for axis 1 of 'X', which has size 4"),
        ("X[at, 1] = 0", 0, -1, "index -1 is out of bounds for axis 0 of 'X'"),
        ("Y[0:2] = X[0, at : at + 2]", 2, 3, "index 4 .* axis 1 of 'X'"),
        ("Y[0:2] = X[0, Y[0:2] + at]", 3, 4, "index 4 .* axis 1 of 'X'"),
        ("Y[0] = T.if_then_else(at < 9, X[at, 0], 0)", 9, 8, "index 8 .* axis 0 of 'X'"),
        ("Row = T.match_buffer(X[at, 0:4], (4,), 'int32'); Row[0] = 1", 2, 3, "index 3 .* of 'X'"),
        ("Row = T.match_buffer(X[0, 0:2], (2,), 'int32'); Row[at] = 1", 1, 2, "index 2 .* 'Row'"),
        ("Held = T.alloc_buffer((5,), 'int32'); Held[at] = 1", 4, 5, "index 5 .* 'Held'"),
    ],
)
def test_bound_checks_name_the_buffer_and_the_index(statement, good, bad, message):
    func = script(f"""
        def f(X: T.Buffer((3, 4), "int32"), Y: T.Buffer((2,), "int32"), at: T.int32):
            for i in T.parallel(1):
                with T.block("access"):
                    {statement}
    """)
    arrays = [np.arange(12, dtype="int32").reshape(3, 4), np.zeros(2, "int32")]
    with PassContext(config={"tir.instrument_bound_checkers": True}):
        built = tensormill.build(func)
    assert_same(run(built, [*arrays, good]), interpreted(func, [*arrays, good]))
    with pytest.raises(TVMError, match=message):
        built(*arrays, bad)

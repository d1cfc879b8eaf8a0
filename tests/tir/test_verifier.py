"""The verifier refuses what a back end could not translate, or would translate wrongly."""

import pytest
from support.loop_ir import loop, store

from tensormill import TVMError, te, tir
from tensormill.ir import Span
from tensormill.tir import Evaluate, Var, op, verify_well_formed
from tensormill.tir.stmt import NO_OP, allocate, make_prim_func, serial_loop

n, i, real = tir.SizeVar("n"), Var("i"), Var("real", "float32")
a, grid = tir.decl_buffer([4], name="a"), tir.decl_buffer([n, 4], name="grid")
stray = tir.decl_buffer([4], name="stray")
lanes, four = tir.Ramp(op.const(0), op.const(1), 4), op.const(4)
filling = serial_loop(i, four, store(a, i, 0.0))
axis = tir.IterVar(tir.Range.of(four), i, tir.IterVar.DataPar)


def viewing(view, ranges):
    source = tir.stmt.BufferRegion(grid, [tir.Range(*each) for each in ranges])
    views = [tir.stmt.MatchBufferRegion(view, source)]
    return tir.BlockRealize((), True, tir.Block((), (), (), "b", NO_OP, match_buffers=views))


FAULTS = [
    (store(a, i, 0.0), "'i' is used outside"),
    (tir.SeqStmt([filling, Evaluate(i)]), "'i' is used outside"),
    (serial_loop(i, i, NO_OP), "'i' is used outside"),
    (store(stray, 0, 0.0), "'stray' is used outside"),
    (serial_loop(i, four, filling), "'i' is defined again"),
    (tir.SeqStmt([filling, filling]), "two loops share"),
    (tir.For(i, op.const(0), real, tir.ForKind.SERIAL, NO_OP), "range must be an integer"),
    (tir.LetStmt(i, real, NO_OP), "'i' is int32, but is given float32"),
    (
        tir.BlockRealize((), op.const(True), tir.Block([axis], (), (), "b", NO_OP)),
        "one value for each",
    ),
    (store(a, 4, 0.0), "index 4 is out of bounds"),
    (Evaluate(a[-1]), "index -1 is out of bounds"),
    (Evaluate(a[real]), "index of 'a' must be an integer"),
    (Evaluate(grid[lanes, 0]), "only the last index"),
    (tir.BufferStore(a, real, [lanes]), "float32 is stored to 4"),
    (Evaluate(a[0].replace(predicate=n > 0)), "cannot have a predicate"),
    (Evaluate(a[lanes].replace(predicate=n > 0)), "must be boolx4"),
    (tir.While(n, NO_OP), "must be bool, not int32"),
    (tir.AttrStmt(None, "thread_extent", 4, NO_OP), "must be a thread axis"),
    (viewing(tir.decl_buffer([3]), [(0, 1), (0, 4)]), "dimension 1 has size 4, not 3"),
    (viewing(tir.decl_buffer([4]), [(0, 2), (0, 4)]), "dimension 0 has size 2, not 1"),
    (viewing(tir.decl_buffer([4], "int8"), [(0, 1), (0, 4)]), "holds int8, not float32"),
    (tir.IfThenElse(n, NO_OP), "must be bool, not int32"),
    (Evaluate(tir.And(n, n)), "must be bool, not int32"),
    (Evaluate(tir.Not(real)), "must be bool, not float32"),
    (Evaluate(tir.Sub(n > 0, n > 1)), "Sub takes numbers"),
    (Evaluate(te.placeholder([1], name="t")[0]), "'t' has no buffer"),
    (tir.AssertStmt(n > 0, "n is in {1, 2}"), "not a format string"),
    (Evaluate(op.checked(n, n > 0, "{1}", n)), "not a format string"),
    (tir.AssertStmt(n > 0, "many", shown=[n] * 5), "at most 4 values"),
]


@pytest.mark.parametrize(("body", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_a_fault_is_named_with_its_place(body, message):
    func = make_prim_func([a, grid], body.replace(span=Span("kernel.py", 7)), [real])
    assert not verify_well_formed(func, assert_mode=False)
    with pytest.raises(TVMError, match=rf"(?s){message}.*kernel\.py:7"):
        verify_well_formed(func)


def test_a_sound_function_passes():
    body = loop(n, lambda row: allocate(stray, store(stray, lanes, grid[row, lanes] * real)))
    assert verify_well_formed(make_prim_func([grid], body, [real]))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: a[0, 0], "1 dimensions, but 2 indices"),
        (lambda: tir.BufferStore(a, n, [four]), "cannot store int32"),
        (lambda: tir.Select(n, real, real), "needs a bool"),
        (lambda: tir.Select(n > 0, n, real), "one dtype"),
        (lambda: tir.IntImm("int8", 200), "200 does not fit in int8"),
        (lambda: tir.if_then_else(lanes < 2, lanes, lanes), "is a vector"),
        (lambda: tir.reinterpret("int64", real), "sizes differ"),
        (lambda: n / 2, "ambiguous"),
        (lambda: tir.exp(n), "takes floats"),
        (lambda: tir.const(256, "uint8"), "does not fit"),
        (lambda: bool(n > 0), "not known until"),
    ],
)
def test_some_faults_are_refused_as_they_are_built(build, message):
    with pytest.raises(TVMError, match=message):
        build()

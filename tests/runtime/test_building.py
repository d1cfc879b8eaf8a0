"""The spellings of `build` and `compile`, and the module that they give."""

import numpy as np
import pytest

import tensormill as tm
from tensormill import IRModule, TVMError, te
from tensormill.target import Target


def adder(amount, symbol="main"):
    a = te.placeholder((3,), "int32")
    func = te.create_prim_func([a, te.compute((3,), lambda i: a[i] + amount)])
    return func.with_attr("global_symbol", symbol)


def amount_of(function):
    out = np.zeros(3, "int32")
    function(np.zeros(3, "int32"), out)
    return out[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda f: tm.build(f, "llvm"),
        lambda f: tm.build(IRModule({"main": f}), target=Target("llvm"))["add"],
        lambda f: tm.build(IRModule({"other": f}))["other"],
        lambda f: tm.build(inputs=f, args=None, target="llvm", target_host="llvm").entry_func,
        lambda f: tm.build(f, None, "llvm"),
        lambda f: tm.build(f.without_attr("global_symbol"), name="named")["named"],
        lambda f: tm.build(tm.lower(f))["add"],
        lambda f: tm.tir.build(f, target={"kind": "llvm"}).get_function("add"),
        lambda f: tm.compile(f),
        lambda f: tm.compile(f, "llvm").jit()["add"],
        lambda f: (mod := tm.compile(f).mod)[mod.entry_name],
    ],
)
def test_every_spelling_builds_the_function(make):
    assert amount_of(make(adder(5, "add"))) == 5


def test_the_current_target_serves_when_none_is_given():
    with Target("llvm -mtriple=aarch64-linux-gnu"):
        assert tm.build(adder(1)).code.triple == "aarch64-unknown-linux-gnu"


def test_a_pipeline_runs_before_the_lowering():
    swap = tm.transform.module_pass(lambda mod, context: IRModule({"main": adder(9)}), opt_level=0)
    assert amount_of(tm.compile(adder(1), tir_pipeline=swap)) == 9


def test_functions_that_share_a_symbol_go_by_their_names_in_the_module():
    built = tm.build(IRModule({"one": adder(1), "two": adder(2), "body.one": adder(3)}))
    assert [amount_of(built[name]) for name in ("one", "two", "body.one")] == [1, 2, 3]
    with pytest.raises(TVMError, match="no entry function"):
        built()
    with pytest.raises(AttributeError, match="did you mean 'two'"):
        built["twoo"]


def test_the_marked_function_is_the_entry():
    marked = adder(2, "two").with_attr("tir.is_entry_func", True)
    assert amount_of(tm.build(IRModule({"main": adder(1), "two": marked}))) == 2


def test_imports_are_searched_on_request():
    first, second = tm.build(adder(1, "one")), tm.build(adder(2, "two"))
    first.import_module(second)
    assert first.imported_modules == first.imports == [second]
    assert not first.implements_function("two")
    assert amount_of(first.get_function("two", query_imports=True)) == 2
    with pytest.raises(TVMError, match="does not import this one"):
        second.import_module(first)


def test_lower_keeps_each_function_under_its_name_with_its_parameters():
    lowered = tm.lower(adder(1))
    assert list(lowered) == ["main"] and len(lowered["main"].buffers) == 2


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: tm.build(tm.tir.Schedule(adder(1))), r"a schedule's `\.mod`"),
        (lambda: tm.build(IRModule()), "no function"),
        (lambda: tm.build(adder(1), [1], "llvm"), "lists its own arguments"),
        (lambda: tm.build(adder(1), [1], target="llvm"), "lists its own arguments"),
        (lambda: tm.build(adder(1), taget="llvm"), "unexpected keyword argument 'taget'"),
        (lambda: tm.build(adder(1), pipeline="fast"), "unknown pipeline"),
    ],
)
def test_what_cannot_be_built_is_refused(misuse, message):
    with pytest.raises(TVMError, match=message):
        misuse()


def test_time_evaluator_reports_the_mean_of_each_repeat(monkeypatch):
    a = te.placeholder((1,), "int32")
    body = tm.tir.Evaluate(tm.tir.call_packed("test.tick"))
    built, clock = tm.build(te.create_prim_func([a]).with_body(body)), [0.0]
    monkeypatch.setattr("tensormill.runtime.timing.perf_counter", lambda: clock[0])
    tm.register_func("test.tick", lambda: clock.append(clock.pop() + 0.25))
    argument = np.zeros(1, "int32")
    try:
        timing = built.time_evaluator("main", tm.cpu(), number=4, repeat=3)(argument)
        assert (timing.results, timing.mean, timing.std) == ((0.25,) * 3, 0.25, 0)
        assert clock == [0.25 * (1 + 4 * 3)]
        built.time_evaluator("main", tm.cpu(), number=1, min_repeat_ms=10_000)(argument)
        assert clock[0] > 13
    finally:
        tm.remove_global_func("test.tick")
    with pytest.raises(TVMError, match="number must be"):
        built.time_evaluator("main", tm.cpu(), number=0)
    with pytest.raises(TVMError, match="does not exist"):
        built.time_evaluator("main", tm.ext_dev())

import numpy as np
import pytest
from support.onnx_graphs import Graph

import tensormill as tm
from tensormill import te, tir
from tensormill.ir import instrument
from tensormill.ir.transform import PassContext, Sequential, module_pass
from tensormill.tir.stmt_functor import ir_transform

X = np.arange(8, dtype="float32")


def module():
    x = te.placeholder((8,), name="x")
    return tm.IRModule({"main": te.create_prim_func([x, te.compute((8,), lambda i: x[i] * 3)])})


def run(mod):
    y = np.zeros_like(X)
    tm.build(mod)(X.copy(), y)
    return y


@tir.transform.prim_func_pass(opt_level=2)
class Offset:
    def __init__(self, amount):
        self.amount = amount

    def transform_function(self, func, mod, ctx):
        def shift(store):
            return store.replace(value=store.value + self.amount)

        return func.with_body(ir_transform(func.body, None, shift, ["tir.BufferStore"]))


def test_a_class_becomes_a_class_of_passes():
    offset = Offset(2.0)
    assert (offset.info.name, offset.info.opt_level, offset.amount) == ("Offset", 2, 2.0)
    np.testing.assert_array_equal(run(Sequential([offset, Offset(0.5)])(module())), X * 3 + 2.5)


@pytest.mark.parametrize("phase", [0, 1, 2, 3, 7])
def test_an_added_pass_runs_once_in_the_lowering(phase):
    with PassContext(config={"tir.add_lower_pass": [(phase, Offset(1.0))]}):
        np.testing.assert_array_equal(run(module()), X * 3 + 1)


def test_an_added_pass_reaches_a_models_kernels_and_not_the_cache():
    g = Graph()
    proto = g.model(g.Neg(g.input("x", [8])))
    for offset in (0, 1, 0):
        added = [(1, Offset(1.0))] * offset
        with PassContext(config={"tir.add_lower_pass": added}):
            (y,) = tm.compile_model(proto).run({"x": X}).values()
        np.testing.assert_array_equal(y, offset - X)


def test_a_module_pass_cannot_change_its_input():
    @module_pass(opt_level=0)
    def duplicate(mod, ctx):
        mod["copy"] = mod["main"]
        return mod

    original = module()
    assert [var.name_hint for var in duplicate(original).get_global_vars()] == ["main", "copy"]
    assert list(original) == ["main"]


def test_a_required_pass_runs_first_whatever_its_level():
    Offset(1.0)
    needy = module_pass(lambda mod, ctx: mod, opt_level=0, name="needy", required=["Offset"])
    with PassContext(opt_level=0):
        np.testing.assert_array_equal(run(Sequential([needy])(module())), X * 3 + 1)


def test_an_instrument_sees_its_context_and_may_skip_a_pass(capsys):
    events = []

    @instrument.pass_instrument
    class Veto:
        def enter_pass_ctx(self):
            events.append("enter")

        def exit_pass_ctx(self):
            events.append("exit")

        def should_run(self, mod, info):
            return info.name != "Offset"

    watchers = [Veto(), instrument.PrintAfterAll(), instrument.PassTimingInstrument()]
    with PassContext(instruments=watchers):
        result = Sequential([Offset(1.0)], name="both")(module())
        assert instrument.PassTimingInstrument.render().startswith("both: ")
    assert events == ["enter", "exit"]
    assert capsys.readouterr().out.startswith("# After both\n")
    np.testing.assert_array_equal(run(result), X * 3)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: PassContext(config={"tir.disable_vectorise": True}), "did you mean"),
        (lambda: PassContext(config={"tir.disable_vectorize": "no"}), "must be a bool"),
        (lambda: PassContext(disabled_pass="Offset"), "lists of names"),
        (lambda: Sequential([tir.transform.Simplify]), "call it, to make the pass"),
        (lambda: module_pass(lambda mod, ctx: mod), "needs an opt_level"),
        (lambda: module_pass(lambda mod, ctx: None, 0)(module()), "must return an IRModule"),
        (lambda: Offset(1.0)(module()["main"]), "takes an IRModule"),
    ],
)
def test_a_mistake_with_passes_is_explained(attempt, message):
    with pytest.raises(tm.TVMError, match=message):
        attempt()

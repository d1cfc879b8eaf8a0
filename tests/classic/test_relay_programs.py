"""Idioms of old Relay programs, compiled where they compute something."""

import importlib

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from tensormill.relay import const, nn, transform
from tensormill.relay.analysis import list_op_freqs
from tensormill.relay.frontend.common import infer_shape, infer_value
from tensormill.relay.testing.temp_op_attr import TempOpAttr

import tensormill as tm
from tensormill import relay
from tensormill.relax.evaluation import evaluate

DATA = np.random.default_rng(0).standard_normal((2, 3, 4), "float32")
X = relay.var("x", shape=DATA.shape)
module = tm.IRModule.from_expr


def test_an_empty_list_of_axes_means_all_of_them():
    results = relay.Tuple([relay.sum(X, []), relay.argmax(X, []), relay.transpose(X, [])])
    total, at, turned = evaluate(relay.to_relax(module(results)), DATA)
    assert total == pytest.approx(DATA.sum(), abs=1e-5) and at == DATA.argmax()
    np.testing.assert_array_equal(turned, DATA.T)


def test_sizes_and_bounds_may_be_computed():
    x = relay.var("x", shape=(relay.Any(), 3, 4))
    shape, rows = relay.shape_of(x), relay.take(relay.shape_of(x), const(0))
    newshape = relay.stack([const(0), const(-1), rows])
    size = relay.stack([rows * const(3), const(4)])
    cases = [
        (relay.reshape(x, newshape), DATA.reshape(2, -1, 2)),
        (relay.ones(shape, "float32") + relay.full(const(2.0), shape), np.full(DATA.shape, 3)),
        (relay.broadcast_to(const(DATA[0]), shape), DATA[[0, 0]]),
        (relay.arange(const(8), const(1), -rows, "int32"), np.arange(8, 1, -2)),
        (nn.pad(x, [(1, 0)] * 3, relay.max(x)), np.pad(DATA, (1, 0), constant_values=DATA.max())),
        (
            relay.image.resize2d(relay.expand_dims(x, 1), size, None, "NCHW", "nearest_neighbor",
                                 "asymmetric"),
            DATA[:, None].repeat(2, 2),
        ),
    ]  # fmt: skip
    mod = module(relay.Tuple([expr for expr, _ in cases]))
    results = relay.create_executor("vm", mod).evaluate()(DATA)
    for found, (_, wanted) in zip(results, cases, strict=True):
        np.testing.assert_array_equal(found.numpy(), wanted)


def test_sizes_that_turn_out_constant_become_attributes():
    shape = relay.shape_of(X)
    mod = module(relay.reshape(relay.full(const(1.0), shape) + relay.broadcast_to(X, shape), shape))
    assert {"dyn.full", "dyn.broadcast_to", "dyn.reshape"} < list_op_freqs(mod).keys()
    mod = transform.DynamicToStatic()(mod)
    assert list_op_freqs(mod).keys() == {"full", "broadcast_to", "add", "reshape"}
    np.testing.assert_array_equal(evaluate(relay.to_relax(mod), DATA), DATA + 1)


def test_an_instrument_sees_only_relay_while_relays_passes_run():
    seen = []

    @tm.instrument.pass_instrument
    class Counting:
        def run_before_pass(self, mod, info):
            seen.append((info.name, type(mod["main"])))

    with tm.transform.PassContext(instruments=[Counting()]):
        transform.FoldScaleAxis()(transform.FoldConstant()(module(X * -const(2.0))))
    assert seen == [("FoldConstant", relay.Function), ("FoldScaleAxis", relay.Function)]


@pytest.mark.parametrize(("scale", "is_relays"), [(2, True), (1.7, False)])
def test_an_imported_resize_is_relays_if_it_means_the_same(scale, is_relays):
    nodes = [
        helper.make_node("Resize", ["x", "", "scales"], ["y"], mode="linear"),
        helper.make_node("ArgMax", ["y"], ["at"], axis=1),
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, (1, *DATA.shape))
    outputs = [helper.make_empty_tensor_value_info(name) for name in ("y", "at")]
    scales = numpy_helper.from_array(np.float32([1, 1, scale, scale]), "scales")
    model = helper.make_model(helper.make_graph(nodes, "g", [x], outputs, [scales]))
    mod, _ = relay.frontend.from_onnx(model)
    assert ("image.resize2d" in list_op_freqs(mod)) == is_relays and "argmax" in list_op_freqs(mod)
    wanted = ReferenceEvaluator(model).run(None, {"x": DATA[None]})
    for found, each in zip(evaluate(relay.to_relax(mod), DATA[None]), wanted, strict=True):
        np.testing.assert_allclose(found, each, atol=1e-5, strict=True)


def test_a_dense_layer_stays_one_in_mixed_precision():
    mod = transform.ToMixedPrecision()(module(nn.dense(X, relay.var("w"), units=3)))
    assert list_op_freqs(mod)["nn.dense"] == 1
    found = evaluate(relay.to_relax(mod), DATA, DATA[0])
    np.testing.assert_allclose(found, DATA @ DATA[0].T, atol=1e-2)


def test_an_epsilon_that_was_a_constant_equals_its_decimal():
    epsilons = const(1e-5).data.numpy().item(), 1e-5
    assert tm.ir.structural_equal(*(nn.batch_norm(*[X] * 5, epsilon=each)[0] for each in epsilons))


def test_what_scripts_ask_of_a_graph():
    main = transform.InferType()(module(relay.sum(X, 1)))["main"]
    assert main.body.type_args == (X.checked_type,) and infer_shape(main.body) == (2, 4)
    negated = relay.function.FunctionWithFields(main, None, -main.body)
    found = infer_value(negated.body, {"x": DATA})
    np.testing.assert_allclose(found.numpy(), -DATA.sum(1), atol=1e-5)


def test_a_temporary_rule_holds_only_inside_its_block():
    mod = module(nn.relu(X))
    with TempOpAttr("nn.relu", "FTVMLegalize", lambda attrs, args, types: relay.abs(*args)):
        assert list_op_freqs(transform.Legalize()(mod)) == {"abs": 1}
    assert list_op_freqs(transform.Legalize()(mod)) == {"nn.relu": 1}


@pytest.mark.parametrize(
    "path", ["contrib.ndk", "contrib.relay_viz.terminal", "driver.tvmc", "relay.testing.densenet"]
)
def test_an_absent_module_imports_and_refuses_to_be_used(path):
    function = importlib.import_module(f"tensormill.{path}").load
    with pytest.raises(tm.TVMError, match=f"does not offer {path}.load"):
        function()

"""Modules as trees of parameters: state dicts, specs, export, jit and mutators."""

import copy

import numpy as np
import pytest
from support.nn_modules import assert_close, exported, normal, randomized, run
from tensormill.relax.frontend import nn
from tensormill.relax.frontend.nn import core, spec

import tensormill as tm
from tensormill import relax

X = normal(2, 4)
ROWS = spec.Tensor(["n", 4], "float32")


class Network(nn.Module):
    def __init__(self, layer=nn.Linear):
        self.layers = nn.ModuleList([layer(4, 4), nn.ReLU(), layer(4, 4)])
        self.gain = nn.Parameter([4])

    def forward(self, x):
        return self.layers(x) * self.gain


def network_numpy(x, w):
    hidden = (x @ w["layers.0.weight"].T + w["layers.0.bias"]).clip(0)
    return (hidden @ w["layers.2.weight"].T + w["layers.2.bias"]) * w["gain"]


def machine(mod):
    assert relax.analysis.well_formed(mod)
    return relax.VirtualMachine(relax.build(mod, "llvm"), tm.cpu())


def test_names_follow_the_order_of_assignment_through_every_container():
    model = nn.Module()
    model.heads = nn.ModuleDict({"a": nn.Linear(2, 3, bias=False)})
    model.scales = nn.ParameterList([nn.Parameter([1])])
    model.shifts = nn.ParameterDict({"b": nn.Parameter(["n", 2], "int8")})
    model.to("float16")
    model.heads["a"].parent = model
    assert list(model.state_dict(prefix="m.")) == ["m.heads.a.weight", "m.scales.0", "m.shifts.b"]
    assert list(model.parameters()) == [model.heads["a"].weight, *model.scales, model.shifts["b"]]
    assert repr(model.shifts["b"]) == 'Tensor([n, 2], "float16")'
    assert {param.dtype for param in model.parameters()} == {"float16"}


def test_a_load_takes_all_or_nothing():
    model, weights = Network(), randomized(source := Network())
    with pytest.raises(ValueError, match=r"(?s)\(4,\), not \(3,\).*'gain'"):
        model.load_state_dict(weights | {"gain": normal(3)})
    with pytest.raises(ValueError, match="float32, not float64"):
        model.load_state_dict(weights | {"gain": np.ones(4)})
    with pytest.raises(TypeError, match="not a list"):
        model.load_state_dict(weights | {"gain": [1, 2, 3, 4]})
    with pytest.raises(KeyError, match=r"unexpected keys: \['stray'\]"):
        model.load_state_dict(weights | {"stray": X})
    with pytest.raises(ValueError, match="has no data"):
        model.load_state_dict(Network().state_dict())
    assert all(param.data is None for param in model.parameters())
    assert model.load_state_dict(source.state_dict()) == ([], [])
    assert_close(model.gain.data.numpy(), weights["gain"])
    with pytest.raises(ValueError, match="cannot become float16"):
        model.to("float16")


def test_a_deep_copy_has_parameters_of_its_own():
    weights = randomized(model := Network())
    twin = copy.deepcopy(model)
    model.gain.data = normal(4, seed=9)
    assert_close(run(twin, X), network_numpy(X, weights))


def test_a_kernel_may_have_the_name_of_a_method():
    model = nn.Module()
    model.first = lambda x: nn.tensor_expr_op(lambda x: x + 1, "second", [x])
    model.second = lambda x: nn.tensor_expr_op(lambda x: x * 3, "second", [x])
    methods = model.jit({"first": {"x": ROWS}, "second": {"x": ROWS}})
    assert_close([methods["first"](X), methods["second"](X)], [X + 1, X * 3])


def test_the_default_dtype_is_for_new_parameters():
    core.set_default_dtype("float64")
    try:
        assert nn.Linear(2, 2).weight.dtype == nn.KVCache(1, [2]).dtype == "float64"
    finally:
        core.set_default_dtype("float32")


@pytest.mark.parametrize("mode", ["plain", "packed"])
def test_exported_weights_follow_the_inputs(mode):
    model = Network()
    weights = randomized(model)
    mod, params = model.export_tvm({"forward": {"x": ROWS, "$": {"param_mode": mode}}})
    assert params == list(model.named_parameters())
    assert mod["forward"].attrs["num_input"] == 1
    data = [param.data for _, param in params]
    result = machine(mod)["forward"](tm.nd.array(X), *([data] if mode == "packed" else data))
    assert_close(result.numpy(), network_numpy(X, weights))


def test_an_export_prints_as_a_script_that_parses_back():
    model = Network()
    model.cache = nn.KVCache(2, [4])
    model.step = lambda x, n: model.cache.append(model(x)) or model.cache.view(n)
    packed = {"param_mode": "packed", "effect_mode": "packed"}
    methods = {"forward": {"x": ROWS}, "step": {"x": ROWS, "n": int, "$": packed}}
    mod, _ = model.export_tvm(methods, debug=True)
    tm.ir.assert_structural_equal(tm.script.from_source(mod.script(show_meta=True)), mod)
    tm.ir.assert_structural_equal(model.export_tvm(methods, debug=True)[0], mod)


def test_a_method_without_weights_cannot_use_them():
    model, without = Network(), {"x": ROWS, "$": {"param_mode": "none"}}
    model.double = lambda x: x + x
    assert len(model.export_tvm({"double": without})[0]["double"].params) == 1
    with pytest.raises(tm.TVMError, match="forward uses a value that it does not get"):
        model.export_tvm({"forward": without})


def test_a_name_is_one_dimension_in_inputs_and_weights():
    model = nn.Linear("width", "out")
    methods = {"forward": {"x": spec.Tensor([2, "width"], "float32")}}
    weight, bias = normal(3, 4), normal(3)
    forward = machine(model.export_tvm(methods)[0])["forward"]
    assert_close(forward(*map(tm.nd.array, (X, weight, bias))).numpy(), X @ weight.T + bias)
    model.load_state_dict({"weight": weight, "bias": bias})
    assert_close(model.jit(methods)["forward"](X), X @ weight.T + bias)
    model.bias.data = normal(5)
    with pytest.raises(tm.TVMError, match="'out' is 3, but 5 in 'bias'"):
        model.jit(methods)


def test_arguments_may_be_nested_skipped_or_objects():
    class Handle(nn.Object):
        pass

    class Model(nn.Module):
        def forward(self, pair, handle, unused=None, scale=1):
            assert (type(pair), type(pair[1]), type(handle)) == (list, tuple, Handle)
            return (pair[0] + pair[1][0] * pair[1][1]) * scale, handle

    given = {"pair": [ROWS, (ROWS, int)], "handle": spec.Object(Handle), "scale": "int"}
    token = object()
    result, same = Model().jit({"forward": given})["forward"]([X, (X, 2)], token, 5)
    assert_close(result, 15 * X)
    assert same is token


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([ROWS], "a spec is a dict"),
        ({"froward": {"x": ROWS}}, "did you mean 'forward'"),
        ({"forward": ROWS}, "the spec of forward is a dict"),
        ({"forward": {}}, "lacks the argument 'x'"),
        ({"forward": {"x": ROWS, "y": ROWS}}, "forward has no argument 'y'"),
        ({"forward": {"x": float}}, "'x' cannot be"),
        ({"forward": {"x": spec.Tensor([-1, 4], "float32")}}, "give an open dimension a name"),
        ({"forward": {"x": ROWS, "$": {"param_mode": "loose"}}}, "param_mode is one of"),
        ({"forward": {"x": ROWS, "$": {"params_mode": "none"}}}, "did you mean 'param_mode'"),
    ],
)
def test_a_bad_spec_is_refused(given, message):
    with pytest.raises(tm.TVMError, match=message):
        Network().export_tvm(given)


def test_a_method_must_return_tensors():
    with pytest.raises(tm.TVMError, match="must return tensors"):
        exported(lambda x: None, X)


def test_jit_answers_in_kind_and_follows_the_weights():
    model = Network()
    with pytest.raises(tm.TVMError, match=r"no data: layers\.0\.weight"):
        model.jit({"forward": {"x": ROWS}})
    weights = randomized(model)
    methods = model.jit({"forward": {"x": ROWS}})
    forward, strided = methods["forward"], normal(4, 3).T
    assert_close(forward(strided), network_numpy(strided, weights))
    assert_close(forward(tm.nd.array(X)).numpy(), network_numpy(X, weights))
    model.gain.data = weights["gain"] = normal(4, seed=9)
    assert_close(forward(X), network_numpy(X, weights))
    for wrong, message in [
        (lambda: forward(), "cannot take 0 arguments"),
        (lambda: forward(3), "'x' must have rank 2, not 0"),
        (lambda: forward(normal(2, 5)), "x.*5"),
        (lambda: forward(X.astype("float64")), "float64"),
        (lambda: methods["froward"], "did you mean 'forward'"),
        (lambda: model.jit({}, out_format="jax"), "out_format is one of"),
    ]:
        with pytest.raises(tm.TVMError, match=message):
            wrong()


@pytest.mark.models
def test_jit_runs_pytorchs_weights_on_pytorchs_tensors():
    import torch

    torch.manual_seed(0)
    layers = [("Conv2d", nn.Conv2D, (4, 6, 3, 1, 1)), ("GroupNorm", nn.GroupNorm, (2, 6))]
    layers += [("GELU", nn.GELU, ()), ("Linear", nn.Linear, (5, 3))]
    theirs = torch.nn.Sequential(*(getattr(torch.nn, name)(*args) for name, _, args in layers))
    ours = nn.ModuleList([kind(*args) for _, kind, args in layers])
    ours.load_state_dict(dict(theirs.named_parameters()))
    x = torch.randn(2, 4, 5, 5, requires_grad=True).transpose(2, 3)
    methods = {"forward": spec.MethodSpec.from_torch([x], ours.forward)}
    torch.testing.assert_close(ours.jit(methods)["forward"](x), theirs(x))


def test_subroutines_share_one_function():
    class Dense(nn.Linear):
        define_subroutine = True

    model = Network(Dense)
    weights = randomized(model)
    mod, params = model.export_tvm({"forward": {"x": ROWS}})
    assert sorted(mod) == ["dense", "forward"]
    result = machine(mod)["forward"](tm.nd.array(X), *(param.data for _, param in params))
    assert_close(result.numpy(), network_numpy(X, weights))


def test_a_mutator_replaces_members_by_their_paths():
    visited = []

    class Unbias(nn.Mutator):
        def visit_module(self, name, node):
            return nn.Linear(4, 4, bias=False) if name == "layers.2" else self.visit(name, node)

        def visit_param(self, name, node):
            visited.append(name)
            return node

    model = Unbias().visit("", Network())
    assert visited == ["layers.0.weight", "layers.0.bias", "gain"]
    assert "layers.2.bias" not in model.state_dict()


def test_the_testing_layers_emit_into_a_builder():
    from tensormill.relax.testing import nn as layers

    builder = relax.BlockBuilder()
    with builder.function("main"):
        model = layers.Sequential(layers.Linear(4, 3), layers.ReLU(), layers.LogSoftmax())
        data = layers.Placeholder((tm.tir.Var("n", "int64"), 4))
        builder.emit_func_output(model(data), params=[data, *model.parameters()])
    weight, bias = (normal(*zeros.shape) for zeros in layers.init_params(builder.get()))
    hidden = (X @ weight + bias).clip(0)
    result = machine(builder.get())["main"](*map(tm.nd.array, (X, weight, bias)))
    assert_close(result.numpy(), hidden - np.log(np.exp(hidden).sum(1, keepdims=True)))

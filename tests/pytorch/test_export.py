"""The ways in that go through `torch.export`."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from tensormill.relax.frontend import detach_params
from tensormill.relax.frontend.torch import dynamo_capture_subgraphs, from_exported_program, from_fx
from torch import nn
from torch.export import Dim
from torch.export.experimental import _export_forward_backward

import tensormill as tm
from tensormill import relax

pytestmark = pytest.mark.torch


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.fixture
def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.ReLU()).eval().requires_grad_(False)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected.numpy(), rtol=1e-5, atol=1e-6)


def test_open_sizes_are_checked_against_their_ranges():
    function = Function(lambda x: x[:, 1:].flatten() / x.shape[1] ** 0.5)
    sizes = {"x": {0: Dim("batch", max=8), 1: Dim("length", min=3)}}
    model = tm.compile_model(function, example_inputs=torch.ones(2, 5), dynamic_shapes=sizes)
    assert model.inputs[0].shape == ("x_dim0", "x_dim1")
    for x in (torch.randn(1, 3), torch.randn(8, 7)):
        assert_close(model.run({"x": x})["output"], function(x))
    with pytest.raises(tm.TVMError, match="x_dim0 of at most 8, not 9"):
        model.run({"x": torch.ones(9, 3)})
    with pytest.raises(tm.TVMError, match="x_dim1 of at least 3, not 2"):
        model.run({"x": torch.ones(2, 2)})


@pytest.mark.parametrize("is_saved", [False, True])
def test_sizes_that_take_another_branch_are_refused(is_saved, tmp_path):
    function = Function(lambda x: x + 1 if x.shape[0] % 2 else x - 1)
    program = torch.export.export(function, (torch.ones(5),), dynamic_shapes=({0: Dim.AUTO},))
    torch.export.save(program, tmp_path / "odd.pt2")
    model = tm.compile_model(tmp_path / "odd.pt2" if is_saved else program)
    assert_close(model.run({"x": torch.ones(7)})["output"], function(torch.ones(7)))
    with pytest.raises(tm.TVMError, match="exported for"):
        model.run({"x": torch.ones(4)})


@pytest.mark.parametrize("is_saved", [False, True])
def test_inputs_are_spelled_as_in_forward(is_saved, tmp_path):
    class Spelled(nn.Module):
        def forward(self, X, count, x, *more, byName):
            return X * count - x + more[0] * byName["Key"]

    a, b, c, d = torch.arange(8.0).view(4, 2).clone().unbind()
    program = torch.export.export(Spelled(), (a, 3, b, c), {"byName": {"Key": d}})
    torch.export.save(program, tmp_path / "spelled.pt2")
    model = tm.compile_model(tmp_path / "spelled.pt2" if is_saved else program)
    feeds = {"X": a, "x": b, "more_0": c, "byName_Key": d}
    assert_close(model.run(feeds)["output"], a * 3 - b + c * d)


def test_squeezing_an_open_size_of_one_is_refused():
    function, x = Function(lambda x: x.squeeze().sum(0)), torch.randn(3, 1, 2)
    model = tm.compile_model(function, example_inputs=x.numpy(), dynamic_shapes=({0: Dim("n")},))
    assert_close(model.run({"x": x[:2]})["output"], function(x[:2]))
    with pytest.raises(tm.TVMError, match="traced to keep axis 0"):
        model.run({"x": x[:1]})


def test_a_model_takes_a_tensor_of_bfloat16():
    x = torch.tensor([1.5, -2.0, 3.0]).bfloat16()[::2]
    model = tm.compile_model(Function(lambda x: x.float()), example_inputs=x)
    assert_close(model.run({"x": x})["output"], x.float())


def test_a_pt2_file_on_the_command_line(network, tmp_path):
    x = torch.randn(5, 4)
    program = torch.export.export(network, (x[:2],), dynamic_shapes=({0: Dim("batch")},))
    torch.export.save(program, tmp_path / "net.pt2")
    command = ["compile", "net.pt2", "-o", "net.mill", "--shape", "input=5x4"]
    subprocess.run([sys.executable, "-m", "tensormill", *command], cwd=tmp_path, check=True)
    model = tm.load_model(tmp_path / "net.mill")
    assert model.inputs[0].shape == (5, 4)
    assert_close(model.run({"input": x})["output"], network(x))


def test_what_cannot_be_compiled_is_named(network, tmp_path):
    x = torch.ones(2, 4)
    with pytest.raises(tm.TVMError, match=r"(?s)aten\.poisson.*aten\.erfinv"):
        tm.compile_model(Function(lambda x: torch.poisson(x) + x.erfinv()), example_inputs=x)
    with pytest.raises(tm.TVMError, match=r"aten\.sin.*not converted for complex"):
        tm.compile_model(Function(lambda x: torch.fft.fft(x).sin().abs()), example_inputs=x)
    for function, example in ((torch.fft.fft, x), (torch.abs, x * 1j)):
        with pytest.raises(tm.TVMError, match=r"(?s)cannot be a complex.*view_as_real"):
            tm.compile_model(Function(function), example_inputs=example)
    with pytest.raises(tm.TVMError, match="changes 'x' in place"):
        tm.compile_model(Function(lambda x: x.add_(1) * 2), example_inputs=x)
    with pytest.raises(tm.TVMError, match=r"changes '1\.running_mean' in place"):
        tm.compile_model(network.train(), example_inputs=x)
    with pytest.raises(tm.TVMError, match="needs example_inputs"):
        tm.compile_model(network)
    (tmp_path / "text.pt2").write_text("no archive")
    with pytest.raises(tm.TVMError, match="not a file of torch"):
        tm.compile_model(tmp_path / "text.pt2")


def test_pytorch_is_imported_only_when_used():
    program = (
        "import sys, tensormill.api.compile, tensormill.cli; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_from_exported_program(network):
    x = torch.randn(2, 4)
    program = torch.export.export(network, (x,))
    (result,) = relax.evaluate(from_exported_program(program, no_bind_return_tuple=True), x.numpy())
    assert_close(result, network(x))

    options = {"keep_params_as_input": True, "unwrap_unit_return_tuple": True}
    mod, weights = detach_params(from_exported_program(program, **options))
    assert mod["main"].attrs["num_input"] == 1 and len(weights["main"]) == 4
    vm = relax.VirtualMachine(relax.build(mod, "llvm"), tm.cpu())
    assert_close(vm["main"](x, *weights["main"]).numpy(), network(x))


def test_from_fx(network):
    n, x = tm.tir.Var("n", "int64"), torch.randn(3, 4)
    network.train()
    mod = from_fx(
        torch.fx.symbolic_trace(network), [((n, 4), "float32")], keep_params_as_input=True
    )
    mod, weights = detach_params(mod)
    assert mod["main"].params[0].struct_info.shape[0] is n and network[1].training
    network.eval()
    assert [tuple(each.shape) for each in weights["main"]] == [(3,), (3, 4), (3,), (3,)]
    arrays = [each.numpy() for each in weights["main"]]
    assert_close(relax.evaluate(mod, x.numpy(), *arrays), network(x))


def test_dynamo_capture_subgraphs():
    def function(x):
        x = x.log2()
        return x.log2() if x.sum() > 0 else x

    x = torch.tensor([4.0, 16.0])
    vm = relax.VirtualMachine(relax.build(dynamo_capture_subgraphs(function, x), "llvm"), tm.cpu())
    assert len(vm["subgraph_0"](x)) == 2
    assert_close(vm["subgraph_1"](x).numpy(), x.log2())


def test_custom_converters(network):
    def negated(node, importer):
        return importer.block_builder.emit(relax.op.negative(importer.env[node.args[0]]))

    def without_bias(node, importer):
        weight = importer.params[importer.named_modules[node.target].weight]
        return relax.op.linear(importer.retrieve_args(node)[0], weight)

    x = torch.randn(2, 4)
    program = torch.export.export(Function(nn.Hardswish()), (x,))
    mod = from_exported_program(program, custom_convert_map={"hardswish.default": negated})
    assert_close(relax.evaluate(mod, x.numpy())[0], -x)

    traced = torch.fx.symbolic_trace(Function(lambda x: torch.sin(x) + 1))
    mod = from_fx(traced, [((2, 4), torch.float32)], custom_convert_map={"sin": negated})
    assert_close(relax.evaluate(mod, x.numpy()), 1 - x)

    custom = {nn.Linear: without_bias}
    mod = from_fx(
        torch.fx.symbolic_trace(network), [((2, 4), "float32")], custom_convert_map=custom
    )
    assert_close(relax.evaluate(mod, x.numpy()), network[1:](x @ network[0].weight.T))


def test_a_backward_pass_gives_the_gradients():
    class Loss(nn.Module):
        def __init__(self):
            super().__init__()
            pools = nn.MaxPool2d(2), nn.AvgPool2d(2, 1)
            self.net = nn.Sequential(nn.Conv2d(2, 4, 3), nn.GroupNorm(2, 4), nn.ReLU(), *pools)

        def forward(self, x):
            return self.net(x).square().mean()

    torch.manual_seed(0)
    network, x = Loss(), torch.randn(2, 2, 8, 8)
    model = tm.compile_model(_export_forward_backward(torch.export.export(network, (x,))))
    (loss := network(x)).backward()
    gradients = {f"{name}_grad": weight.grad for name, weight in network.named_parameters()}
    got = {name: torch.tensor(array) for name, array in model.run({"x": x}).items()}
    torch.testing.assert_close(got, {"output": loss.detach(), **gradients})

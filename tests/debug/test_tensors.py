import copy

import numpy as np
import onnx
import pytest
from support.looping_model import looping_feeds, looping_model
from support.onnx_graphs import Fed, Graph, assert_same, onnxruntime_outputs
from support.planted_faults import faulty_graph, faulty_kernel

import tensormill as tm
from tensormill.frontend.onnx import from_onnx


def assert_every_tensor_is_right(run, proto, feeds):
    names = [name for node in proto.graph.node for name in node.output]
    exposed = copy.deepcopy(proto)
    del exposed.graph.output[:]
    exposed.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    for name, expected in zip(names, onnxruntime_outputs(exposed, feeds), strict=True):
        assert_same(run[name], expected, 1e-3)


@pytest.fixture(scope="module")
def run(network):
    return tm.debug_model(*network())


def test_sizes_set_the_made_up_inputs():
    g = Graph()
    run = tm.debug_model(g.model(g.Relu(g.input("x", ["n", "m"]))), sizes={"n": 3})
    assert run["x"].shape == (3, 1) and run in [run] and run != {}


def test_each_tensor_has_the_models_layout_whether_or_not_it_was_stored(run, network):
    assert_every_tensor_is_right(run, *network())
    assert run.is_stored("t2_0") and not run.is_stored("t0_0")
    np.testing.assert_array_equal(run["in0"], network()[1]["in0"])
    assert run["w0"].shape == (8, 3, 3, 3)
    assert run.verify()


def test_an_unknown_name_gets_a_suggestion(run):
    with pytest.raises(tm.TVMError, match="no tensor 't2_00'\nhint: did you mean 't2_0'"):
        run["t2_00"]
    with pytest.raises(KeyError, match="that is a node, whose result is 't2_0'"):
        run["relu"]
    assert run.get(3) is None


@pytest.mark.slow
def test_a_faulty_kernels_own_values_are_read(run, network):
    with faulty_kernel("conv"):
        spoiled = tm.debug_model(*network())
    np.testing.assert_allclose(spoiled["t2_0"], run["t2_0"] + 1, rtol=1e-5)
    np.testing.assert_allclose(spoiled["t4_0"], run["t4_0"] + 1, rtol=1e-5)


@pytest.mark.slow
def test_a_value_that_the_compiled_model_does_not_share_comes_with_a_warning(network):
    spoiled = tm.debug_model(*network(), pipeline=faulty_graph("relu"))
    with pytest.warns(UserWarning, match="'t2_0' is the reference's value"):
        spoiled["t2_0"]


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [2, 5])
def test_loops_branches_and_sizes_that_depend_on_data(rounds):
    proto, feeds = looping_model(), looping_feeds(3, rounds)
    run = tm.debug_model(proto, feeds)
    assert_every_tensor_is_right(run, proto, feeds)
    assert run.verify()
    (branch,) = (x for x in proto.graph.node if x.op_type == "If")
    (joined,) = (x.g.node[0].output[0] for x in branch.attribute if x.name == "then_branch")
    if rounds > 3:
        np.testing.assert_array_equal(run[joined], run[branch.output[0]])
    else:
        with pytest.raises(tm.TVMError, match="did not run"):
            run[joined]


@pytest.mark.slow
def test_sequences_and_inputs_that_decide_axes():
    g = Fed()
    parts = g.SplitToSequence(g.drawn(3, 4))
    total = g.ReduceSum(g.SequenceAt(parts, np.array(1)), g.given(np.array([1])))
    proto = g.model(total, parts)
    assert_every_tensor_is_right(tm.debug_model(proto, g.feeds), proto, g.feeds)


@pytest.mark.slow
def test_a_modules_tensors_go_by_their_variables():
    g = Fed()
    mod = from_onnx(g.model(g.Neg(g.Abs(g.drawn(4)))))
    first = next(iter(mod["main"].bindings())).var.name_hint
    np.testing.assert_array_equal(tm.debug_model(mod, g.feeds)[first], np.abs(g.feeds["in0"]))


@pytest.mark.torch
def test_pytorchs_tensors_go_by_node_and_by_path():
    import torch

    torch.manual_seed(0)
    block = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.ReLU())
    module = torch.nn.Sequential(block, torch.nn.Flatten(), torch.nn.Linear(16, 2)).eval()
    x = torch.randn(1, 3, 4, 4)
    with torch.no_grad():
        module[2].weight[1, 5] = torch.nan
        expected = {"0.0": block[0](x), "0": block(x), "relu": block(x), "0.0.bias": block[0].bias}
    run = tm.debug_model(module, example_inputs=x)
    for name, tensor in expected.items():
        assert_same(run[name], tensor.detach().numpy())
    assert run.departure is None
    assert run.nonfinite.source == "2.weight" and run.nonfinite.node.endswith(" of 2")

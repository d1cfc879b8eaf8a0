"""`relay.frontend.from_pytorch`."""

import numpy as np
import pytest
import torch
from torch import nn

import tensormill as tvm
from tensormill import relay

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore::DeprecationWarning")]


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        self.table, self.head = nn.Embedding(6, 4), nn.Linear(4, 5)
        self.stem[1].running_var.uniform_(0.5, 2)

    def forward(self, image, ids):
        features = nn.functional.adaptive_avg_pool2d(self.stem(image), 1)
        features = features.view(features.size(0), -1) + self.table(ids)
        return self.head(features), features


def test_a_traced_module_keeps_its_names_and_its_results():
    torch.manual_seed(0)
    network, image, ids = Network().eval(), torch.randn(2, 3, 6, 6), torch.tensor([5, 1])
    script = torch.jit.trace(network, (image, ids))
    infos = [("input0", image.shape), ("ids", ((2,), "int64"))]
    mod, params = relay.frontend.from_pytorch(script, infos)
    assert set(params) == set(network.state_dict()) - {"stem.1.num_batches_tracked"}
    assert {"nn.conv2d", "nn.batch_norm"} < relay.analysis.list_op_freqs(mod).keys()
    module = tvm.contrib.graph_executor.GraphModule(
        relay.build(mod, "llvm", params=params)["default"](tvm.cpu())
    )
    module.run(input0=image.numpy(), ids=ids.numpy())
    for index, wanted in enumerate(network(image, ids)):
        np.testing.assert_allclose(module.get_output(index).numpy(), wanted.detach(), atol=1e-5)


def test_a_scripted_module_is_imported_too():
    mod, params = relay.frontend.from_pytorch(torch.jit.script(nn.Linear(2, 3)), [("x", (1, 2))])
    assert sorted(params) == ["bias", "weight"]
    assert relay.transform.InferType()(mod)["main"].ret_type.concrete_shape == (1, 3)


def test_a_branch_on_data_is_refused_and_not_baked_in():
    def clipped(x):
        return x if bool(x.sum() > 0) else -x

    with pytest.raises(tvm.TVMError, match="cannot trace"):
        relay.frontend.from_pytorch(torch.jit.script(clipped), [("x", (2,))])
    with pytest.raises(tvm.TVMError, match=r"torch\.jit\.trace"):
        relay.frontend.from_pytorch(nn.ReLU(), [("x", (2,))])

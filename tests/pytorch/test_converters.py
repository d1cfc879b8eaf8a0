"""Each converter against eager PyTorch."""

import pytest
import torch
from support.aten_cases import FAMILIES, Cases
from torch import nn

import tensormill as tm
from tensormill.frontend.torch import decompositions
from tensormill.frontend.torch.complex_numbers import COMPLEX_CONVERTERS
from tensormill.frontend.torch.node import CONVERTERS
from tensormill.frontend.torch.tensors import as_array, as_tensor

pytestmark = pytest.mark.torch

# These change a tensor in place, so a traced graph has `resize` and `atan2.default` for them.
NOT_CONVERTED = {"resize_", "atan2.out"}


def run(model, *tensors):
    feeds = {spec.name: as_array(x) for spec, x in zip(model.inputs, tensors, strict=True)}
    return {name: as_tensor(array) for name, array in model.run(feeds).items()}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_matches_eager(family):
    cases = Cases(FAMILIES[family])
    given = cases.example()
    model = tm.compile_model(cases, example_inputs=(given,))
    torch.testing.assert_close(run(model, *given.values()), cases(given), equal_nan=True)


def test_the_core_operators_are_covered():
    known, missing = {*decompositions.for_export(), *CONVERTERS, *COMPLEX_CONVERTERS}, set()
    for name in torch._C._dispatch_get_all_op_names():
        family, _, overload = name.removeprefix("aten::").partition(".")
        # The trace has the formula of each size, so `sym_size` and its kin need no converter.
        if name.startswith("aten::") and not family.startswith("sym_"):
            target = getattr(getattr(torch.ops.aten, family), overload or "default")
            if torch.Tag.core in target.tags and target not in known:
                missing.add(name.removeprefix("aten::"))
    assert missing == NOT_CONVERTED


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, num_layers=2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(8, 5)
        self.rnn = nn.RNN(5, 2, nonlinearity="relu", bias=False)

    def forward(self, x, state):
        x, (hidden, memory) = self.lstm(x)
        x, state = self.gru(x, state)
        return self.rnn(x)[0], hidden, memory, state


def test_recurrent_layers_are_loops():
    torch.manual_seed(0)
    network, given = Recurrent(), (torch.randn(2, 30, 3), torch.randn(1, 30, 5))
    model = tm.compile_model(network, example_inputs=given)
    torch.testing.assert_close(tuple(run(model, *given).values()), network(*given))
    assert len(model.kernels) < 30


def test_sizes_that_depend_on_data():
    def select(x, count):
        n = count.item()
        torch._check(n >= 0)
        return (
            x[x > 0] * x.masked_select(x > 0).sum(),
            x.nonzero(),
            count.nonzero(),
            torch.ones(n) * x.sum().item(),
        )

    cases = Cases({"select": select})
    model = tm.compile_model(
        cases, example_inputs=({"x": torch.ones(4), "count": torch.tensor(2)},)
    )
    given = {"x": torch.tensor([1.0, -1, 0, 3]), "count": torch.tensor(5)}
    torch.testing.assert_close(run(model, *given.values()), cases(given))
    with pytest.raises(tm.TVMError, match="assertion"):
        run(model, given["x"], torch.tensor(-1))

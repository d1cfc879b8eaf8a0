"""`torch.cond` and `torch.while_loop` in exported programs."""

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import tensormill as tm
from tensormill import relax
from tensormill.frontend.torch import from_exported_program

pytestmark = pytest.mark.torch


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3).requires_grad_(False)

    def forward(self, x):
        def by_size(x):
            return torch.cond(x.shape[0] > 3, torch.sin, self.layer, (x,))

        y, rows = torch.cond(
            x.sum() > 0,
            lambda x: (by_size(x), x[:2].clone()),
            lambda x: (x * x.shape[0], torch.cat([x, x])),
            (x * 2,),
        )
        return y + x, rows.exp()


class Loops(nn.Module):
    def forward(self, x):
        def add_row(at, total):
            torch._check(at >= 0)
            torch._check(at < x.shape[0])
            return at + 1, total * 0.5 + x[at]

        count, total = torch.while_loop(lambda at, _: at < x.shape[0], add_row, (0, x[0] * 0))
        (grown,) = torch.while_loop(lambda y: y.abs().sum() < 50, lambda y: (y * 2,), (x.clone(),))
        return total * count, grown


# PyTorch cannot save a loop that carries an integer.
@pytest.mark.parametrize(
    ("kind", "is_saved"), [(Branches, False), (Branches, True), (Loops, False)]
)
def test_each_path_matches_eager(kind, is_saved, tmp_path):
    torch.manual_seed(0)
    network, sizes = kind(), ({0: Dim("n", min=3)},)
    program = torch.export.export(network, (torch.ones(5, 3),), dynamic_shapes=sizes)
    if is_saved:
        torch.export.save(program, tmp_path / "net.pt2")
    else:
        assert relax.analysis.well_formed(from_exported_program(program))
    model, eager = tm.compile_model(tmp_path / "net.pt2" if is_saved else program), program.module()
    for x in (torch.rand(3, 3), torch.rand(6, 3), -torch.rand(4, 3), torch.full((3, 3), 9.0)):
        assert_close(tuple(map(torch.from_numpy, model.run({"x": x}).values())), eager(x))


def test_a_refusal_names_the_operator_inside_a_branch():
    class Inside(nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, torch.erfinv, torch.sin, (x,))

    with pytest.raises(tm.TVMError, match=r"aten\.erfinv"):
        tm.compile_model(Inside(), example_inputs=torch.ones(3))


def test_each_round_draws_anew():
    class Draws(nn.Module):
        def forward(self, x):
            def shift(at, last, _):
                return at + 1, torch.rand(4), last.clone()

            return torch.while_loop(lambda at, *_: at < 3, shift, (torch.tensor(0), x, x * 2))

    x = -torch.ones(4)
    _, last, former = tm.compile_model(Draws(), example_inputs=x).run({"x": x}).values()
    assert min(*last, *former) >= 0
    assert len({*last, *former}) == 8

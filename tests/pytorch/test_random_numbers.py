"""The random operators of exported programs."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.aten_cases import Cases

import tensormill as tm

pytestmark = pytest.mark.torch

COUNT = 200_000  # the bounds below are more than eight standard errors


def compiled(example, **cases):
    model = tm.compile_model(Cases(cases), example_inputs=({"x": example},))
    return lambda x=example: {
        name.removesuffix("_0"): value for name, value in model.run({"given_x": x}).items()
    }


def test_distributions():
    weights = torch.tensor([[1.0, 0, 3], [0, 2, 0]])
    with pytest.warns(UserWarning, match="dropout in training mode"):
        draw = compiled(
            torch.full([COUNT], 0.25),
            rand=lambda x: torch.rand(COUNT),
            again=lambda x: torch.rand(COUNT),
            half=lambda x: torch.empty_like(x, dtype=torch.half).uniform_(1, 2),
            randn=lambda x: torch.randn_like(x),
            normal=lambda x: torch.normal(3.0, x * 4),
            waits=lambda x: x.clone().exponential_(2),
            dice=lambda x: torch.randint(-2, 3, [COUNT]),
            order=lambda x: torch.randperm(COUNT),
            hits=lambda x: torch.bernoulli(x),
            dropped=lambda x: F.dropout(x, 0.75),
            classes=lambda x: torch.multinomial(weights, COUNT, True),
            pairs=lambda x: torch.multinomial(weights[0].expand(COUNT, 3), 2),
        )
    got = draw()
    assert len({got["rand"].tobytes(), got["again"].tobytes(), draw()["rand"].tobytes()}) == 3
    assert (got["half"].dtype, got["half"].min(), got["half"].max() < 2) == ("float16", 1, True)
    assert (set(got["dice"]), set(got["dropped"])) == ({-2, -1, 0, 1, 2}, {0, 1})
    assert [set(row) for row in got["classes"]] == [{0, 2}, {1}]
    np.testing.assert_array_equal(np.sort(got["order"]), np.arange(COUNT))
    np.testing.assert_array_equal(got["pairs"].sum(1), 2)
    events = [
        (got["rand"] < 0.3, 0.3),
        (got["half"] < 1.5, 0.5),
        (abs(got["randn"]) < 1, 0.6827),
        (got["normal"] < 4, 0.8413),
        (got["waits"] > 1, math.exp(-2)),
        (got["dice"] == -2, 0.2),
        (np.diff(got["order"]) > 0, 0.5),
        (got["hits"], 0.25),
        (got["dropped"], 0.25),
        (got["classes"][0] == 2, 0.75),
        (got["pairs"][:, 0] == 2, 0.75),
    ]
    np.testing.assert_allclose(*zip(*((x.mean(), share) for x, share in events)), atol=0.01)


def test_what_is_no_probability_is_refused():
    draw = compiled(
        torch.ones(2), classes=lambda x: torch.multinomial(x, 1), hits=lambda x: x.bernoulli()
    )
    causes = {(0, 0): "positive sum", (1, math.nan): "sum", (1, -0.5): "negative", (1, 2): "and 1"}
    for weights, cause in causes.items():
        with pytest.raises(tm.TVMError, match=cause):
            draw(np.float32(weights))

"""Real models give on a GPU what they give on the CPU."""

import functools

import numpy as np
import pytest
from support.gpus import RUNNING, require
from support.hub import fetched

import tensormill as tm
from benchmarks import models

pytestmark = [pytest.mark.models, pytest.mark.gpu, pytest.mark.slow]


@functools.cache
def on_the_cpu(path):
    return tm.compile_model(path)


def assert_matches_the_cpu(name, kind, *all_feeds):
    device, path = require(kind), fetched(models.CASES[name].path)
    model = tm.compile_model(path, kind)
    assert model.device == device
    for feeds in all_feeds:
        pairs = zip(model.run(feeds).values(), on_the_cpu(path).run(feeds).values(), strict=True)
        for actual, expected in pairs:
            assert actual.shape == expected.shape
            assert np.linalg.norm(actual - expected) < 1e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize("kind", RUNNING)
def test_minilm_matches_at_every_size_from_one_compile(kind):
    sizes = [(1, 1), (2, 19)]
    assert_matches_the_cpu("minilm", kind, *(models.tokens(*size, padded=True) for size in sizes))


@pytest.mark.parametrize("kind", RUNNING)
def test_resnet18_matches(kind):
    assert_matches_the_cpu("resnet18", kind, models.image())

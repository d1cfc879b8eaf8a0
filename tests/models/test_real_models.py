import numpy as np
import onnx
import pytest
from support.hub import fetched
from support.onnx_graphs import onnxruntime_outputs

import tensormill as tm
from benchmarks import models

pytestmark = pytest.mark.models


def assert_matches(model, proto, feeds):
    for actual, expected in zip(
        model.run(feeds).values(), onnxruntime_outputs(proto, feeds), strict=True
    ):
        assert actual.shape == expected.shape
        assert np.linalg.norm(actual - expected) < 1e-4 * np.linalg.norm(expected)


@pytest.fixture(scope="module")
def minilm():
    proto = onnx.load_model_from_string(fetched(models.minilm).read_bytes())
    return tm.compile_model("hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"), proto


@pytest.fixture(scope="module")
def resnet50():
    path = fetched(models.resnet50)
    return tm.compile_model(path), onnx.load(path)


@pytest.mark.parametrize("length", [1, 7, 128, 200])
@pytest.mark.parametrize("batch", [1, 3])
def test_minilm_matches_at_every_size_from_one_compile(minilm, batch, length):
    feeds = models.tokens(batch, length, padded=True)
    assert length == 1 or not feeds["attention_mask"].all()
    assert_matches(*minilm, feeds)


def test_minilm_refuses_more_tokens_than_it_has_positions(minilm):
    with pytest.raises(tm.TVMError, match="513 is not 512"):
        minilm[0].run(models.tokens(1, 513))


def test_minilm_refuses_a_token_outside_its_vocabulary(minilm):
    feeds = models.tokens(1, 7)
    feeds["input_ids"][0, 3] = 40000
    with pytest.raises(tm.TVMError, match=r"(?s)index 40000 is out of range.*word_embeddings"):
        minilm[0].run(feeds)


def test_resnet50_matches(resnet50):
    assert_matches(*resnet50, models.image())


def test_resnet50_has_one_transposing_kernel_and_no_lone_elementwise_one(resnet50):
    kernels = resnet50[0].kernels
    assert sum("permute_dims" in name for name in kernels) <= 1
    assert all(any(core in name for core in ("conv", "matmul", "pool", "mean")) for name in kernels)
    assert len(kernels) == 53 + 3

"""Real models, in a process with no Python."""

import numpy as np
import onnx
import pytest
from support.deployment import build_driver, run_driver
from support.hub import fetched
from support.onnx_graphs import onnxruntime_outputs

import tensormill as tm
from benchmarks import models

pytestmark = [pytest.mark.models, pytest.mark.toolchain, pytest.mark.slow]

CASES = {
    "resnet50": [models.image()],
    "minilm": [models.tokens(1, 128), models.tokens(2, 19, padded=True)],
}


@pytest.mark.parametrize("name", CASES)
def test_a_c_program_gives_the_right_results(name, tmp_path):
    path, library = fetched(models.CASES[name].path), tmp_path / "libnet.so"
    model = tm.compile_model(path)
    model.export_library(library)
    assert library.stat().st_size - model.constants.nbytes < 10**6
    proto, results = onnx.load(path), run_driver([build_driver(library)], model, *CASES[name])
    for feeds, outputs in zip(CASES[name], results, strict=True):
        for actual, expected in zip(outputs, onnxruntime_outputs(proto, feeds), strict=True):
            assert actual.shape == expected.shape
            assert np.linalg.norm(actual - expected) < 1e-4 * np.linalg.norm(expected)

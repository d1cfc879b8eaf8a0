"""A fixed share of the tests that the onnx package brings. support.onnx_conformance runs all."""

import re
import zlib
from pathlib import Path

import numpy as np
import onnx
import onnx.backend.test
import pytest
from support import onnx_conformance as conformance

from tensormill import relax
from tensormill.base.errors import UnsupportedError
from tensormill.frontend.onnx import backend

CASES = conformance.collect()
DATA = Path(onnx.backend.test.__file__).parent / "data"
EVALUATED_SHARE, COMPILED_SHARE = 4, 48  # one case in so many
# The only cases that do not pass, by a part of their names. docs/onnx.md gives the reasons.
EXCEPTIONS = {
    "ai_onnx_ml|adagrad|adam|momentum|image_decoder|string|strnorm|regex": "refused",
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "refused",
    "bernoulli": "undecidable",
    "^test_(dft_inverse(_opset19)?|attention_4d_causal_fp16_expanded)$": "closer",
}
FAULTS = {
    "shifted": lambda x: x + x.dtype.type(0.002),
    "cut": lambda x: x[1:],
    "retyped": lambda x: x.astype("int8"),
    "undefined": lambda x: x * np.nan,
    "zero": np.zeros_like,
    "opposite": lambda x: 1 - x,
}


def share(one_in):
    return [name for name in CASES if zlib.crc32(name.encode()) % one_in == 0]


def assert_outcome(name, run):
    outcome, detail = conformance.judge(CASES[name], run)
    excused = [excuse for part, excuse in EXCEPTIONS.items() if re.search(part, name)]
    if outcome == "refused" and outcome not in excused:
        raise UnsupportedError(detail)  # which is right only of float64 on a device without it
    assert outcome in ("passed", *excused), detail


@pytest.mark.parametrize("name", share(EVALUATED_SHARE))
@pytest.mark.thinned
def test_the_imported_graph_means_what_onnx_says(name):
    assert_outcome(name, conformance.evaluated_outputs)


@pytest.mark.thinned
@pytest.mark.parametrize("name", share(COMPILED_SHARE))
def test_the_compiled_model_does_too(name):
    assert_outcome(name, conformance.compiled_outputs)


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("test_bernoulli_seed", "undecidable"),
        ("test_bernoulli_expanded", "undecidable"),
        ("test_dft_inverse", "closer"),
        ("test_attention_4d_causal_fp16_expanded", "closer"),
    ],
)
def test_a_case_that_no_specification_decides_can_still_be_wrong(name, outcome):
    case = CASES[name]

    def outcome_after(change):
        return conformance.judge(case, lambda *x: [change(*conformance.compiled_outputs(*x))])[0]

    assert_outcome(name, conformance.compiled_outputs)
    assert outcome_after(lambda ours: ours) == outcome
    assert [fault for fault, change in FAULTS.items() if outcome_after(change) != "wrong"] == []


def test_the_runner_outlives_a_case_that_takes_too_long():
    names, run = ["test_relu", "test_abs"], conformance.evaluated_outputs
    assert [each[1] for each in conformance.judge_all(names, run, 1, 0)] == ["hung", "hung"]


def tensor(path):
    return onnx.numpy_helper.to_array(onnx.load_tensor(path))


@pytest.mark.parametrize(
    "folder",
    [x for x in sorted(DATA.glob("simple/*")) if not re.search("strnorm|gradient", x.name)],
    ids=lambda folder: folder.name,
)
def test_the_simple_models_run_through_the_standard_interface(folder):
    inputs, outputs = (
        list(map(tensor, sorted(folder.glob(f"test_data_set_0/{side}_*.pb"))))
        for side in ("input", "output")
    )
    actual = backend.run_model(onnx.load(folder / "model.onnx"), inputs)
    conformance.assert_expected(list(actual), outputs)


@pytest.mark.models
@pytest.mark.thinned
@pytest.mark.parametrize("path", sorted(DATA.glob("light/*.onnx")), ids=lambda path: path.stem)
def test_the_light_models_run(path):
    prepared = backend.prepare(onnx.load(path))
    shapes = [spec.shape for spec in prepared.model.inputs]
    inputs = [(np.arange(np.prod(x)) / np.prod(x)).reshape(x).astype("float32") for x in shapes]
    expected = tensor(path.with_name(f"{path.stem}_output_0.pb"))
    conformance.assert_expected(*prepared.run(inputs), expected, rtol=2e-3)


def test_the_standard_interface_runs_a_node_on_the_cpu_only():
    node, x = onnx.helper.make_node("Add", ["a", "a"], ["sum"]), np.float32([1, 2])
    assert relax.frontend.onnx.backend.run_node(node, [x, x])["sum"].tolist() == [2, 4]
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA")
    assert backend.is_compatible(CASES["test_relu"].model)
    assert not backend.is_compatible(CASES["test_adam"].model)

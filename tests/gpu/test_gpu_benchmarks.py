"""The benchmarks for GPUs run from end to end, at tiny sizes, with OpenCL as the device."""

import pytest
from support.gpus import require

from benchmarks import gpu_sections, gpus
from benchmarks.models import LEGACY, Exported, image, network
from benchmarks.sections import Settings
from tensormill.runtime.gpu import accelerator, cuda
from tensormill.runtime.gpu.driver import NoDevice


@pytest.fixture
def settings(tmp_path):
    return Settings([], threads=1, rounds=1, seconds=0, folder=tmp_path)


def first_cells(capsys):
    lines = capsys.readouterr().out.splitlines()
    return [line.split("|")[1].strip() for line in lines if line.startswith("| ")]


@pytest.mark.gpu
def test_the_default_matmul_races_a_thread_for_each_output(settings, capsys, monkeypatch):
    require("opencl")
    monkeypatch.setattr(gpus, "clblast_library", lambda: None)  # it compiles for a long time
    gpu_sections.opencl(settings, size=48)
    assert first_cells(capsys) == ["engine", "tensormill", "one thread for each output"]


@pytest.mark.models
@pytest.mark.slow
def test_a_float16_matmul_and_a_model_race_pytorch(settings, capsys):
    require("opencl")
    sizes = {"depths": [1], "embedding_size": 4, "hidden_sizes": [8], "num_labels": 10}
    tiny = network("configured", "ResNetForImageClassification", layer_type="basic", **sizes)
    networks = {"tiny": (Exported("resnet-tiny", tiny, image, LEGACY), tiny)}
    gpu_sections.against_pytorch(settings, "opencl", "cpu", gpus.Matmul(48, "float16", 2), networks)
    assert first_cells(capsys) == ["engine", "tensormill", "PyTorch", "model", "tiny", "tiny"]


def test_without_a_gpu_the_race_says_so(settings, monkeypatch):
    def absent(*_):
        raise NoDevice("no driver")

    monkeypatch.setattr(accelerator, "opened", {})
    monkeypatch.setattr(cuda, "Cuda", absent)
    with pytest.raises(SystemExit, match="there is no cuda device to measure: no driver"):
        gpu_sections.cuda(settings)

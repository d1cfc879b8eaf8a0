"""The package as users install it: in a new environment, away from here, with no compiler."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.hub import fetched
from support.onnx_graphs import onnxruntime_outputs

from benchmarks import models

pytestmark = pytest.mark.packaging

ROOT = Path(__file__).parent.parent


def wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return str(next(folder.glob("*.whl")))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.fixture(scope="module", params=[wheel, git_url])
def tensormill(request, tmp_path_factory):
    """Runs the installed command in its folder, with nothing but its environment on the PATH."""
    folder = tmp_path_factory.mktemp("install")
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    programs, tools = folder / "env" / "bin", folder / "tools"
    tools.mkdir()
    (tools / "git").symlink_to(shutil.which("git"))
    environment = {
        **os.environ,
        "PATH": f"{programs}:{tools}",
        "TENSORMILL_CACHE_DIR": str(folder / "cache"),
    }
    environment.pop("PYTHONPATH", None)
    assert not any(
        shutil.which(name, path=environment["PATH"]) for name in ("cc", "gcc", "clang", "ld")
    )

    def run(*line):
        return subprocess.check_output(line, cwd=folder, env=environment, text=True, timeout=600)

    run("pip", "install", "--quiet", request.param(folder))
    return lambda *words: run("tensormill", *words)


def test_the_demo_runs(tensormill):
    assert "matches the reference evaluation" in tensormill("demo")


def test_minilm_runs(tensormill, tmp_path):
    path, feeds = fetched(models.minilm), models.tokens(2, 9, padded=True)
    np.savez(tmp_path / "in.npz", **feeds)
    tensormill("compile", path, "-o", "minilm.mill")
    tensormill(
        "run", "minilm.mill", "--input", tmp_path / "in.npz", "--output", tmp_path / "out.npz"
    )
    (expected,) = onnxruntime_outputs(onnx.load_model_from_string(path.read_bytes()), feeds)
    np.testing.assert_allclose(
        np.load(tmp_path / "out.npz")["last_hidden_state"], expected, atol=1e-4
    )

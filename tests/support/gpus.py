"""Running code on whichever devices this machine has, real or played by its CPU."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

import tensormill as tm
from tensormill.runtime.gpu import accelerator

# CI installs the software drivers of these two. A machine with a GPU can name its own kinds.
RUNNING = os.environ.get("TENSORMILL_TESTED_GPUS", "opencl vulkan").split()


def require(kind):
    """The device of this kind. Without one the test is skipped, which CI forbids."""
    device = tm.device(kind.split()[0])
    try:
        device.require_present()
    except tm.TVMError as error:
        pytest.skip(str(error))
    return device


@contextmanager
def played_by(kind, driver):
    """Let `driver` be the first device of this kind."""
    with mock.patch.dict(accelerator.opened, {(kind, 0): accelerator.Accelerator(kind, 0, driver)}):
        yield tm.device(kind)


def run_on(kind, func, *args):
    """Build a scheduled function and call it. The result is each array as the call leaves it."""
    device = require(kind)
    given = [tm.runtime.tensor(x, device) if hasattr(x, "ndim") else x for x in args]
    tm.build(func, target=kind)(*given)
    return [each.numpy() for each in given if isinstance(each, tm.runtime.Tensor)]


def under_oclgrind(script, folder):
    """What Oclgrind finds while a Python script runs on OpenCL. Its own status is always 0."""
    if shutil.which("oclgrind") is None:
        pytest.skip("oclgrind is not installed")
    log = Path(folder, "oclgrind.log")
    options = ["--data-races", "--check-api", "--log", str(log)]
    options += ["--build-options", "-cl-opt-disable"]  # or a hoisted load would look like a race
    simulated = "import tensormill as tm; assert 'Oclgrind' in tm.opencl().device_name\n"
    roots = [str(Path(__file__).parents[up]) for up in (1, 2)]
    result = subprocess.run(
        ["oclgrind", *options, sys.executable, "-c", simulated + script],
        env={**os.environ, "PYOPENCL_NO_CACHE": "1", "PYTHONPATH": os.pathsep.join(roots)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return log.read_text()

"""Running code on whichever devices this machine has, real or played by its CPU."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tensormill as tm

RUNNING = ["opencl", "vulkan"]  # CI installs their software drivers


def require(kind):
    """The device of this kind. Without one the test is skipped, which CI forbids."""
    device = tm.device(kind.split()[0])
    try:
        device.require_present()
    except tm.TVMError as error:
        pytest.skip(str(error))
    return device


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
    simulated = "import tensormill as tm; assert 'Oclgrind' in tm.opencl().device_name\n"
    result = subprocess.run(
        ["oclgrind", *options, sys.executable, "-c", simulated + script],
        env={**os.environ, "PYOPENCL_NO_CACHE": "1", "PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return log.read_text()

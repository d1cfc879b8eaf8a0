import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tensormill.base import extras
from tensormill.base.errors import UnsupportedError


def test_each_extra_that_a_hint_names_exists():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert set(extras.EXTRA_OF_PACKAGE.values()) <= project["optional-dependencies"].keys()


@pytest.mark.parametrize("ask", [extras.import_extra, extras.require_extra])
def test_a_missing_package_is_unsupported_and_names_its_extra(ask, monkeypatch):
    monkeypatch.setitem(sys.modules, "wgpu", None)
    with pytest.raises(UnsupportedError, match=r"(?s)this needs the package wgpu.*\[vulkan\]"):
        ask("wgpu", "this")


def test_a_package_that_does_not_load_gives_its_reason(monkeypatch, tmp_path):
    (tmp_path / "pyopencl.py").write_text("raise OSError('libOpenCL.so is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "pyopencl", raising=False)
    with pytest.raises(extras.MissingExtra, match=r"libOpenCL\.so is missing"):
        extras.import_extra("pyopencl", "this")


def test_building_a_plain_kernel_imports_nothing_that_is_slow_to_load():
    program = (
        "import sys, tensormill as tm; from tensormill import te; "
        "tm.build(te.create_prim_func([te.compute((4,), lambda i: i)])); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"ml_dtypes", "onnx"}.intersection(modules)

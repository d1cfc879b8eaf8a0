"""Programs that were written for TVM, and check their own results, run unchanged."""

import operator
import subprocess
import sys
from pathlib import Path

import pytest
from support.gpus import RUNNING, require

import tensormill as tm

NEEDS = {"export_library": pytest.mark.toolchain, "import torch": pytest.mark.models}
PROGRAMS = [
    pytest.param(path, id=path.stem, marks=[m for x, m in NEEDS.items() if x in path.read_text()])
    for path in sorted(Path(__file__).parent.glob("programs/*.py"))
    if not path.name.startswith("gpu_")
]
GPU_PROGRAMS = sorted(Path(__file__).parent.glob("programs/gpu_*.py"))


def python(*arguments, cwd=None):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=cwd)


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.programs
def test_the_program_passes(program):
    result = python("-m", "tensormill.as_tvm", program)
    assert result.returncode == 0, result.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("kind", RUNNING)
@pytest.mark.parametrize("program", GPU_PROGRAMS, ids=lambda path: path.stem)
def test_the_program_passes_on_a_gpu(program, kind):
    require(kind)
    result = python("-m", "tensormill.as_tvm", program, kind)
    assert result.returncode == 0, result.stderr


def test_a_program_gets_its_arguments_its_neighbours_and_its_status(tmp_path):
    (tmp_path / "neighbour.py").write_text("from tvm.tir.transform import Simplify")
    (tmp_path / "p.py").write_text("import sys, neighbour\nprint(sys.argv[1:])\nsys.exit(3)")
    result = python("-m", "tensormill.as_tvm", tmp_path / "p.py", "-x", "a b")
    assert (result.returncode, result.stdout) == (3, "['-x', 'a b']\n")


def test_tvm_is_the_very_same_modules_and_only_on_request():
    program = """
import sys, tensormill.tir, tensormill.schedule
assert "tvm" not in sys.modules
import tensormill.as_tvm
import tvm.tir.schedule.trace, tvm.tir.expr
from tvm.tir import Schedule
assert tvm is tensormill and tvm.tir.expr.Var is tensormill.tir.Var
assert Schedule is tensormill.schedule.Schedule
assert tvm.tir.schedule.trace is sys.modules["tensormill.schedule.trace"]
assert tvm.tir.__name__ == tvm.tir.__spec__.name == "tensormill.tir"
"""
    result = python("-c", program)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("code", "kind", "nearest"),
    [
        ("tm.tir.Schedul", AttributeError, "Schedule"),
        ("tm.tir.Schedule(tm.tir.PrimFunc([], tm.tir.Evaluate(0))).splt", AttributeError, "split"),
        ("tm.tir.transform.Simplfy", AttributeError, "Simplify"),
        ("from tensormill.te import placeholdr", ImportError, "placeholder"),
        ("import tensormill.scrpit", ImportError, "script"),
    ],
)
def test_a_name_that_we_lack_names_the_nearest(code, kind, nearest):
    with pytest.raises(kind, match=f"did you mean '{nearest}'") as caught:
        exec(code)
    assert isinstance(caught.value, tm.TVMError)


def test_every_alias_leads_somewhere():
    from tensormill.base import aliases

    paths = [*aliases.MODULES]
    for package, homes in aliases.NAMES.items():
        paths += [
            f"{package}.{name}".lstrip(".") for names in homes.values() for name in names.split()
        ]
    for path in paths:
        assert operator.attrgetter(path)(tm) is not None


def test_a_test_file_in_tvms_style_runs_by_itself(tmp_path, monkeypatch):
    (tmp_path / "test_it.py").write_text("""
import numpy as np, pytest, tvm, tvm.testing

size = tvm.testing.parameter(1, 2)
small, large = tvm.testing.parameters((1, 10), (2, 20), (3, 30))

@tvm.testing.fixture
def values(size):
    return np.ones(size, "float32")

@tvm.testing.parametrize_targets("llvm", "no-such-device")
def test_copy(target, dev, values):
    tvm.testing.assert_allclose(tvm.nd.array(values, dev).numpy(), values)

@tvm.testing.requires_llvm
def test_together(small, large):
    assert large == 10 * small

@tvm.testing.parametrize_targets
@tvm.testing.known_failing_targets("llvm")
def test_known(target):
    assert False

def test_shapes_do_not_broadcast():
    with pytest.raises(AssertionError):
        tvm.testing.assert_allclose([1, 1], 1)

if __name__ == "__main__":
    tvm.testing.main()
""")
    monkeypatch.setenv("TVM_TEST_TARGETS", "llvm")  # or else each GPU that is here gets a case
    result = python("-m", "tensormill.as_tvm", "test_it.py", "-q", cwd=tmp_path)
    assert "6 passed, 2 skipped, 1 xfailed" in result.stdout, result.stdout + result.stderr

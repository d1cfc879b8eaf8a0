"""Every program in examples/ runs. Each checks its own results."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parent.parent / "examples").glob("*.py"))
NEED_A_C_COMPILER = {"micro_kernel", "new_back_end"}


def case(path):
    marks = [pytest.mark.toolchain] if path.stem in NEED_A_C_COMPILER else []
    return pytest.param(path, id=path.stem, marks=marks)


@pytest.mark.parametrize("example", [case(path) for path in EXAMPLES])
@pytest.mark.programs
def test_the_example_runs(example, tmp_path):
    subprocess.run([sys.executable, example], cwd=tmp_path, check=True)

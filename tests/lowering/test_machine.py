"""A compilation that fails leaves the process sound."""

import subprocess
import sys

PROGRAM = """
import gc
from tensormill.codegen import llvm
from tensormill.target import Target

for _ in range(20):
    try:
        llvm.object_code("define void @llvm.trap() { ret void }", Target("llvm"))
    except RuntimeError as error:
        error.cycle = error
    gc.collect()
print("alive")
"""


def test_an_error_that_is_caught_in_a_cycle_can_be_collected():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True) == "alive\n"

"""Runs the native code in the stored files of one release, beside code that is compiled now.

The first code that a process loads brings the support library for all. `old` or `new` says which.
"""

import json
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

import tensormill as tm
from tensormill import relax, runtime
from tensormill.classic.graph_executor import GraphModule

X = np.arange(4, dtype="float32")
STEPS = np.array([1, 2, 4, 8], "float32")
WEIGHTS = np.array([[1, 2], [3, 4], [5, -6]], "float32")
KERNEL = """
@T.prim_func
def main(A: T.Buffer((4,), "float32")):
    for i in T.parallel(4):
        assert A[i] >= 0, "it is negative"
        A[i] = A[i] - 1
"""


def refusal_of(call, *args):
    try:
        call(*args)
    except tm.TVMError as error:
        return str(error)
    raise AssertionError("it was not refused")


def check_model(path):
    model = tm.load_model(path, threads=2)
    assert repr(model) == "<Model (x: float32[n, 3]) -> (y: float32[n, 2])>"
    for rows in (1, 30_000):
        x = (np.arange(rows * 3, dtype="float32") % 7 - 2).reshape(rows, 3)
        assert_array_equal(model.run({"x": x})["y"], (x @ WEIGHTS).clip(0))
    assert "3" in refusal_of(model.run, {"x": WEIGHTS})


def check_library(path):
    main = relax.VirtualMachine(runtime.load_module(path, threads=2), tm.cpu())["main"]
    for adds, expected in ((True, 2 * X + STEPS), (False, -2 * X)):
        values, total = main(runtime.tensor(X), runtime.tensor(np.array(adds)))
        assert_array_equal(values.numpy(), expected)
        assert total.numpy() == expected.sum()


def old(release):
    check_model(release / "model.mill")
    check_library(release / "library.so")
    check_library(release / "objects.tar")
    executor = GraphModule(runtime.load_module(release / "graph_executor.so")["default"](tm.cpu()))
    executor.run(x=X)
    assert_array_equal(executor.get_output(0).numpy(), X + STEPS)
    known = json.loads((release / "language_model.json").read_text())
    speaker = tm.load_llm(release / "language_model.mill")
    stream = speaker.generate(known["prompt"], max_tokens=len(known["answer"]), temperature=0)
    stream.read()
    assert list(stream.answer.tokens) == known["answer"]


def new(_):
    kernel, values = tm.compile(tm.script.from_source(KERNEL), "llvm"), runtime.tensor(X)
    kernel(values)
    assert_array_equal(values.numpy(), X - 1)
    assert "it is negative" in refusal_of(kernel, values)


if __name__ == "__main__":
    match sys.argv[2]:
        case "opencl":
            check_model(Path(sys.argv[1], "opencl.mill"))
        case first:
            for check in (old, new) if first == "old" else (new, old):
                check(Path(sys.argv[1]))

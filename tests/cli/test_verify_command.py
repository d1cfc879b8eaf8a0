import json

import numpy as np
import onnx
import pytest
from support.onnx_graphs import Graph
from support.planted_faults import faulty_kernel


def test_a_right_model_passes_and_its_tensors_are_written(command, x):
    status, out, _ = command("verify m.onnx -i in.npz --tensor file -o t.npy")
    assert (
        status == 0 and "agrees with the reference" in out and "file: float32[2, 5], min 0" in out
    )
    np.testing.assert_array_equal(np.load("t.npy"), np.maximum(x, 0))
    status, _, err = command("verify m.onnx --tensor fiel")
    assert status == 1 and "did you mean 'file'" in err
    assert command("verify m.onnx -o t.npy")[0] == 2


def test_a_departure_fails_the_check(command):
    with faulty_kernel("relu"):
        status, out, _ = command("verify m.onnx --json")
    record = json.loads(out)
    assert status == 4 and not record["passed"] and record["error"]["kind"] == "failed_check"
    assert "relu" in record["departure"]["kernel"] and record["departure"]["tensor"] == "file"


def test_a_nan_fails_the_check_and_its_nodes_name_stays_text(command):
    g = Graph()
    onnx.save(g.model(g.Add(g.input("x", [2]), float("nan"), name="a, \x1b[2Jb")), "nan.onnx")
    status, out, _ = command("verify nan.onnx")
    assert status == 4 and "NaN first appears in Add node 'a, \\x1b[2Jb'\n  kernel: 'add'" in out


@pytest.mark.programs
def test_a_profile_is_written_as_a_chrome_trace(command):
    status, out, _ = command("profile m.onnx --seconds 0 --json --trace trace.json")
    (kernel,) = json.loads(out)["kernels"]
    with open("trace.json") as file:
        run, call = json.load(file)["traceEvents"]
    assert status == 0 and (call["name"], call["ph"], call["args"]) == (kernel["name"], "X", kernel)
    assert call["dur"] == kernel["milliseconds"] * 1e3 <= run["dur"]

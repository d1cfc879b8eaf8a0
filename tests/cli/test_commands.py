import contextlib
import json
import os
import pty
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support.onnx_graphs import Graph

import tensormill as tm


def test_version_and_help(command):
    assert command("--version") == (0, f"tensormill {tm.__version__}\n", "")
    status, out, _ = command("--help")
    assert status == 0
    assert all(name in out for name in ("compile", "run", "bench", "profile", "demo"))


@pytest.mark.filterwarnings("always")
def test_a_warning_is_one_plain_line(command, tmp_path):
    (tmp_path / "empty.tuning").touch()
    status, _, err = command("compile m.onnx --tuning empty.tuning -o m.mill")
    assert status == 0
    assert err == "warning: nothing in the tuning database applies: it has no schedule\n"


@pytest.mark.programs
def test_demo_checks_and_times_its_network(command):
    status, out, err = command("demo")
    assert (status, err) == (0, "")
    assert "matches the reference evaluation" in out
    assert " ms" in out


@pytest.mark.parametrize("model", ["m.onnx", "m.mill"])
def test_run_writes_the_outputs(command, model, x):
    assert command("compile m.onnx -o m.mill")[0] == 0
    assert command(f"run {model} --input in.npz --output out.npz")[0] == 0
    np.testing.assert_array_equal(np.load("out.npz")["file"], np.maximum(x, 0))


@pytest.mark.parametrize("shape", ["4x5", "4,5", "[4,5]", "4X5"])
def test_shape_fixes_an_input(command, shape):
    command(f"compile m.onnx -o m.mill --shape x={shape}")
    assert tm.load_model("m.mill").inputs[0].shape == (4, 5)


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ("m.onnx", "[1, 5]"),
        ("m.mill --size batch=7", "[7, 5]"),
        ("m.mill --shape x=9x5", "[9, 5]"),
        ("m.onnx --input in.npz", "[2, 5]"),
    ],
)
def test_bench_says_what_it_timed(command, options, shape):
    command("compile m.onnx -o m.mill")
    status, out, _ = command(f"bench {options} --seconds 0 --threads 1")
    assert status == 0
    assert f"x: float32{shape}\nmedian" in out


@pytest.mark.parametrize("model", ["m.onnx", "m.mill"])
def test_profile_prints_a_table_or_json(command, model, x):
    command("compile m.onnx -o m.mill")
    status, out, _ = command(f"profile {model} --seconds 0 --threads 1 --shape x=7x5")
    assert status == 0
    assert all(part in out for part in ("x: float32[7, 5]", "Relu node", "GFLOP/s", "peaks"))
    (kernel,) = json.loads(command(f"profile {model} --seconds 0 -i in.npz --json --trace t")[1])[
        "kernels"
    ]
    assert (kernel["operations"], kernel["bytes"]) == (x.size, 2 * x.nbytes)
    with open("t") as trace:
        assert kernel["name"] in [event["name"] for event in json.load(trace)["traceEvents"]]


def test_a_hub_name_is_downloaded(command, monkeypatch, tmp_path):
    asked = []

    class Hub:
        @staticmethod
        def hf_hub_download(*name):
            asked.append(name)
            return tmp_path / "m.onnx"

    monkeypatch.setitem(sys.modules, "huggingface_hub", Hub)
    assert command("compile hf:owner/repo/onnx/model.onnx -o m.mill")[0] == 0
    assert set(asked) == {("owner/repo", "onnx/model.onnx")}
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    status, _, complaint = command("bench hf:owner/repo/model.onnx")
    assert status == 3 and "pip install 'tensormill[hub]'" in complaint


def test_a_terminal_gets_a_progress_bar(command, tmp_path):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "TENSORMILL_CACHE_DIR": str(tmp_path / "new")}
    line = [sys.executable, "-m", "tensormill", "compile", "m.onnx", "-o", "m.mill"]
    shown = b""
    with subprocess.Popen(line, stderr=theirs, stdout=subprocess.DEVNULL, env=environment) as child:
        os.close(theirs)
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert child.returncode == 0
    assert b"compiling kernels" in shown


def test_inspect_shows_what_a_model_holds_and_whether_it_compiles(command):
    g = Graph()
    proto = g.model(g.Relu(g.MatMul(g.input("x", ["batch", 5]), g.normal(5, 300))))
    onnx.save(proto, "m.onnx")
    status, out, _ = command("inspect m.onnx")
    assert status == 0
    for part in ("input  x: float32[batch, 5]", "1,500 parameters", "1 MatMul", "it compiles"):
        assert part in out
    command("compile m.onnx --target rocm -o m.mill")  # reading it needs no driver
    assert "float32[batch, 300]" in command("inspect m.mill")[1]
    proto.graph.node[1].op_type = "Twirl"
    onnx.save(proto, "m.onnx")
    status, out, err = command("inspect m.onnx")
    assert (status, "Twirl (not supported)" in out, "Twirl: node" in err) == (3, True, True)


def test_an_input_that_decides_axes_is_given_as_a_constant(command, x):
    g = Graph()
    onnx.save(g.model(y := g.ReduceSum(g.input("x", [2, 5]), g.input("a", [1], "int64"))), "m.onnx")
    assert "depends on the value of 'a'" in command("inspect m.onnx")[1]
    assert "--constant" in command("compile m.onnx -o m.mill")[2]
    assert "cannot understand" in command("compile m.onnx -o m.mill --constant a=[1")[2]
    assert command("compile m.onnx -o m.mill --constant a=[1]")[0] == 0
    result = tm.load_model("m.mill").run({"x": x})[y]
    np.testing.assert_allclose(result, x.sum(1, keepdims=True), rtol=1e-5)


def test_quantize_reaches_the_compiler(command, x):
    g = Graph()
    onnx.save(g.model(y := g.MatMul(g.input("x", [2, 64]), g.normal(64, 32))), "m.onnx")
    np.save("x.npy", x := np.resize(x, (2, 64)))
    assert command("run m.onnx -i x.npy -o y.npy --quantize q4")[0] == 0
    expected = tm.compile_model("m.onnx", quantize="q4").run({"x": x})[y]
    np.testing.assert_array_equal(np.load("y.npy"), expected)


def test_demo_saves_its_network(command):
    assert command("demo --save d.onnx") == (0, "wrote d.onnx\n", "")
    onnx.checker.check_model("d.onnx", full_check=True)

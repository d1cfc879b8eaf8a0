"""WebAssembly modules, run by Node through their loader."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import narrow_targets
from support.deployment import (
    assert_runs_right,
    convolutional_network,
    run_driver,
    transformer_block,
)
from support.narrow_targets import WEB, under_node
from support.onnx_graphs import Fed, Graph

import tensormill as tm
from tensormill import dlight, relax, te
from tensormill.base import toolchain
from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.driver.models import build_model
from tensormill.target import Target

pytestmark = pytest.mark.toolchain
EXAMPLE = Path(__file__).parents[2] / "examples" / "node"


def check(folder, proto, *all_feeds, target=WEB):
    model = tm.compile_model(proto, target)
    assert_runs_right(under_node(model, folder), model, proto, *all_feeds)


def test_a_convolutional_network_runs_on_any_batch(tmp_path):
    proto, feeds = convolutional_network()
    check(tmp_path, proto, feeds, {"image": Graph().normal(5, 3, 12, 12)})


@pytest.mark.slow
@pytest.mark.parametrize("target", [WEB, "llvm -mtriple=wasm32"])
def test_a_transformer_block_runs_on_any_length(tmp_path, target):
    proto, feeds = transformer_block()
    check(tmp_path, proto, feeds, {"tokens": Graph().normal(1, 33, 32)}, target=target)


@pytest.mark.parametrize("network", [narrow_targets.quantized_network, narrow_targets.growing_loop])
def test_integer_products_and_control_flow_run(tmp_path, network):
    check(tmp_path, *network())


def test_a_failed_check_is_thrown_and_the_model_runs_again(tmp_path):
    model = tm.compile_model(narrow_targets.checked_lookup(), WEB)
    narrow_targets.assert_failures_are_reported(under_node(model, tmp_path), model)


def test_a_row_of_bytes_may_end_within_a_wide_vector(tmp_path):
    g = Fed()
    x = g.given(g.random.integers(-128, 128, (1, 40, 6, 6), "int8"))
    check(tmp_path, g.model(g.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4)), g.feeds)


def test_libm_and_random_seeds_are_there(tmp_path):
    g = Fed()
    x = g.drawn(64)
    model = tm.compile_model(g.model(g.Sin(x), g.RandomUniformLike(x)), WEB)
    (sines, first), (_, second) = run_driver(under_node(model, tmp_path), model, g.feeds, g.feeds)
    np.testing.assert_allclose(sines, np.sin(g.feeds[x]), rtol=1e-6)
    assert (first != second).all() and ((first >= 0) & (first < 1)).all()


def test_a_matmul_is_made_of_vector_instructions():
    a, b, k = te.placeholder((48, 64)), te.placeholder((64, 32)), te.reduce_axis((0, 64))
    c = te.compute((48, 32), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))
    mod = tm.IRModule({"main": te.create_prim_func([a, b, c])})
    scheduled = dlight.ApplyDefaultSchedule(*dlight.CPU_RULES, target=Target(WEB))(mod)
    code = tm.build(scheduled, target=WEB).get_source("asm")
    assert code.count("f32x4.mul") >= 8 and "v128.load" in code and "f32.mul" not in code


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    """Runs JavaScript beside the loader of `x * scale`, and gives its value or its error."""
    g, folder = Graph(), tmp_path_factory.mktemp("loader")
    proto = g.model(g.Mul(g.input("x", ["n", 2]), g.input('scale "ü"', [])))
    tm.compile_model(proto, WEB).export_library(folder / "a #1.wasm", prefix="net")

    def run(*expressions):
        lines = [
            'import { load } from "./a %231.mjs"; import { readFileSync } from "node:fs";',
            "const model = await load(), floats = (...x) => Float32Array.from(x);",
            """const scale = { 'scale "ü"': floats(3) };""",
            "const run = (x, chosen = model) => Object.values(chosen.run({ x, ...scale }))[0];",
            "const show = (value) => console.log(JSON.stringify(value));",
            *(f"try {{ show({x}); }} catch (e) {{ show(e.message); }}" for x in expressions),
        ]
        (folder / "script.mjs").write_text("\n".join(lines))
        return list(map(json.loads, toolchain.run(["node", "script.mjs"], folder).splitlines()))

    return run


def test_the_loader_describes_the_model_and_grows_its_memory(script):
    inputs, shape, last, kept = script(
        "model.inputs",
        "(globalThis.early = run(floats(9, 1, 2, 3, 4).subarray(1))).shape",
        "run(new Float32Array(1 << 23).fill(2)).data.at(-1)",
        "[...early.data]",
    )
    assert inputs == [
        {"name": "x", "dtype": "float32", "shape": ["n", 2]},
        {"name": 'scale "ü"', "dtype": "float32", "shape": []},
    ]
    assert (shape, last, kept) == ([2, 2], 6, [3, 6, 9, 12])


def test_the_loader_takes_what_a_browser_has(script):
    content = 'readFileSync("a #1.wasm")'
    sources = [content, f"new Response({content})", f"await WebAssembly.compile({content})"]
    sources.append(f'`data:application/wasm;base64,${{{content}.toString("base64")}}`')
    results = script(*(f"[...run(floats(1, 2), await load({each})).data]" for each in sources))
    assert results == [[3, 6]] * 4


def test_the_loader_refuses_bad_inputs(script):
    faults = {
        "model.run({})": "input 'x' is missing",
        "model.run({ y: 1 })": "there is no input 'y'",
        "run([1, 2])": "its data must be a Float32Array",
        "run(new Int32Array(2))": "its data must be a Float32Array",
        "run(floats(1, 2, 3))": "3 elements, which do not fill [1,2]",
        "run({ data: floats(), shape: [-1, 0] })": "must be an array of at most 8 sizes",
        "run({ data: floats(1, 2), shape: [2] })": "must have rank 2, not 1",
        "run({ data: floats(1, 2, 3), shape: [1, 3] })": "must have size 2",
        "run({ data: floats(), shape: [2 ** 32, 0] })": "too large",
        'await load(new Response("", { status: 404 }))': "status 404",
    }
    for message, expected in zip(script(*faults), faults.values(), strict=True):
        assert expected in message


@pytest.mark.parametrize(
    ("callee", "message"),
    [("absent", "needs absent"), ("close", "needs fd_close"), ("sinf", "sinf with other types")],
)
def test_a_call_that_cannot_work_fails_the_export(tmp_path, callee, message):
    def call(x):
        return te.compute(x.shape, lambda i: tm.tir.call_extern("int32", callee, x[i]))

    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorStructInfo([4], "int32"))
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit_te(call, x))
    with pytest.raises(tm.TVMError, match=message):
        build_model(builder.get(), Target(WEB)).export_library(tmp_path / "net.wasm")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("target", "name"), [("llvm", "net.wasm"), (WEB, "libnet.a")])
def test_the_name_must_suit_the_target(tmp_path, target, name):
    g = Graph()
    model = tm.compile_model(g.model(g.Relu(g.input("x", [4]))), target)
    with pytest.raises(InvalidValueError, match=f"has no {Path(name).suffix} files"):
        model.export_library(tmp_path / name)


def test_without_a_compiler_the_export_says_what_to_install(tmp_path, monkeypatch):
    g = Graph()
    model = tm.compile_model(g.model(g.Relu(g.input("x", [4]))), WEB)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(toolchain.ToolchainError, match=r"install clang, lld, wasi-libc.*\[link\]"):
        model.export_library(tmp_path / "net.wasm")


def test_weights_that_32_bits_cannot_address_are_refused(tmp_path, monkeypatch):
    g = Graph()
    model = tm.compile_model(g.model(g.Relu(g.input("x", [4]))), WEB)
    monkeypatch.setattr(type(model), "constants", np.broadcast_to(np.uint8(0), 2**32 + 64))
    with pytest.raises(UnsupportedError, match="4,294,967,360 bytes"):
        model.export_library(tmp_path / "net.wasm")


def test_the_example_draws_an_outline(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    lines = (tmp_path / "outline.mjs").read_text().splitlines()
    programs = {"python": [sys.executable], "tensormill": [sys.executable, "-m", "tensormill"]}
    for first, *words in (shlex.split(line[2:]) for line in lines if line.startswith("//   ")):
        command = [*programs.get(first, [first]), *words]
        printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    disc = np.pad(np.hypot(*np.mgrid[-10:11, -10:11]) < 7, 1)
    windows = np.lib.stride_tricks.sliding_window_view(disc, (3, 3))
    across = np.outer([1, 2, 1], [-1, 0, 1])
    edges = np.hypot(*((windows * taps).sum((2, 3)) for taps in (across, across.T))) > 3
    assert printed.splitlines() == ["".join(row) for row in np.where(edges, "##", "  ")]

"""Folders of plain C: their values, their warnings, their arena, and what is refused."""

import re

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from support.deployment import (
    BAD_ARGUMENT,
    DRIVER,
    RUN_FAILED,
    assert_runs_right,
    convolutional_network,
    run_driver,
    transformer_block,
)
from support.onnx_graphs import Graph, type_of

import tensormill as tm
from tensormill.base import toolchain
from tensormill.base.errors import FileError, UnsupportedError
from tensormill.cli.app import app
from tensormill.codegen.c import plain

STRICT = ("-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror")
COUNTERS = {"index": type_of("int64", ()), "goes_on": type_of("bool", ())}
SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def exported(proto, folder, **options):
    model = tm.compile_model(proto, "c", **options)
    return model, model.export_library(folder)


def driver_of(folder, *options):
    """Built by gcc, once clang too has found nothing to warn of."""
    sources, program = sorted(folder.glob("*.c")), folder / "driver"
    toolchain.run([toolchain.llvm_tool("clang"), *STRICT, "-fsyntax-only", *sources])
    header = f'-DHEADER="{folder / "net.h"}"'
    toolchain.run(["gcc", *STRICT, *options, header, "-o", program, DRIVER, *sources, "-lm"])
    return [program]


def check(proto, folder, *all_feeds, options=SANITIZERS, **tolerance):
    model, result = exported(proto, folder / "net")
    assert_runs_right(driver_of(folder / "net", *options), model, proto, *all_feeds, **tolerance)
    return result


def doubler(shape=(4,), name="x"):
    g = Graph()
    return g.model(g.Mul(g.input(name, list(shape)), 2.0))


@pytest.mark.toolchain
@pytest.mark.parametrize("network", [convolutional_network, transformer_block])
def test_a_network_is_right_under_the_sanitizers(network, tmp_path):
    proto, feeds = network(3)
    check(proto, tmp_path, feeds, feeds)


@pytest.mark.toolchain
def test_branches_and_loops_run_in_the_arena(tmp_path):
    g = Graph()
    x, rounds = g.input("x", [3, 4]), g.input("rounds", [], "int64")

    def swap(index, goes_on, a, b):
        is_large = g.Greater(g.ReduceSum(a, keepdims=0), 0.0)
        halve, keep = g.body(lambda: [g.Mul(a, -0.5)]), g.body(lambda: [g.Identity(b)])
        return (
            g.Identity(goes_on),
            g.If(is_large, then_branch=halve, else_branch=keep),
            g.Identity(a),
        )

    kinds = {**COUNTERS, "a": "float32", "b": "float32"}
    a, b = g.Loop(rounds, "", x, g.Relu(x), body=g.body(swap, **kinds), outputs=2)
    vector = type_of("float32", [4])
    add = g.body(lambda total, row: [g.Add(total, row), g.Tanh(total)], total=vector, row=vector)
    _, rows = g.Scan(np.ones(4, "float32"), a, body=add, num_scan_inputs=1, outputs=2)
    feeds = [{"x": g.normal(3, 4), "rounds": np.array(count)} for count in (0, 1, 4, 5)]
    check(g.model(a, b, rows), tmp_path, *feeds, options=["-O2"])


@pytest.mark.toolchain
def test_weights_that_are_only_dequantized_stay_bytes(tmp_path):
    g = Graph()

    def weights(*shape, axis):
        integers = g.random.integers(-127, 128, shape, dtype="int8")
        return g.DequantizeLinear(integers, g.normal(shape[axis]) / 100, axis=axis)

    y = g.Conv(g.input("x", [1, 8, 4, 4]), weights(16, 8, 3, 3, axis=0), pads=[1] * 4)
    proto = g.model(g.MatMul(g.Flatten(y), weights(256, 30, axis=1)))
    result = check(proto, tmp_path, {"x": g.normal(1, 8, 4, 4)}, options=())
    assert result.flash < 1.1 * (16 * 8 * 9 + 256 * 30)
    assert result.ram <= 2 * 256 * 4


@pytest.mark.toolchain
def test_awkward_names_and_numbers_stay_what_they_are(tmp_path):
    g = Graph()
    x = g.input('*/ "int" {0}??/', [4])
    small, index = g.input("arena", [4], "uint8"), g.input("weights_0", [2], "int64")
    table = np.array([-(2**63), 2**63 - 1, 0, -1])
    outputs = (
        g.Add(x, np.array([np.inf, -0.0, np.nan, 1e-45], "float32")),
        g.Mod(small, np.array([3, 5, 7, 255], "uint8")),
        g.Gather(table, index, name="pick"),
    )
    feeds = {x: g.normal(4), small: np.array([0, 9, 200, 255], "uint8"), index: np.array([0, 1])}
    model, _ = exported(proto := g.model(*outputs), tmp_path / "net")
    driver = driver_of(tmp_path / "net")
    assert_runs_right(driver, model, proto, feeds)
    wrong = {**feeds, index: np.array([0, 9])}, {**feeds, x: g.normal(5)}, feeds
    outside, too_long, afterwards = run_driver(driver, model, *wrong)
    assert outside.status == RUN_FAILED and "9" in outside.message and "pick" in outside.message
    assert too_long == (BAD_ARGUMENT, f"dimension 0 of {x!r} must have size 4, not 5")
    assert afterwards[2].tolist() == table[:2].tolist()


TWO_MODELS = """
#include <assert.h>
#include "first/first.h"
#include "second/second.h"

int main(void) {
  float x[4] = {1, 2, 3, 4}, own[4];
  first_context *first, *another;
  second_context *second;
  assert(!first_create(&first) && !second_create(&second));
  assert(first_create(&another) == FIRST_OUT_OF_MEMORY && !another);
  first_tensor input = {x, 1, {4}}, doubled = {0, 0, {0}}, mine = {own, 1, {4}};
  assert(!first_run(first, &input, &doubled) && !first_run(first, &input, &doubled));
  second_tensor between = {doubled.data, 2, {2, 2}}, result = {0, 0, {0}};
  assert(!second_run(second, &between, &result) && ((float *)result.data)[3] == 16);
  assert(first_run(first, &doubled, &mine) == FIRST_BAD_ARGUMENT); /* it lies in the arena */
  assert(first_run(first, &input, &input) == FIRST_BAD_ARGUMENT);
  assert(first_run(first, 0, &mine) == FIRST_BAD_ARGUMENT && *first_error(first));
  assert(!first_run(first, &input, &mine) && own[2] == 6 && !*first_error(first));
  first_free(first);
  assert(!first_create(&another) && FIRST_ARENA_SIZE == sizeof x);
  return 0;
}
"""


@pytest.mark.toolchain
def test_two_models_share_a_program_and_call_no_library(tmp_path):
    exported(doubler(), tmp_path / "first")
    exported(doubler((2, 2)), tmp_path / "second")
    (tmp_path / "main.c").write_text(TWO_MODELS)
    both, sources = tmp_path / "both.o", sorted(tmp_path.glob("*/*.c"))
    toolchain.run(["gcc", *STRICT, "-fno-stack-protector", "-r", "-o", both, *sources])
    assert toolchain.run(["nm", "--undefined-only", both]).split() == []
    toolchain.run(["gcc", *STRICT, "-o", tmp_path / "main", tmp_path / "main.c", both])
    toolchain.run([tmp_path / "main"])


def test_the_command_needs_no_compiler_and_states_the_arena(tmp_path, monkeypatch):
    onnx.save(doubler(["n", 4]), tmp_path / "model.onnx")
    words = ["compile", "model.onnx", "--target", "c", "-o", "net", "--shape", "x=8x4"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "RAM   128 bytes" in CliRunner().invoke(app, words, catch_exceptions=False).output
    assert "#define NET_ARENA_SIZE 128\n" in (tmp_path / "net" / "net.h").read_text()


def test_the_text_is_the_same_for_any_cpu_and_each_time(tmp_path):
    g = Graph()
    proto = g.model(g.Conv(g.input("x", [1, 16, 12, 12]), g.normal(16, 16, 3, 3)))
    texts = []
    for at, target in enumerate(["c", "c", "c -mtriple=aarch64-linux-gnu -num-cores=7"]):
        result = tm.compile_model(proto, target).export_library(tmp_path / str(at), prefix="net")
        texts.append([path.read_text() for path in result.files])
    assert texts[0] == texts[1] == texts[2]


def unbounded_models():
    g = Graph()
    total = g.ReduceSum(g.Cast(g.NonZero(g.input("x", [5])), to=1), keepdims=0)
    yield pytest.param(g.model(total), "known only as it runs", id="a size inside")
    g = Graph()
    yield pytest.param(g.model(g.NonZero(g.input("x", [5]))), "the output", id="an output")
    yield pytest.param(doubler(["n"]), r"the input x: float32\[n\]", id="an input")
    g = Graph()
    kinds = {**COUNTERS, "y": "float32"}
    grow = g.body(lambda _, goes_on, y: [g.Identity(goes_on), g.Concat(y, y, axis=0)], **kinds)
    grown = g.Loop(g.input("rounds", [], "int64"), "", g.input("x", [2]), body=grow)
    yield pytest.param(g.model(g.ReduceSum(grown, keepdims=0)), "round to round", id="a loop")


@pytest.mark.parametrize(("proto", "reason"), list(unbounded_models()))
def test_memory_without_a_bound_is_refused(proto, reason, tmp_path):
    with pytest.raises(UnsupportedError, match=re.compile(f"{reason}.*--shape", re.DOTALL)):
        exported(proto, tmp_path / "net")
    assert not (tmp_path / "net").exists()


def test_a_failure_leaves_an_earlier_folder_as_it_was(tmp_path, monkeypatch):
    def contents():
        return {path.name: path.read_bytes() for path in (tmp_path / "net").iterdir()}

    def fill_the_disk(*_):
        yield "static const"
        raise OSError(28, "No space left on device")

    exported(doubler(), tmp_path / "net")
    (tmp_path / "net" / "main.c").write_text("the user's own")
    before, g = contents(), Graph()
    other = g.model(g.MatMul(g.input("y", [2, 20]), g.normal(20, 20)))
    with monkeypatch.context() as patch:
        patch.setattr(plain, "array_text", fill_the_disk)
        for name in ("net", "new/inner"):
            with pytest.raises(FileError, match="No space left"):
                exported(other, tmp_path / name)
    assert contents() == before and not (tmp_path / "new").exists()
    exported(other, tmp_path / "net")
    assert contents()["main.c"] == before["main.c"] and contents()["net.h"] != before["net.h"]


def test_the_folders_on_the_way_are_made(tmp_path):
    exported(doubler(), tmp_path / "build" / "net")
    assert (tmp_path / "build" / "net" / "net.h").is_file()

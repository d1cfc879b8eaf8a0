"""What a script relies on: flags, JSON, statuses and quiet pipes."""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import click
import numpy as np
import onnx
import pytest
from support.onnx_graphs import Graph

import tensormill as tm
from tensormill.cli.app import app
from tensormill.cli.status import Status

MANUAL = Path(__file__).parents[2] / "docs" / "cli.md"
COMPILING = {"--target", "--shape", "--constant", "--exact", "--quantize", "--tuning", "--threads"}


def flags_of(command):
    return {flag: each for each in command.params for flag in each.opts if flag.startswith("-")}


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_flags_of_one_name_mean_the_same_in_every_command():
    meanings = defaultdict(set)
    for command in app.commands.values():
        for flag, option in flags_of(command).items():
            assert option.help, f"{command.name} {flag}"
            form = option.name, *option.opts, option.metavar, option.multiple, option.is_flag
            # What is written, or what takes the time, is each command's own to say.
            words = None if option.name in ("output", "seconds") else option.help
            meanings[flag].add((*form, repr(option.type.to_info_dict()), words))
    assert {flag: each for flag, each in meanings.items() if len(each) > 1} == {}


def test_every_command_has_the_shared_flags():
    for name, command in app.commands.items():
        flags = set(flags_of(command))
        assert "--json" in flags or name == "completion"
        takes_model = any(each.metavar == "MODEL" for each in command.params)
        assert flags >= COMPILING or not takes_model or name == "generate", name


def test_the_manual_lists_the_commands_and_the_statuses():
    rows = set(re.findall(r"^\| `?([\w-]+)", MANUAL.read_text(), re.M))
    assert rows >= {*app.commands, *COMPILING, *(str(status.value) for status in Status)}


@pytest.mark.parametrize(
    "name", [x for x, each in app.commands.items() if "--exact" in flags_of(each)]
)
def test_no_command_drops_a_flag_that_a_compiled_model_cannot_take(command, name):
    command("compile m.onnx -o m.mill")
    needed = [each for each in app.commands[name].params if isinstance(each, click.Option)]
    rest = " ".join(f"{each.opts[0]} x.mill" for each in needed if each.required)
    status, _, err = command(f"{name} m.mill --exact {rest}")
    assert (status, "compiled already" in err) == (2, True)


def test_the_shared_flags_reach_the_compiler(command, monkeypatch):
    def compile_model(name, progress, **keywords):
        raise tm.TVMError(json.dumps(keywords, default=str))

    monkeypatch.setattr("tensormill.api.compile.compile_model", compile_model)
    flags = "--target c --shape x=2x5 --constant a=[1] --exact --quantize q8 --tuning t --threads 3"
    assert json.loads(command(f"bench m.onnx {flags}")[2].removeprefix("error: ")) == {
        "target": "c",
        "shapes": {"x": [2, 5]},
        "constants": {"a": [1]},
        "exact": True,
        "quantize": "q8",
        "tuning": "t",
        "threads": 3,
    }


@pytest.mark.parametrize(
    ("line", "part"),
    [
        ("compile m.onnx -o m.mill", {"files": ["m.mill"]}),
        ("compile m.onnx --target c --shape x=2x5 -o build/net", {"prefix": "net", "flash": 0}),
        ("inspect m.onnx", {"operators": {"Relu": 1}, "kernel_calls": 1}),
        (
            "run m.onnx -i in.npz -o y.npz",
            {"outputs": [{"name": "file", "dtype": "float32", "shape": [2, 5]}]},
        ),
        ("bench m.onnx --seconds 0 --threads 1", {"runs": 3, "threads": 1}),
    ],
)
def test_json_is_all_that_is_printed(command, line, part):
    status, out, err = command(f"{line} --json")
    assert (status, err, out.count("\n")) == (0, "", 1)
    assert strict_json(out).items() >= part.items()


def test_json_has_strings_for_numbers_that_it_lacks(command):
    g = Graph()
    onnx.save(g.model(g.Neg(g.input("x", [4]))), "m.onnx")
    np.save("x.npy", np.array([np.nan, np.inf, -np.inf, 0.5], "float32"))
    (output,) = strict_json(command("run m.onnx -i x.npy --json")[1])["outputs"]
    assert output["values"] == ["NaN", "-Infinity", "Infinity", -0.5]


def test_inspect_keeps_what_it_found_beside_the_error(command):
    g = Graph()
    onnx.save(g.model(g.Twirl(g.input("x", [4]))), "m.onnx")
    status, out, _ = command("inspect m.onnx --json")
    found = strict_json(out)
    assert (status, found["unsupported"], found["error"]["kind"]) == (3, ["Twirl"], "unsupported")


@pytest.mark.parametrize(
    ("line", "expected", "message"),
    [
        ("compile absent.onnx -o x.mill", 1, "cannot read absent.onnx: No such file"),
        ("compile in.npz -o x.mill", 1, "in.npz is not an ONNX model"),
        ("compile . -o x.mill", 1, "it has no config.json"),
        ("compile . -o x.so", 2, "a language model is saved as a .mill file"),
        ("compile . -o x.mill --shape x=1", 2, "language model, so --shape cannot apply"),
        ("compile m.onnx -o x.mill --quantize q3", 2, "q3"),
        ("compile m.onnx -o x.mill --cc gcc", 2, "--cc cannot apply"),
        ("compile m.onnx -o x.onnx", 1, "ends in .mill"),
        ("compile m.onnx -o absent/x.mill", 1, "cannot write absent/x.mill"),
        ("compile m.onnx -o x.mill --shape x=big", 2, "cannot understand --shape"),
        ("compile m.onnx -o x.mill --shape x=1x6", 1, "dimension 1 is fixed at 5"),
        ("compile m.onnx -o x.mill --target gpu", 3, "unknown target 'gpu'"),
        ("compile m.onnx", 2, "--output"),
        ("compile hf:owner -o x.mill", 1, "hf:OWNER/REPO/PATH"),
        ("comple m.onnx", 2, "did you mean 'compile'?"),
        ("run m.onnx --input m.onnx --output x.npz", 1, "m.onnx is not an .npz file"),
        ("run m.onnx -i in.npz -o m.onnx", 2, "take the place of the model"),
        ("bench . --seconds 0", 1, "Is a directory"),
        ("bench m.onnx --shape \x1b[2J=1", 1, "\\x1b[2J"),
        ("bench m.onnx --seconds nan", 2, "not a length of time"),
        ("bench m.onnx --threads 0", 2, "--threads"),
        ("bench m.onnx -i in.npz --size batch=2", 2, "either --size or --input"),
        ("bench m.onnx --size bath=2", 1, "did you mean 'batch'?"),
        (f"bench m.onnx --size batch={10**30}", 1, "cannot be made up"),
    ],
)
def test_an_error_is_one_message_with_its_status(command, line, expected, message):
    status, out, err = command(line)
    assert (status, out, err[:7], message in err) == (expected, "", "error: ", True)
    assert sorted(os.listdir()) == ["in.npz", "m.onnx"]
    status, out, again = command(f"{line} --json")
    error = strict_json(out)["error"]
    assert (status, error["status"], again) == (expected, expected, err)
    assert error["message"] in err


def test_a_size_may_not_contradict_a_shape(command):
    command("compile m.onnx -o m.mill")
    assert "the size 4, and 2 by" in command("bench m.mill --shape x=2x5 --size batch=4")[2]


def test_a_failed_check_and_a_crash_have_statuses_of_their_own(command, monkeypatch):
    class Wrong:
        def run(self, feeds):
            return {"scores": np.nan}

    monkeypatch.setattr("tensormill.api.compile.compile_model", lambda *_, **__: Wrong())
    monkeypatch.setattr("tensormill.frontend.onnx.from_onnx", lambda _: {"main": None})
    monkeypatch.setattr("tensormill.relax.evaluate", lambda *_: np.ones(3))
    status, out, _ = command("demo --json")
    assert (status, strict_json(out)["error"]["kind"]) == (4, "failed_check")
    status, out, err = command("bench m.onnx --json")
    assert (status, strict_json(out)["error"]["kind"]) == (70, "internal_error")
    assert "Traceback" in err


def test_names_stay_text(command):
    name = "[red]\x1b[2J\x9b\u202e\nit compiles"
    g = Graph()
    onnx.save(g.model(g.Relu(g.input(name, [name]), name=name)), "m.onnx")
    for line in ("inspect m.onnx", "compile m.onnx -o m.mill", "bench m.mill --seconds 0"):
        status, out, _ = command(line)
        assert status == 0
        assert r"[red]\x1b[2J\x9b\u202e\nit compiles" in out
        assert out.replace("\n", "").isprintable()
        out = command(f"{line} --json")[1]
        assert out[:-1].isprintable() and strict_json(out)["inputs"][0]["name"] == name
    assert command("run m.mill")[2].count("\n") == 2  # the error and its hint


@pytest.mark.parametrize("arguments", [["--help"], ["completion", "zsh"]])
def test_a_closed_pipe_ends_a_command_quietly(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    line = [sys.executable, "-m", "tensormill", *arguments]
    done = subprocess.run(line, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("line", ["--help", "--version", "run -h"])
def test_help_on_a_full_disk_is_a_plain_error(command, monkeypatch, line):
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        status, _, err = command(line)
    assert (status, err) == (1, "error: cannot write to stdout: No space left on device\n")

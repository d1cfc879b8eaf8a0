"""`tensormill generate`, mostly over a stand-in for the compiled model."""

import contextlib
import io
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.numpy import load_file
from support.checkpoints import reference_logits
from support.talkers import Talker, talking, text_files, write_talking_checkpoint

from tensormill.cli import main
from tensormill.llm import LanguageModel, language_model, opening

# The command in a process of its own. It runs SETUP first, and its model never stops talking.
PROGRAM = """
import os, signal, sys
from support.talkers import Talker, talking, text_files
from tensormill.cli import main
from tensormill.llm import language_model, opening
compiled = talking(text_files(), 10**6)
language_model.Decoder, opening.open_model = Talker, lambda *_, **__: compiled
SETUP
main()
"""


@pytest.fixture
def compiled(monkeypatch):
    model = talking(text_files())
    monkeypatch.setattr(language_model, "Decoder", Talker)
    monkeypatch.setattr(opening, "open_model", lambda *_, **__: model)
    return model


@pytest.fixture
def command(compiled, monkeypatch, capsys):
    def run(*arguments, says="", stdin=""):
        compiled.script = LanguageModel(compiled).tokenizer.encode(says).ids[1:]
        monkeypatch.setattr(sys, "argv", ["tensormill", "generate", "m", *arguments])
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return run


def started(*arguments, setup="", **files):
    line = [sys.executable, "-c", PROGRAM.replace("SETUP", setup), "generate", "m", *arguments]
    files = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | files
    return subprocess.Popen(line, cwd=Path(__file__).parent.parent, **files)


@pytest.mark.parametrize(
    ("arguments", "stdin"), [(["-p", "one", "--prompt", "two"], ""), ([], "one\n\ntwo\n")]
)
def test_answers_go_to_stdout_and_speeds_to_stderr(command, arguments, stdin):
    status, out, err = command(*arguments, stdin=stdin, says="hello\x1b 🦀</s></s>")
    assert (status, out) == (0, "hello\x1b 🦀\n\n")
    first, second = err.splitlines()
    assert (first.count("tokens/s"), "more from the cache" in second) == (2, True)


def test_the_options_reach_the_model(command, compiled):
    options = "--json --temperature 0.9 --top-k 30 --top-p 0.8 --seed 3 --max-tokens 9 --system s"
    _, out, err = command("-p", "-", *options.split(), stdin="one\ntwo")
    stream = LanguageModel(compiled).generate(
        "one\ntwo", system="s", temperature=0.9, top_k=30, top_p=0.8, seed=3, max_tokens=9
    )
    record = json.loads(out)
    assert (record["text"], record["tokens"]) == (stream.read(), stream.answer.tokens)
    assert (record["ending"], "cut off by --max-tokens" in err) == ("max_tokens", True)
    assert command("-p", "x", "--raw", "--stop", "o t", says="one two three")[1] == "one tw\n"


@pytest.mark.filterwarnings("always")
def test_the_end_of_the_context_is_a_warning(command):
    status, _, err = command("--raw", "-p", "x" * 390)
    assert status == 0
    assert err.startswith("warning: the answer is cut off at the model's context length of 400")


@pytest.mark.parametrize(
    ("arguments", "message", "expected"),
    [
        (["-p", "x", "--top-p", "0"], "top_p must be", 1),
        (["-p", "x", "--temperature", "nan"], "temperature must be", 1),
        (["-p", "x" * 400], "context length of 400", 1),
        ([], "there is no prompt", 2),
    ],
)
def test_an_error_is_one_message(command, arguments, message, expected):
    status, out, err = command(*arguments)
    assert (status, out, err[:7], message in err) == (expected, "", "error: ", True)


@pytest.mark.programs
def test_a_terminal_gets_a_chat_and_no_control_codes():
    ours, theirs = pty.openpty()
    said = "a\x1b[2J\x9b\x07\tb\u200d</s>"
    setup = f"""
tokenizer = language_model.LanguageModel(compiled).tokenizer
compiled.script = tokenizer.encode({said!a}).ids[1:]
"""
    shown = b""
    with started(setup=setup, stdin=theirs, stdout=theirs) as child:
        os.close(theirs)
        os.write(ours, b"hello\n\x04")
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(ours, 4096):
                shown += chunk
        assert (child.wait(), child.stderr.read().count(b"> ")) == (0, 2)
    os.close(ours)
    assert shown.decode().endswith("a\\x1b[2J\\x9b\\x07\tb\u200d\r\n")


@pytest.mark.programs
def test_a_closed_pipe_and_ctrl_c_end_an_answer_quietly():
    with started("-p", "x") as piped, started("-p", "x") as interrupted:
        assert piped.stdout.read(5) and interrupted.stdout.read(5)
        piped.stdout.close()
        interrupted.send_signal(signal.SIGINT)
        assert (piped.wait(), piped.stderr.read()) == (141, b"")
        out, err = interrupted.communicate()
        assert (interrupted.returncode, out[-1:], err) == (130, b"\n", b"")


@pytest.mark.programs
@pytest.mark.parametrize(
    "setup",
    [
        """
class FailingImport:
    def find_spec(self, name, *_):
        if name == "click":
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError("as an extension module would") from None
sys.meta_path.insert(0, FailingImport())
""",
        """
class Finalized:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
opening.open_model = lambda *_, **__: Finalized() and compiled
""",
        """
def swallowing(*_, **__):
    try:
        signal.raise_signal(signal.SIGINT)
    except:
        return compiled
opening.open_model = swallowing
""",
    ],
    ids=["import", "finalizer", "swallowed"],
)
def test_ctrl_c_is_not_lost_or_disguised(setup):
    with started("-p", "x", setup=setup) as child:
        try:
            assert (child.communicate(timeout=60)[1], child.returncode) == (b"", 130)
        finally:
            child.kill()  # its model never stops talking


@pytest.mark.programs
def test_a_saved_model_chats_as_numpy_does_and_imports_no_compiler(tmp_path):
    folder, saved = write_talking_checkpoint(tmp_path / "tiny"), tmp_path / "tiny.mill"
    weights = load_file(folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    line = [sys.executable, "-X", "importtime", "-m", "tensormill"]
    subprocess.run([*line, "compile", folder, "-o", saved], check=True, capture_output=True)
    folder.rename(tmp_path / "gone")
    line += ["generate", saved, "-p", "one", "-p", "two", "--max-tokens", "9", "--json"]
    done = subprocess.run(line, check=True, capture_output=True, text=True)
    first, second = map(json.loads, done.stdout.splitlines())
    assert second["reused_tokens"] >= len(first["prompt_tokens"])
    for answer in (first, second):
        logits = reference_logits(weights, answer["prompt_tokens"] + answer["tokens"][:-1], config)
        assert logits[-len(answer["tokens"]) :].argmax(-1).tolist() == answer["tokens"]
    imported = {each.rpartition("|")[2].strip() for each in done.stderr.splitlines()}
    assert "tensormill.llm.decoder" in imported
    assert not imported & {"tensormill.relax", "onnx", "torch", "huggingface_hub", "rich.progress"}

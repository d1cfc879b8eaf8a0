import os
import subprocess
import sys

import pytest

HEAVY = {"numpy", "onnx", "llvmlite", "rich", "pydantic", "tensormill.ir", "tensormill.runtime"}


def asking(words):
    """The environment in which bash's script asks for what follows `words`."""
    count = str(words.count(" ") + 1)
    line = f"tensormill {words}"
    return {"_TENSORMILL_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": count}


@pytest.mark.parametrize(
    ("words", "answers"),
    [
        ("comp", ["plain,compile", "plain,completion"]),
        ("bench m.onnx --shape wrong --th", ["plain,--threads"]),
        ("compile m.onnx -o absent/m.mill --quantize ", ["plain,q8", "plain,q4"]),
        ("compile m.onnx --target cu", ["plain,cuda"]),
        ("run m", ["file,m"]),
        ("run m.onnx -i i", ["file,i"]),
    ],
)
def test_tab_completes(command, monkeypatch, words, answers):
    for name, value in asking(words).items():
        monkeypatch.setenv(name, value)
    status, out, err = command("")
    assert (status, out.split(), err) == (0, answers, "")


@pytest.mark.parametrize(
    ("arguments", "words"), [(["--help"], None), ([], "compile m.onnx --target ")]
)
def test_help_and_completion_import_nothing_heavy(arguments, words):
    line = [sys.executable, "-X", "importtime", "-m", "tensormill", *arguments]
    environment = os.environ | (asking(words) if words else {})
    done = subprocess.run(line, env=environment, capture_output=True, text=True, check=True)
    imported = {each.rpartition("|")[2].strip() for each in done.stderr.splitlines()}
    assert "tensormill.cli.app" in imported
    assert imported & HEAVY <= ({"numpy", "tensormill.runtime"} if words else set())


@pytest.mark.programs
def test_bash_takes_the_script():
    script = """
        eval "$(tensormill completion bash)"
        COMP_WORDS=(tensormill insp) COMP_CWORD=1
        $(complete -p tensormill | sed 's/.*-F //')
        echo "${COMPREPLY[@]}"
    """
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    answer = subprocess.check_output(["bash", "-c", script], env=os.environ | {"PATH": path})
    assert answer == b"inspect\n"

"""The command `generate`, and what `compile` does with a language model."""

from __future__ import annotations

import io
import json
import os
import re
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tensormill.base.errors import FileError, InvalidValueError
from tensormill.cli.common import Quantize, TargetName, Threads, progress_bar, say
from tensormill.llm import load_llm
from tensormill.llm.options import Options

if TYPE_CHECKING:
    from tensormill.llm.stream import Answer, Stream

# Narrower than `printable`: prose needs tabs, joiners, and spaces that do not break.
_CONTROL_CODE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_CLOSED_PIPE = 141  # as a shell reports SIGPIPE


def generate(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A Hugging Face name, a folder or a .mill file.")
    ],
    prompt: Annotated[
        list[str] | None,
        typer.Option(
            "--prompt",
            "-p",
            help="A turn; - is all of stdin. May be repeated. Without it, each line is a turn.",
        ),
    ] = None,
    system: Annotated[str | None, typer.Option(help="A system message.")] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Continue the text, with no chat template.")
    ] = False,
    max_tokens: Annotated[int | None, typer.Option(help="The most tokens in an answer.")] = None,
    temperature: Annotated[
        float | None, typer.Option(help="0 is greedy. The default is the model's own.")
    ] = None,
    top_k: Annotated[int | None, typer.Option(help="Draw from this many likeliest tokens.")] = None,
    top_p: Annotated[
        float | None, typer.Option(help="Draw from the likeliest tokens that add up to this.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Makes the draws repeatable.")] = None,
    stop: Annotated[
        list[str] | None, typer.Option(help="End an answer before this text. May be repeated.")
    ] = None,
    quantize: Quantize = None,
    target: TargetName = None,
    threads: Threads = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a line of JSON for each answer, once it is whole.")
    ] = False,
) -> None:
    """Ask a language model, or chat with it. The answer goes to stdout, and its speed to stderr."""
    # These are checked before the wait for the compiler.
    options = Options(max_tokens, temperature, top_k, top_p, seed, stop or None)
    # Bytes that are not text reach the prompt's own check, as those of an argument do.
    for file, errors in ((sys.stdin, "surrogateescape"), (sys.stdout, "backslashreplace")):
        if isinstance(file, io.TextIOWrapper):
            file.reconfigure(errors=errors)
    with progress_bar("opening the model") as progress:
        loaded = load_llm(model, target, quantize=quantize, threads=threads, progress=progress)
    chat = loaded.chat(system, raw=raw, **vars(options))
    for turn in _turns(prompt):
        stream = chat.send(turn)
        if as_json:
            stream.read()
            _write(json.dumps(_record(stream.answer)) + "\n")
        else:
            _show(stream)
        say(_speed(stream.answer), to=sys.stderr)


def compile_language_model(
    name: str, output: Path, target: str | None, quantize: str | None
) -> None:
    started = time.perf_counter()
    with progress_bar("opening the model") as progress:
        model = load_llm(name, target, quantize=quantize, progress=progress)
    model.save(output)
    say(f"wrote {output} in {time.perf_counter() - started:.1f} s")
    size = output.stat().st_size / 1e6
    say(f"  {size:,.0f} MB, with a context length of {model.context_length:,} tokens")


def _turns(prompts: list[str] | None) -> Iterator[str]:
    stdin = sys.stdin or io.StringIO()
    if prompts:
        yield from (stdin.read() if prompt == "-" else prompt for prompt in prompts)
        return
    lines = _typed_lines() if stdin.isatty() else stdin
    turns = (line.rstrip("\r\n") for line in lines if line.strip())
    if (first := next(turns, None)) is not None:
        yield from chain([first], turns)
    elif not stdin.isatty():
        raise InvalidValueError("there is no prompt", hint="give --prompt TEXT, or lines on stdin")


def _typed_lines() -> Iterator[str]:
    say("Each line is a turn. Ctrl-D or Ctrl-C ends the chat.", to=sys.stderr)
    while True:
        print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            say("", to=sys.stderr)
            return
        yield line


def _show(stream: Stream) -> None:
    """A terminal gets control codes spelled out. A file or a pipe gets the exact text."""
    is_terminal, is_line_open = sys.stdout.isatty(), False
    try:
        for piece in stream:
            shown = _CONTROL_CODE.sub(_spelled, piece) if is_terminal else piece
            # The line ends before a warning about the answer's end can follow it.
            is_line_open = stream.answer.ending is None
            _write(shown if is_line_open else f"{shown}\n")
    finally:
        if is_line_open or (stream.answer.ending and not stream.answer.text):
            _write("\n")


def _spelled(code: re.Match[str]) -> str:
    return repr(code[0])[1:-1]


def _write(text: str) -> None:
    try:
        print(text, end="", flush=True)
    except OSError as error:
        # Python would try the unwritten text again as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise typer.Exit(_CLOSED_PIPE) from None
        raise FileError(f"cannot write the answer: {error.strerror}") from None


def _record(answer: Answer) -> dict[str, object]:
    return asdict(answer) | {
        "tokens_per_second": answer.tokens_per_second,
        "prompt_tokens_per_second": answer.prompt_tokens_per_second,
    }


def _speed(answer: Answer) -> str:
    def described(count: int, rate: float | None) -> str:
        return f"{count:,} token{'s' * (count != 1)}" + (f", {rate:.1f} tokens/s" if rate else "")

    read = len(answer.prompt_tokens) - answer.reused_tokens
    parts = [
        f"prompt: {described(read, answer.prompt_tokens_per_second)}"
        + f" ({answer.reused_tokens:,} more from the cache)" * bool(answer.reused_tokens),
        f"answer: {described(len(answer.tokens), answer.tokens_per_second)}"
        + " (cut off by --max-tokens)" * (answer.ending == "max_tokens"),
    ]
    return "; ".join(parts)

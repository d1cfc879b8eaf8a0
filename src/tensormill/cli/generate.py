"""The command `generate`."""

from __future__ import annotations

import io
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import chain
from typing import TYPE_CHECKING, Any

import click

from tensormill.cli import options
from tensormill.cli.failures import UsageError
from tensormill.cli.output import counted, is_terminal, remark, say_json, write
from tensormill.cli.request import ModelRequest

if TYPE_CHECKING:
    from tensormill.llm.stream import Answer, Stream

# Narrower than `printable`: prose needs tabs, joiners, and spaces that do not break.
_CONTROL_CODE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@click.command(short_help="Ask a language model, or chat with it.")
@click.option(
    "--prompt",
    "-p",
    "prompts",
    multiple=True,
    help="A turn; - is all of stdin. Repeatable. Without it, each line is a turn.",
)
@click.option("--system", help="A system message.")
@click.option("--raw", is_flag=True, help="Continue the text, with no chat template.")
@click.option("--max-tokens", type=int, metavar="N", help="The most tokens in an answer.")
@click.option(
    "--temperature", type=float, metavar="T", help="0 is greedy. The default is the model's own."
)
@click.option("--top-k", type=int, metavar="N", help="Draw from the N likeliest tokens.")
@click.option(
    "--top-p", type=float, metavar="P", help="Draw from the likeliest tokens that add up to P."
)
@click.option(
    "--repetition-penalty", type=float, metavar="R", help="Above 1, used tokens get less likely."
)
@click.option("--seed", type=int, metavar="N", help="Makes random draws repeatable.")
@click.option("--stop", multiple=True, help="End an answer before this text. Repeatable.")
@options.request(options.model_name, options.target, options.quantize, options.threads)
@options.as_json
def generate(
    request: ModelRequest,
    prompts: Sequence[str],
    system: str | None,
    raw: bool,
    stop: Sequence[str],
    as_json: bool,
    **sampling: Any,
) -> None:
    """Ask a language model, or chat with it. The answer goes to stdout, and its speed to stderr.

    MODEL is a Hugging Face name, a folder or a .mill file. With --json, each answer is one line,
    which comes once it is whole.
    """
    from tensormill.llm.options import Options

    # These are checked before the wait for the compiler.
    settings = Options(**sampling, stop=list(stop) or None)
    # Bytes that are not text reach the prompt's own check, as those of an argument do.
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="surrogateescape")
    chat = request.open_language_model().chat(system, raw=raw, **vars(settings))
    for turn in _turns(prompts):
        stream = chat.send(turn)
        if as_json:
            stream.read()
            say_json(_record(stream.answer))
        else:
            _show(stream)
        remark(_speed(stream.answer))


def _turns(prompts: Sequence[str]) -> Iterator[str]:
    stdin = sys.stdin or io.StringIO()
    if prompts:
        yield from (stdin.read() if prompt == "-" else prompt for prompt in prompts)
        return
    lines = _typed_lines() if stdin.isatty() else stdin
    turns = (line.rstrip("\r\n") for line in lines if line.strip())
    if (first := next(turns, None)) is not None:
        yield from chain([first], turns)
    elif not stdin.isatty():
        raise UsageError("there is no prompt", hint="give --prompt TEXT, or lines on stdin")


def _typed_lines() -> Iterator[str]:
    remark("Each line is a turn. Ctrl-D or Ctrl-C ends the chat.")
    while True:
        print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            remark("")
            return
        yield line


def _show(stream: Stream) -> None:
    """A terminal gets control codes spelled out. A file or a pipe gets the exact text."""
    is_watched, is_line_open = is_terminal(sys.stdout), False
    try:
        for piece in stream:
            shown = _CONTROL_CODE.sub(_spelled, piece) if is_watched else piece
            # The line ends before a warning about the answer's end can follow it.
            is_line_open = stream.answer.ending is None
            write(shown if is_line_open else f"{shown}\n")
    finally:
        if is_line_open or (stream.answer.ending and not stream.answer.text):
            write("\n")


def _spelled(code: re.Match[str]) -> str:
    return repr(code[0])[1:-1]


def _record(answer: Answer) -> dict[str, object]:
    return asdict(answer) | {
        "tokens_per_second": answer.tokens_per_second,
        "prompt_tokens_per_second": answer.prompt_tokens_per_second,
    }


def _speed(answer: Answer) -> str:
    def described(count: int, rate: float | None) -> str:
        return counted(count, "token") + (f", {rate:.1f} tokens/s" if rate else "")

    read = len(answer.prompt_tokens) - answer.reused_tokens
    parts = [
        f"prompt: {described(read, answer.prompt_tokens_per_second)}"
        + f" ({answer.reused_tokens:,} more from the cache)" * bool(answer.reused_tokens),
        f"answer: {described(len(answer.tokens), answer.tokens_per_second)}"
        + " (cut off by --max-tokens)" * (answer.ending == "max_tokens"),
    ]
    return "; ".join(parts)

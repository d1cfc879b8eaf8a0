"""What a command prints. Results go to stdout; remarks, progress and errors go to stderr."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any, TextIO

from tensormill.base.errors import FileError
from tensormill.base.text import printable
from tensormill.cli.status import Status


def report(as_json: bool, record: object, lines: Iterable[str]) -> None:
    """A command's result, in the form that was asked for."""
    if as_json:
        say_json(record)
    else:
        say(*lines)


def say(*lines: str) -> None:
    write("".join(f"{printable(line)}\n" for line in lines))


def say_json(record: object) -> None:
    """One line of strict JSON. `record` may hold dataclasses, paths and NumPy's values."""
    write(json.dumps(_plain(record), allow_nan=False) + "\n")


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # the string "NaN", "Infinity" or "-Infinity"
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def write(text: str) -> None:
    """Exactly `text`, at once. If its reader has gone, the command ends without a word."""
    try:
        print(text, end="", flush=True)
    except OSError as error:
        _discard(sys.stdout)
        if isinstance(error, BrokenPipeError):
            sys.exit(Status.CLOSED_PIPE)
        raise FileError(f"cannot write to stdout: {error.strerror}") from None


def remark(text: str) -> None:
    if sys.stderr is None:  # `print` would take that for stdout
        return
    try:
        print("\n".join(map(printable, text.split("\n"))), file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Python would try the unwritten text again as it exits, and complain."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def is_terminal(stream: IO[str] | None) -> bool:
    return stream is not None and stream.isatty()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@contextmanager
def progress_bar(first_step: str) -> Iterator[Callable[[int, int], None] | None]:
    """The `progress` of a compile, which draws on stderr if that is a terminal."""
    if not is_terminal(sys.stderr):
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(first_step, total=None)
        yield lambda done, total: bar.update(
            task, description="compiling kernels", completed=done, total=total
        )

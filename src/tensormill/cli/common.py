"""What the commands share: their options, and a safe way to print."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from tensormill.api.locate import locate
from tensormill.base.files import reading
from tensormill.runtime import mill_file

ModelName = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="An .onnx, .pt2 or .mill file, or hf:OWNER/REPO/PATH."),
]
TargetName = Annotated[
    str | None,
    typer.Option(
        "--target", help='Such as "cuda" or "llvm -mcpu=haswell". The default is this CPU.'
    ),
]
ShapeOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--shape", metavar="NAME=1x3x224x224", help="The shape of an input. May be repeated."
    ),
]
ConstantOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--constant",
        metavar="NAME=[0,1]",
        help="A value to compile in for an input. May be repeated.",
    ),
]
Threads = Annotated[int | None, typer.Option("--threads", help="The default is every usable core.")]
OptionalInputs = Annotated[
    Path | None,
    typer.Option("--input", "-i", help="An .npz file of inputs. Without it they are made up."),
]
Quantize = Annotated[
    str | None, typer.Option("--quantize", metavar="q8|q4", help="Keep weights in 8 or 4 bits.")
]
Tuning = Annotated[
    Path | None, typer.Option("--tuning", help="A database that `tensormill tune` has written.")
]


def printable(text: str) -> str:
    """Names from a model may hold escape codes, which must not reach the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def say(text: str, to: Any = None) -> None:
    print(printable(text), file=to)


@contextmanager
def progress_bar(first_step: str) -> Iterator[Callable[[int, int], None] | None]:
    """The `progress` of a compile, which draws on stderr if that is a terminal."""
    if not (sys.stderr and sys.stderr.isatty()):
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
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(first_step, total=None)
        yield lambda done, total: bar.update(
            task, description="compiling kernels", completed=done, total=total
        )


def is_compiled(name: str) -> bool:
    path, _ = locate(name)
    with reading(path) as file:
        return file.read(len(mill_file.MAGIC)) == mill_file.MAGIC or name.lower().endswith(".mill")

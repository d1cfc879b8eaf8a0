"""The flags that commands share, each declared once.

This file and those of the commands import neither NumPy nor the compiler until a command runs, so
that `--help` and completion are quick.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import os
from collections.abc import Callable
from json import loads
from pathlib import Path
from typing import Any

import click

from tensormill.base.errors import FileError
from tensormill.base.shapes import parse_shape
from tensormill.cli.assignments import parse_assignments, parse_size
from tensormill.cli.failures import UsageError
from tensormill.cli.request import ModelRequest

Function = Callable[..., Any]
Decorator = Callable[[Function], Function]

# The commands check paths themselves, so that a missing file is bad input and not bad usage.
PATH = click.Path(readable=False, path_type=Path)
_NAME_OR_PATH = click.Path(readable=False)


def _assignments(
    flag: str, name: str, parse: Callable[[str], Any], example: str, help: str
) -> Decorator:
    def parsed(context: click.Context, _: object, texts: tuple[str, ...]) -> dict[str, Any]:
        given = () if context.resilient_parsing else texts
        return parse_assignments(flag, given, parse, example, not example.startswith("[NAME=]"))

    return click.option(flag, name, multiple=True, callback=parsed, metavar=example, help=help)


def _complete_target(_context: object, _option: object, start: str) -> list[str]:
    from tensormill.target.kinds import BUILT_IN

    return [kind for kind in BUILT_IN if kind.startswith(start)]


def _require_finite(_context: object, _option: object, value: float | None) -> float | None:
    if value is not None and not 0 <= value < math.inf:
        raise click.BadParameter(f"{value:g} is not a length of time.")
    return value


model_name = click.argument("name", metavar="MODEL", type=_NAME_OR_PATH)
target = click.option(
    "--target",
    metavar="TARGET",
    shell_complete=_complete_target,
    help='Such as cuda, or "llvm -mcpu=haswell". The default is this CPU.',
)
shapes = _assignments(
    "--shape", "shapes", parse_shape, "[NAME=]1x3x224x224", "The shape of an input. Repeatable."
)
constants = _assignments(
    "--constant",
    "constants",
    loads,
    "NAME=[0,1]",
    "A value to compile in for an input. Repeatable.",
)
threads = click.option(
    "--threads",
    type=click.IntRange(min=1),
    metavar="N",
    help="Run on N threads. The default is every usable core.",
)
exact = click.option(
    "--exact", is_flag=True, help="Round less: no Winograd's method, no folded scales."
)
quantize = click.option(
    "--quantize",
    type=click.Choice(["q8", "q4"], case_sensitive=False),
    help="Keep weights in 8 or 4 bits.",
)
tuning = functools.partial(
    click.option,
    "--tuning",
    type=PATH,
    metavar="FILE",
    help="The database of schedules, which `tensormill tune` fills.",
)
given_inputs = click.option(
    "--input",
    "-i",
    "input_files",
    type=_NAME_OR_PATH,
    multiple=True,
    metavar="[NAME=]FILE",
    help="An .npz file of inputs by name, or an .npy file of one. Repeatable.",
)
sizes = _assignments(
    "--size",
    "sizes",
    parse_size,
    "batch=8",
    "The size of an open dimension in inputs that are made up. Repeatable.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, and only JSON.")


def require_folder(path: Path) -> None:
    if not os.path.isdir(path.parent):
        raise FileError(f"cannot write {path}: there is no folder {path.parent}")


def destination(*flags: str, metavar: str, help: str, **settings: Any) -> Decorator:
    """A path to write. If its folder is missing, that is said before the wait for the compiler."""

    def checked(context: click.Context, _: object, path: Path | None) -> Path | None:
        if path and not context.resilient_parsing:
            require_folder(path)
        return path

    settings.setdefault("callback", checked)
    return click.option(*flags, type=PATH, metavar=metavar, help=help, **settings)


def output(help: str, **settings: Any) -> Decorator:
    return destination("--output", "-o", metavar="PATH", help=help, **settings)


def seconds(help: str, default: float | None = None) -> Decorator:
    return click.option(
        "--seconds",
        type=float,
        default=default,
        show_default=True,
        callback=_require_finite,
        metavar="S",
        help=help,
    )


def _require_apart(written: Path, model: str) -> None:
    if os.path.isfile(written) and os.path.isfile(model) and written.samefile(model):
        raise UsageError(f"{written} would take the place of the model")


def request(*declarations: Decorator) -> Decorator:
    """Declare flags that are fields of a `ModelRequest`, and pass them to the command as one."""
    fields = [field.name for field in dataclasses.fields(ModelRequest)]

    def decorate(command: Function) -> Function:
        @functools.wraps(command)
        def gathering(**values: Any) -> Any:
            own = {name: values.pop(name) for name in fields if name in values}
            for value in values.values():
                if isinstance(value, Path):  # a command's own paths are those that it writes
                    _require_apart(value, own["name"])
            return command(request=ModelRequest(**own), **values)

        decorated: Function = gathering
        for declare in reversed(declarations):
            decorated = declare(decorated)
        return decorated

    return decorate


COMPILING = (model_name, target, shapes, constants, exact, quantize, tuning(), threads)
model = request(*COMPILING)
model_and_inputs = request(*COMPILING, given_inputs, sizes)

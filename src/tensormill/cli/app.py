"""The list of commands, and running one of them to its exit status."""

from __future__ import annotations

import io
import os
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import click

from tensormill.base.errors import TVMError, did_you_mean
from tensormill.base.version import __version__
from tensormill.cli import completion
from tensormill.cli.bench import bench
from tensormill.cli.cache import cache
from tensormill.cli.compile import compile_command
from tensormill.cli.demo import demo
from tensormill.cli.explain import explain
from tensormill.cli.failures import UsageError, asks_for_json, fail
from tensormill.cli.generate import generate
from tensormill.cli.inspect import inspect
from tensormill.cli.output import remark, write
from tensormill.cli.profile import profile
from tensormill.cli.run import run
from tensormill.cli.status import Status
from tensormill.cli.targets import targets
from tensormill.cli.tune import tune
from tensormill.cli.verify import verify

COMMANDS = [
    demo,
    compile_command,
    run,
    generate,
    inspect,
    bench,
    profile,
    verify,
    explain,
    tune,
    targets,
    cache,
    completion.completion,
]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order in which a newcomer needs them

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.commands and not ctx.resilient_parsing:
            hint = (
                did_you_mean(args[0], self.commands) or f"it is one of {', '.join(self.commands)}"
            )
            raise UsageError(f"there is no command {args[0]!r}", hint=hint)
        return super().resolve_command(ctx, args)


def _answer(text_for: Callable[[click.Context], str]) -> Callable[..., None]:
    """For a flag that prints and ends. Click's own would crash where stdout is full or closed."""

    def callback(context: click.Context, _: click.Parameter, is_given: bool) -> None:
        if is_given and not context.resilient_parsing:
            write(f"{text_for(context)}\n")
            context.exit()

    return callback


@click.group(
    "tensormill",
    cls=_Commands,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Start with `tensormill demo`. `tensormill COMMAND --help` lists a command's flags.",
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_answer(lambda _: f"tensormill {__version__}"),
    help="Show the version and exit.",
)
def app() -> None:
    """Compile deep-learning models to fast native code."""


def _add_help(command: click.Command) -> None:
    click.help_option("-h", "--help", callback=_answer(click.Context.get_help))(command)
    for each in getattr(command, "commands", {}).values():
        _add_help(each)


_add_help(app)


def run_command(arguments: list[str]) -> NoReturn:
    if instruction := os.environ.get(completion.VARIABLE):
        sys.exit(completion.answer(app, instruction))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name need not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    as_json = asks_for_json(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _remark_warning
            _invoke(arguments)
    except TVMError as error:
        fail(error, as_json)
    except MemoryError as error:
        fail(TVMError(str(error) or "out of memory"), as_json)
    sys.exit(Status.DONE)


def _invoke(arguments: list[str]) -> None:
    """Not click's `main`, which has its own statuses and words for Ctrl-C and a closed pipe."""
    try:
        with app.make_context("tensormill", list(arguments)) as context:
            app.invoke(context)
    except click.exceptions.Exit as ending:  # after --help or --version
        sys.exit(ending.exit_code)
    except click.exceptions.NoArgsIsHelpError as error:
        write(f"{error.format_message()}\n")
        sys.exit(Status.BAD_USAGE)
    except click.UsageError as error:
        hint = (
            f"see `tensormill {arguments[0]} --help`"
            if arguments[0] in app.commands
            else "the command comes first, and then its flags; see `tensormill --help`"
        )
        raise UsageError(re.sub(r"\n\t?", " ", error.format_message()), hint=hint) from None


def _remark_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    """Without the line of our source that Python would show."""
    remark(f"warning: {message}")

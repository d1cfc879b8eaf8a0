"""The command `targets`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import click

from tensormill.base.errors import TVMError, UnsupportedError
from tensormill.cli import options
from tensormill.cli.output import report


@dataclass(frozen=True)
class _Verdict:
    name: str
    runs_here: bool
    detail: str  # what it runs on, or why it does not
    hint: str | None = None


@click.command(short_help="List the targets, and which of them run here.")
@options.as_json
def targets(as_json: bool) -> None:
    """List the targets, whether each can run on this machine, and what to install if not."""
    from tensormill.target import kinds

    verdicts = [_verdict(name) for name in kinds.list_kinds()]
    report(as_json, {"targets": verdicts}, _lines(verdicts))


def _lines(verdicts: Sequence[_Verdict]) -> Iterator[str]:
    width = max(len(each.name) for each in verdicts)
    for each in verdicts:
        first, *rest = f"{each.detail}\n{each.hint or ''}".splitlines()
        yield f"{each.name:{width}}  {'yes' if each.runs_here else 'no ':3}  {first}"
        yield from (f"{'':{width}}       {line}" for line in rest)


def _verdict(name: str) -> _Verdict:
    try:
        return _Verdict(name, True, _what_runs(name))
    except TVMError as error:
        return _Verdict(name, False, error.message, error.hint and error.filled(error.hint))


def _what_runs(kind: str) -> str:
    from tensormill.base import toolchain
    from tensormill.runtime import Device
    from tensormill.target import Target, gpus

    if kind in gpus.OPTIONS:
        device = Device(kind)
        return device.device_name + " (a software driver, on the CPU)" * device.is_software
    target = Target(kind)
    if kind == "c":
        return f"this CPU, through {' '.join(toolchain.compiler('the target c'))}"
    if not target.system:
        raise UnsupportedError(
            f"its code is for another processor ({target.mcpu})",
            hint="models compile for it here, and are exported to run there",
        )
    return f"this CPU ({target.mcpu})" if kind == "llvm" else "a back end from another package"

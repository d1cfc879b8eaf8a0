"""What `tensormill targets` says: whether each target's code can run here, and what is missing."""

from __future__ import annotations

from collections.abc import Iterator

from tensormill.base import toolchain
from tensormill.base.errors import TVMError, UnsupportedError
from tensormill.runtime import Device
from tensormill.target import Target, gpus, kinds


def describe_targets() -> Iterator[str]:
    names = kinds.list_kinds()
    width = max(map(len, names))
    for name in names:
        try:
            yield f"{name:{width}}  yes  {_what_runs(name)}"
        except TVMError as error:
            reason, *advice = str(error).splitlines()
            yield f"{name:{width}}  no   {reason}"
            yield from (f"{'':{width}}       {line.removeprefix('hint: ')}" for line in advice)


def _what_runs(kind: str) -> str:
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

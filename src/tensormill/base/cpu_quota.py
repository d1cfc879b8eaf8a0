"""The share of the CPUs that Linux's control groups, of version 1 or 2, leave to this process."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# A line of mountinfo: the group that is mounted, where, the version, and the controllers.
_MOUNT = re.compile(r"(?m)^\S+ \S+ \S+ (\S+) (\S+) .*- cgroup(2?) \S+ (\S+)$")
_FILES = {"": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "2": ("cpu.max",)}


def quota_in_cores(root: Path = Path("/")) -> int | None:
    """The tightest quota of the process's group and of those above it, rounded up."""
    quotas = []
    for files in _quota_files(root, _text(root / "proc/self/cgroup")):
        match " ".join(map(_text, files)).split():
            case [quota, period] if (quota + period).isdecimal() and int(period):  # not "max" or -1
                quotas.append(math.ceil(int(quota) / int(period)))
    return min(quotas, default=None)


@functools.lru_cache(maxsize=1)
def _quota_files(root: Path, membership: str) -> list[list[Path]]:
    return [
        [root / folder.relative_to("/") / name for name in _FILES[version]]
        for version, folder in _groups(membership, _text(root / "proc/self/mountinfo"))
    ]


def _groups(membership: str, mounts: str) -> Iterator[tuple[str, PurePosixPath]]:
    """The version and the folder of each group that holds this process, as far up as is mounted."""
    own = {}
    for controllers, path in re.findall(r"(?m)^\d+:([^:\n]*):(.*)$", membership):
        if not controllers or "cpu" in controllers.split(","):
            own["" if controllers else "2"] = PurePosixPath(path)
    for top, point, version, controllers in _MOUNT.findall(mounts):
        if version in own and (version or "cpu" in controllers.split(",")):
            top, path = _unescaped(top), own[version]
            # A container may see its own group mounted, and be told of a path outside it.
            below = path.relative_to(top).parts if path.is_relative_to(top) else ()
            for depth in range(1 if ".." in below else len(below) + 1):
                yield version, PurePosixPath(_unescaped(point), *below[:depth])


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""

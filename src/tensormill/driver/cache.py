"""The disk cache of kernels and of whole models.

It only ever saves time: an entry that is damaged is a miss, and one that cannot be written is
left out. A key covers everything that the entry depends on, the compiler's own source included.
"""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from tensormill.base import cache_folder
from tensormill.driver.generators import generator_for
from tensormill.ir.transform import PassContext
from tensormill.target import Target
from tensormill.target.kinds import BUILT_IN

_CAPACITY = 4 << 30  # bytes of whole models; those used longest ago go first


def is_usable(target: Target) -> bool:
    """Instruments, added passes and users' back ends must run, and no key can describe them."""
    is_ours = target.kind.name in BUILT_IN and generator_for(target) is None
    return is_ours and not PassContext.current().runs_user_code


def key(target: Target, *content: object) -> str:
    parts = _compiler_digest(), repr(target), target.cores, PassContext.current().options, content
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@functools.cache
def _compiler_digest() -> str:
    digest = hashlib.sha256(metadata.version("llvmlite").encode())
    package = Path(__file__).parent.parent
    for source in sorted([*package.rglob("*.py"), *package.rglob("*.ll")]):
        digest.update(f"{source.relative_to(package)}\0".encode() + source.read_bytes())
    return digest.hexdigest()


def find_model(name: str) -> Path | None:
    path = cache_folder.root() / "models" / f"{name}.mill"
    with suppress(OSError):
        os.utime(path)
    return path if os.path.isfile(path) else None


def write_model(name: str, save: Callable[[Path], None]) -> None:
    folder = cache_folder.root() / "models"
    cache_folder.store(folder / f"{name}.mill", save)
    with suppress(OSError):  # another process may be trimming too
        room = _CAPACITY
        entries = [(path.stat(), path) for path in folder.glob("*.mill")]
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            room -= status.st_size
            if room < 0:
                path.unlink()

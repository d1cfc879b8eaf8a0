"""Running out of memory, as an error and not as the end of the process."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from contextlib import contextmanager

from tensormill.base.errors import TVMError


class OutOfMemory(TVMError, MemoryError):
    """The system refused an allocation. What was there before is as it was."""


def out_of_memory(purpose: str, cause: MemoryError | None = None) -> MemoryError:
    """`purpose` follows "to". A `cause` that is ours already says it better."""
    if isinstance(cause, TVMError):
        return cause
    detail = f": {cause}" if cause and str(cause) else ""
    return OutOfMemory(f"there is not enough memory to {purpose}{detail}")


@contextmanager
def needing_memory(purpose: str) -> Iterator[None]:
    """Say what a `MemoryError` of the body was for. It serves as a decorator too."""
    try:
        yield
    except MemoryError as error:
        raise out_of_memory(purpose, error) from None


def has_room(size: int) -> bool:
    """Whether the system would grant that many more bytes. None of them is touched."""
    try:
        mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE).close()
    except (OSError, MemoryError):
        return False
    return True


def require_room(size: int, purpose: str) -> None:
    """For a step of LLVM, which aborts the process when an allocation fails."""
    if not has_room(size):
        raise out_of_memory(purpose)

"""Tuning scripts clear TVM's cache of kernels. Ours is keyed by the schedule, so is never stale."""

from __future__ import annotations

__all__ = ["TECompiler", "get"]


class TECompiler:
    def clear(self) -> None:
        pass


def get() -> TECompiler:
    return TECompiler()

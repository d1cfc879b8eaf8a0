"""Where the time of a tuning run goes."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self

_entered: ContextVar[tuple[Profiler, ...]] = ContextVar("profilers", default=())


class Profiler:
    """Adds up the seconds of each stage of the tuning in its `with` block."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = defaultdict(float)

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        self._started = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self._seconds["Total"] += time.perf_counter() - self._started
        _entered.set(_entered.get()[:-1])

    def get(self) -> dict[str, float]:
        """Seconds by stage; and once the block has ended, under "Total"."""
        return dict(self._seconds)

    def table(self) -> str:
        total = self._seconds.get("Total") or sum(self._seconds.values())
        rows = sorted(self._seconds.items(), key=lambda pair: -pair[1])
        return "\n".join(f"{name:<16}{spent:9.2f} s{spent / total:7.1%}" for name, spent in rows)

    @staticmethod
    def current() -> Profiler | None:
        return _entered.get()[-1] if _entered.get() else None

    @staticmethod
    @contextmanager
    def timeit(name: str) -> Iterator[None]:
        """Count the body's time under `name`, in every profiler that is in force."""
        started = time.perf_counter()
        try:
            yield
        finally:
            for profiler in _entered.get():
                profiler._seconds[name] += time.perf_counter() - started

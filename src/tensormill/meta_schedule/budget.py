"""How much tuning may be done, and how much of that is left."""

from __future__ import annotations

import math
import sys
import time

from tensormill.base.errors import InvalidValueError
from tensormill.meta_schedule.utils import require_count

PATIENCE = 200


def now() -> float:
    return time.perf_counter()


class Budget:
    """Its clock starts when it is made, unless it `started` before. None is no limit.

    A task stops early after `early_stopping` trials in a row that gain less than 1%.
    """

    def __init__(
        self,
        max_trials_global: int | None,
        max_trials_per_task: int | None = None,
        num_trials_per_iter: int = 64,
        max_seconds: float | None = None,
        early_stopping: int | None = PATIENCE,
        started: float | None = None,
    ) -> None:
        if max_trials_global is None and max_trials_per_task is None and max_seconds is None:
            raise InvalidValueError("tuning needs a budget: max_trials_global, or max_seconds")
        if max_seconds is not None and not (
            isinstance(max_seconds, int | float) and 0 < max_seconds < math.inf
        ):
            raise InvalidValueError(f"max_seconds must be a positive number, not {max_seconds!r}")
        self.trials = _limit("max_trials_global", max_trials_global, least=0)
        self.trials_per_task = _limit("max_trials_per_task", max_trials_per_task, least=0)
        self.batch_size = _limit("num_trials_per_iter", num_trials_per_iter, least=1)
        self.patience = _limit("early_stopping", early_stopping, least=1)
        self.seconds = math.inf if max_seconds is None else max_seconds
        self._started = now() if started is None else started

    @property
    def is_timed(self) -> bool:
        return self.seconds < math.inf

    @property
    def elapsed(self) -> float:
        return now() - self._started

    @property
    def seconds_left(self) -> float:
        return max(self.seconds - self.elapsed, 0.0)


def _limit(name: str, value: int | None, least: int) -> int:
    if value is None:
        return sys.maxsize
    require_count(name, value, least)
    return int(value)

"""How the tuning of a model stands, and what came of it."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tensormill.base.surface import internal


@internal("__init__")
@dataclass(frozen=True)
class KernelReport:
    """Times are for one call, outside the model. One that is not known is infinite."""

    name: str
    share: float  # of the model's time, before its kernels were tuned
    trials: int = 0
    default_seconds: float = math.inf
    best_seconds: float = math.inf


@internal("__init__")
@dataclass(frozen=True)
class TuningReport:
    """`before` and `after` are the seconds of a run, untuned and as the database now has it.

    They are measured at the end, in turns, and are None until then. `history` has pairs of seconds
    spent and speed-up; those during the search are estimates from the kernels' own times.
    """

    stage: str = "compiling"
    elapsed: float = 0.0
    seconds_left: float | None = None
    kernels: tuple[KernelReport, ...] = ()
    history: tuple[tuple[float, float], ...] = ((0.0, 1.0),)
    before: float | None = None
    after: float | None = None
    tuned_kernels: int = 0
    changed_decisions: int = 0

    @property
    def trials(self) -> int:
        return sum(kernel.trials for kernel in self.kernels)

    @property
    def speedup(self) -> float:
        return self.history[-1][1]

    def __str__(self) -> str:
        effort = f"{self.trials} trials in {self.elapsed:.0f} s"
        if self.before is None or self.after is None:
            return f"{self.stage}: {effort}, estimated speed-up {self.speedup:.3f}×"
        if not (self.tuned_kernels or self.changed_decisions):
            return f"{self.before * 1e3:.3f} ms: nothing was faster than the defaults ({effort})"
        return (
            f"before {self.before * 1e3:.3f} ms, after {self.after * 1e3:.3f} ms: "
            f"{self.speedup:.3f}× (tuned kernels: {self.tuned_kernels}, "
            f"changed graph decisions: {self.changed_decisions}; {effort})"
        )

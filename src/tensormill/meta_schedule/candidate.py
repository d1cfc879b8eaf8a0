"""A schedule that may be measured, and that is made only if someone asks to see it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensormill.base.memo import cached_property
from tensormill.base.surface import internal
from tensormill.meta_schedule.arg_info import ArgInfo
from tensormill.meta_schedule.sketch import Decisions, Features, Sketch
from tensormill.schedule import Schedule
from tensormill.tir import PrimFunc


@internal("features prior sketch")
class MeasureCandidate:
    """A schedule that exists already, as a user's own search strategy gives it."""

    sketch: Sketch | None = None
    decisions: Decisions = ()

    def __init__(self, sch: Schedule, args_info: Sequence[ArgInfo]) -> None:
        self.sch, self.args_info = sch, args_info

    @cached_property
    def features(self) -> Features:
        decided = enumerate(self.sch.trace.decisions.values())
        rows = ((at, each if isinstance(each, list) else [each]) for at, each in decided)
        return {f"{at}.{place}": value for at, row in rows for place, value in enumerate(row)}

    @cached_property
    def prior(self) -> float:
        return 0.5


class SketchCandidate(MeasureCandidate):
    """A sketch with its decisions. Reading `sch` takes the time of scheduling."""

    sketch: Sketch

    def __init__(self, func: PrimFunc, sketch: Sketch, decisions: Decisions) -> None:
        self.func, self.sketch, self.decisions = func, sketch, decisions
        self.key = sketch.name, decisions

    @cached_property
    def sch(self) -> Schedule:  # type: ignore[override]
        return self.sketch.apply(self.func, self.decisions)

    @cached_property
    def args_info(self) -> Sequence[ArgInfo]:  # type: ignore[override]
        return ArgInfo.from_prim_func(self.func)

    @cached_property
    def features(self) -> Features:
        known = {"prior": self.prior, f"sketch={self.sketch.name}": 1.0}
        return known | self.sketch.features(self.decisions)

    @cached_property
    def prior(self) -> float:
        return self.sketch.prior(self.decisions)

    @property
    def origin(self) -> dict[str, Any]:
        """The JSON by which a later run knows this candidate."""
        return {"sketch": self.sketch.name, "decisions": self.decisions}

    @staticmethod
    def from_origin(
        origin: Any, func: PrimFunc, sketches: Sequence[Sketch]
    ) -> SketchCandidate | None:
        """None if the candidate is not in any of today's sketches."""
        match origin:
            case {"sketch": name, "decisions": [*values]}:
                decisions = _frozen(values)
                homes = (each for each in sketches if each.name == name and decisions in each)
                return next((SketchCandidate(func, home, decisions) for home in homes), None)
        return None

    def __repr__(self) -> str:
        return f"<candidate {self.sketch.name!r} {self.sketch.named(self.decisions)}>"


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return _frozen(list(value.items()))
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value

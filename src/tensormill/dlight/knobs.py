"""The numbers that a rule works out, and that a tuner may try others for.

A rule passes each through `knob`. How many it passes must not depend on what they turn out to be.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from tensormill.schedule import Schedule

_USUAL_CHANCE = 0.6

Sizes = TypeVar("Sizes", bound=Any)  # a named tuple


class TunableSchedule(Schedule):
    """What a rule works on under `tunable=True`."""


def knob(sch: Schedule, usual: int, others: Iterable[int]) -> int:
    """`usual`; but a tunable schedule samples, and the nearer to `usual` the likelier."""
    if not isinstance(sch, TunableSchedule):
        return usual
    values = sorted({usual, *others})
    nearness = [1 / (abs(at - values.index(usual)) or float("inf")) for at in range(len(values))]
    chances = [(1 - _USUAL_CHANCE) * x / sum(nearness) if x else _USUAL_CHANCE for x in nearness]
    return int(sch.get(sch.sample_categorical(values, [round(x, 3) for x in chances])))


def switch(sch: Schedule, usual: bool, is_open: bool = True) -> bool:
    """A knob with two positions. Unless it `is_open`, only `usual` would work or be worth a try."""
    return bool(knob(sch, int(usual), (0, 1) if is_open else ()))


def knobs(
    sch: Schedule, usual: Sizes, fits: Callable[[Sizes], bool], **others: Iterable[int]
) -> Sizes:
    """A knob for each of some fields. If they do not fit together, some stay as they were."""
    drawn = {name: knob(sch, getattr(usual, name), values) for name, values in others.items()}
    if fits(together := usual._replace(**drawn)):
        return together
    for name, value in drawn.items():
        if fits(changed := usual._replace(**{name: value})):
            usual = changed
    return usual


def powers_of_two(least: int, most: int) -> list[int]:
    return [1 << n for n in range(max(most, 0).bit_length()) if 1 << n >= least]


def even_shares(count: int | None, least: int = 1) -> list[int]:
    """Sizes of parts that leave little over, where `count` things (None: not known) are cut up."""
    if count is None:
        return powers_of_two(least, 64)
    cuts = (1, 2, 3, 4, 6, 7, 8, *powers_of_two(16, count))
    return sorted({size for cut in cuts if (size := -(-count // cut)) >= least})

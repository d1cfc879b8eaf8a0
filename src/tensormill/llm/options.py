"""What a caller may choose about an answer."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.base.surface import internal


@internal("over stop_strings updated")
@dataclass(frozen=True)
class Options:
    """`None` leaves a choice to the model. docs/llm.md says what each one means."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None
    seed: int | None = None
    stop: str | Collection[str] | None = None
    stop_tokens: Collection[int] | None = None

    def __post_init__(self) -> None:
        for name, (is_valid, wanted) in _VALID.items():
            if (value := getattr(self, name)) is not None and not is_valid(value):
                raise InvalidValueError(f"{name} must be {wanted}, not {value!r}")

    def updated(self, given: Mapping[str, Any]) -> Options:
        """These options, but for what `given` chooses."""
        known = [field.name for field in fields(self)]
        for name in given:
            if name not in known:
                hint = did_you_mean(name, known) or f"the options are {', '.join(known)}"
                raise InvalidTypeError(f"there is no option {name!r}", hint=hint)
        return replace(self, **{name: value for name, value in given.items() if value is not None})

    def over(self, defaults: Options) -> Options:
        """These options, with `defaults` where they leave a choice."""
        merged = defaults.updated(vars(self))
        if merged.temperature is None:  # whoever narrows the choice wants there to be one
            return replace(merged, temperature=float(bool(self.top_k or self.top_p)))
        return merged

    @property
    def stop_strings(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else list(self.stop or ())


def is_whole(value: Any, least: int = 0) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _are_stop_strings(value: Any) -> bool:
    strings = [value] if isinstance(value, str) else value
    return isinstance(strings, Collection) and all(isinstance(s, str) and s for s in strings)


_VALID: dict[str, tuple[Any, str]] = {
    "max_tokens": (lambda n: is_whole(n, least=1), "a whole number of at least 1"),
    "temperature": (lambda t: _is_number(t) and t >= 0, "a finite number of at least 0"),
    "top_k": (is_whole, "a whole number of at least 0"),
    "top_p": (lambda p: _is_number(p) and 0 < p <= 1, "a number above 0 and at most 1"),
    "repetition_penalty": (lambda r: _is_number(r) and r > 0, "a finite number above 0"),
    "seed": (is_whole, "a whole number of at least 0"),
    "stop": (_are_stop_strings, "a string or a list of strings, none of them empty"),
    "stop_tokens": (
        lambda ids: isinstance(ids, Collection) and all(map(is_whole, ids)),
        "a list of token ids",
    ),
}

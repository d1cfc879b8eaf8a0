"""Reading a checkpoint's JSON, so that a fault names its field."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Mapping
from typing import Any

from tensormill.base.errors import FileError, InvalidValueError, UnsupportedError


class Fields:
    """An object of JSON. A field that is null counts as absent, and needs a default."""

    def __init__(self, values: Mapping[str, Any], prefix: str = "") -> None:
        self.values, self._prefix = values, prefix

    @staticmethod
    def parse(text: str) -> Fields:
        try:
            values = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise FileError(f"the file is not JSON: {error}") from None
        if not isinstance(values, dict):
            raise FileError("the file must hold a JSON object")
        return Fields(values)

    def __contains__(self, name: str) -> bool:
        return self.values.get(name) is not None

    def count(
        self, name: str, default: int | None = None, least: int = 1, most: int = 2**31 - 1
    ) -> int:
        value = self._get(name, default)
        if type(value) is not int or not least <= value <= most:
            raise self.invalid(name, f"a whole number from {least} to {most}")
        return value

    def number(self, name: str, default: float | None = None) -> float:
        value = self._get(name, default)
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise self.invalid(name, "a positive number")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        if (value := self._get(name, default)) not in (True, False):
            raise self.invalid(name, "true or false")
        return bool(value)

    def choice(self, name: str, known: Collection[str], default: str | None = None) -> str:
        if not isinstance(value := self._get(name, default), str) or value not in known:
            raise self.unsupported(name, f"it may be {', '.join(known)}")
        return value

    def choices(self, name: str, known: Collection[str]) -> list[str]:
        if not isinstance(values := self._get(name, []), list):
            raise self.invalid(name, "a list")
        return [Fields({name: value}, self._prefix).choice(name, known) for value in values]

    def object(self, name: str) -> Fields:
        if not isinstance(values := self._get(name, {}), dict):
            raise self.invalid(name, "an object")
        return Fields(values, f"{self._prefix}{name}.")

    def _get(self, name: str, default: Any) -> Any:
        if name not in self and default is None:
            raise InvalidValueError(f"the field {self._prefix}{name} is missing")
        return self.values[name] if name in self else default

    def invalid(self, name: str, wanted: str) -> InvalidValueError:
        return InvalidValueError(f"{self._prefix}{name} must be {wanted}, not {self._shown(name)}")

    def unsupported(self, name: str, hint: str | None = None) -> UnsupportedError:
        problem = f"{self._prefix}{name} is {self._shown(name)}, which is not supported"
        return UnsupportedError(problem, hint=hint)

    def _shown(self, name: str) -> str:
        text = json.dumps(self.values.get(name))
        return text if len(text) <= 80 else text[:79] + "…"

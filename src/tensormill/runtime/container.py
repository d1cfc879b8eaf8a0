"""The values of a graph that Python has no type for."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from tensormill.base.errors import InvalidTypeError

__all__ = ["Array", "Map", "Shape", "ShapeTuple"]


class ShapeTuple(tuple[int, ...]):
    """A shape as a value: what an `R.Shape` parameter takes, and such a result gives."""

    __slots__ = ()

    def __new__(cls, shape: Iterable[Any] = ()) -> ShapeTuple:
        try:
            return super().__new__(cls, [operator.index(getattr(n, "value", n)) for n in shape])
        except TypeError:
            raise InvalidTypeError(f"a shape is a list of integers, not {shape!r}") from None

    def __repr__(self) -> str:
        return str(list(self))


Array = tuple  # what a graph gives for a tuple
Map = dict
Shape = ShapeTuple
String = str

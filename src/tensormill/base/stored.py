"""Reading what a file holds: its JSON, and whether each value has the type that is declared."""

from __future__ import annotations

import functools
import itertools
import json
import reprlib
import typing
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

import numpy as np

from tensormill.base import limits
from tensormill.base.errors import InvalidTypeError, InvalidValueError

MOST_JSON_DEPTH = limits.JSON.most  # so that whoever reads a value may recurse into it

Count = Annotated[int, lambda number: type(number) is int and 0 <= number < 2**63, "a count"]
_WIDENED: dict[type, Any] = {float: int | float, bool: int}


def parse_json(text: str | bytes, name: str = "it") -> Any:
    """The document in `text`, which an error calls `name`."""
    unmarked = text.removeprefix("\ufeff") if isinstance(text, str) else text
    try:
        level = [document := json.loads(unmarked)]
        for _ in range(MOST_JSON_DEPTH):
            parts = (x.values() if type(x) is dict else x for x in level if type(x) in (dict, list))
            if not (level := [item for part in parts for item in part]):
                return document
    except RecursionError:
        pass
    except ValueError as error:
        raise InvalidValueError(f"{name} is not JSON: {error}") from None
    raise InvalidValueError(f"{name} is nested more than {MOST_JSON_DEPTH} deep")


def require_type(value: Any, annotation: Any, name: str) -> None:
    """Refuse `value`, which the error calls `name`, unless all its parts are as annotated.

    Lists and tuples are alike, as they are in JSON. A `TypedDict` may have more keys than it
    declares. `Annotated[kind, test, words]` is a `kind` that passes `test`.
    """
    if misfit := _misfit(value, annotation):
        raise InvalidTypeError(f"{name}{misfit.path} {misfit.complaint}")


class _Misfit(NamedTuple):
    path: str
    complaint: str


def _misfit(value: Any, annotation: Any) -> _Misfit | None:
    if annotation is Any or annotation is type(value):
        return None
    kind, parts = _taken_apart(annotation)
    if kind in (UnionType, typing.Union):
        misfits = []
        for choice in parts:
            if not (misfit := _misfit(value, choice)):
                return None
            misfits.append(misfit)
        return max(misfits, key=lambda each: len(each.path))  # of the choice that came nearest
    if kind is Annotated:
        inner, *marks = parts
        if (misfit := _misfit(value, inner)) or not callable(marks[0]) or marks[0](value):
            return misfit
        return _is_not(value, marks[1])
    if kind is Literal:
        return None if value in parts else _is_not(value, " or ".join(map(repr, parts)))
    if kind in (list, tuple, Sequence):
        return _misfit_of_sequence(value, parts, kind is tuple and ... not in parts)
    if kind in (dict, Mapping) or typing.is_typeddict(kind):
        return _misfit_of_mapping(value, kind, parts)
    return None if _is_instance(value, kind) else _is_not(value, f"of the type {kind.__name__}")


@functools.cache
def _taken_apart(annotation: Any) -> tuple[Any, Any]:
    if typing.is_typeddict(annotation):
        return annotation, typing.get_type_hints(annotation, include_extras=True)
    if get_origin(annotation) is typing.NotRequired:
        return _taken_apart(get_args(annotation)[0])
    return get_origin(annotation) or annotation or NoneType, get_args(annotation)


def _misfit_of_sequence(value: Any, parts: Sequence[Any], is_fixed: bool) -> _Misfit | None:
    is_list = isinstance(value, list | tuple | range) or (type(value) is np.ndarray and value.ndim)
    if not is_list or (is_fixed and len(value) != len(parts)):
        return _is_not(value, f"a list of {len(parts)}" if is_fixed else "a list")
    kinds = parts if is_fixed else itertools.repeat(parts[0] if parts else Any)
    return _first_misfit(zip(itertools.count(), value, kinds))


def _misfit_of_mapping(value: Any, kind: Any, parts: Any) -> _Misfit | None:
    if not isinstance(value, Mapping):
        return _is_not(value, "a mapping")
    if not typing.is_typeddict(kind):
        pairs = ((key, *each) for key in value for each in zip((key, value[key]), parts))
        return _first_misfit(pairs)
    for key, annotation in parts.items():
        if key not in value and get_origin(annotation) is not typing.NotRequired:
            return _Misfit(f"[{key!r}]", "is missing")
    return _first_misfit((key, value[key], parts[key]) for key in parts if key in value)


def _first_misfit(entries: Iterable[tuple[Any, Any, Any]]) -> _Misfit | None:
    for key, item, annotation in entries:
        if misfit := _misfit(item, annotation):
            return _Misfit(f"[{reprlib.repr(key)}]{misfit.path}", misfit.complaint)
    return None


def _is_instance(value: Any, kind: Any) -> bool:
    if not isinstance(kind, type):  # a type variable, for one
        return True
    if issubclass(kind, Enum):  # it is stored as its value
        return isinstance(value, int | str) and value in [member.value for member in kind]
    return isinstance(value, _WIDENED.get(kind, kind))


def _is_not(value: Any, wanted: str) -> _Misfit:
    # A damaged node may not print.
    shown = reprlib.repr(value) if isinstance(value, int | float | str | None) else None
    return _Misfit("", f"must be {wanted}, not {shown or f'a {type(value).__name__}'}")

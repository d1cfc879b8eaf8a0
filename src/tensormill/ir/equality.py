"""Structural equality: the same tree, whatever its bound variables are called."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensormill.base.errors import InvalidValueError
from tensormill.ir.module import IRModule
from tensormill.ir.nodes import Node, Variable
from tensormill.runtime.ndarray import Tensor

_PIECE = 1 << 16  # elements


def structural_equal(lhs: object, rhs: object, map_free_vars: bool = False) -> bool:
    """Variables that neither side binds must be identical, unless `map_free_vars` pairs them."""
    return lhs is rhs or _first_difference(lhs, rhs, map_free_vars) is None


def assert_structural_equal(lhs: object, rhs: object, map_free_vars: bool = False) -> None:
    difference = _first_difference(lhs, rhs, map_free_vars)
    if difference is not None:
        path, left, right = difference
        raise InvalidValueError(f"the two differ at {path}:\n{left!r}\nagainst\n{right!r}")


def get_first_structural_mismatch(
    lhs: object, rhs: object, map_free_vars: bool = False
) -> tuple[str, str] | None:
    """The path to the first difference, on each side; None if there is none."""
    difference = _first_difference(lhs, rhs, map_free_vars)
    return difference and (difference[0], difference[0])


def _first_difference(lhs: object, rhs: object, may_bind: bool) -> tuple[str, Any, Any] | None:
    partner_of_left: dict[int, object] = {}
    partner_of_right: dict[int, object] = {}
    compared: set[tuple[int, int]] = set()
    stack: list[tuple[Any, Any, bool, str]] = [(lhs, rhs, may_bind, "<root>")]
    while stack:
        left, right, binds, path = stack.pop()
        if isinstance(left, Node):
            if type(left) is not type(right):
                return path, left, right
            if isinstance(left, Variable):
                if binds and id(left) not in partner_of_left and id(right) not in partner_of_right:
                    partner_of_left[id(left)], partner_of_right[id(right)] = right, left
                if (
                    partner_of_left.get(id(left), left) is not right
                    or partner_of_right.get(id(right), right) is not left
                ):
                    return path, left, right
            if (id(left), id(right)) in compared:
                continue
            compared.add((id(left), id(right)))
            # A variable that is defined again, in another scope, may get another partner there.
            sides = (
                (left, partner_of_left, partner_of_right),
                (right, partner_of_right, partner_of_left),
            )
            for owner, partners, opposite in sides:
                for variable in owner.definitions():
                    if id(variable) in partners:
                        del opposite[id(partners.pop(id(variable)))]
                        compared.clear()
        parts = _paired_parts(left, right)
        if parts is None:
            return path, left, right
        stack.extend((a, b, binds or here, path + step) for a, b, here, step in reversed(parts))
    return None


def _paired_parts(left: Any, right: Any) -> list[tuple[Any, Any, bool, str]] | None:
    """What to compare next, as (left, right, binds, step of the path); None if these differ."""
    if isinstance(left, Node):
        fields = sorted(left.node_fields, key=lambda field: not field.binds)
        return [
            (getattr(left, f.name), getattr(right, f.name), f.binds, f".{f.name}")
            for f in fields
            if not f.is_hint
        ]
    if isinstance(left, IRModule) and isinstance(right, IRModule):
        functions = _paired_parts(left.as_node().functions, right.as_node().functions)
        return (
            None if functions is None else [*functions, (left.attrs, right.attrs, False, ".attrs")]
        )
    if isinstance(left, Mapping) and isinstance(right, Mapping):
        if not all(isinstance(key, str) for key in left):
            return _paired_parts(tuple(left.items()), tuple(right.items()))
        if left.keys() != right.keys():
            return None
        return [(left[key], right[key], False, f"[{key!r}]") for key in left]
    if isinstance(left, tuple | list) and isinstance(right, tuple | list):
        if len(left) != len(right):
            return None
        return [(a, b, False, f"[{i}]") for i, (a, b) in enumerate(zip(left, right))]
    return [] if not isinstance(right, Node) and _is_same_value(left, right) else None


def _is_same_value(left: object, right: object) -> bool:
    """Here 0.0 is not -0.0, 1 is not 1.0, and NaN equals itself."""
    if left is right:
        return True
    if isinstance(left, Tensor) and isinstance(right, Tensor):
        left, right = left.numpy(), right.numpy()
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return (left.dtype, left.shape) == (right.dtype, right.shape) and _has_same_bits(
            left, right
        )
    if isinstance(left, float) and isinstance(right, float):
        return repr(float(left)) == repr(float(right))
    is_mixed = any(isinstance(each, float | np.ndarray | Tensor) for each in (left, right))
    return not is_mixed and left == right


def _has_same_bits(left: np.ndarray, right: np.ndarray) -> bool:
    """A piece at a time, since weights are too large to copy."""
    if left.__array_interface__ == right.__array_interface__:  # one view of one memory
        return True
    pieces = (slice(start, start + _PIECE) for start in range(0, left.size, _PIECE))
    ours, theirs = (x.reshape(-1) if x.flags.c_contiguous else x.flat for x in (left, right))
    return all(ours[piece].tobytes() == theirs[piece].tobytes() for piece in pieces)

"""A model's inputs and outputs, and how those that are not tensors reach native code as tensors.

A sequence is a vector with all its elements, and a table with a row `(offset, rank, *shape)` for
each tensor. An optional is a bool scalar, and then its content, which is there even if unused.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.base.surface import internal

SHAPE_COLUMN = 2
ANY_RANK = ("...",)


@internal("tensor_count")
@dataclass(frozen=True)
class TensorSpec:
    """An input or output. An open dimension is given by its name, or by a formula over names.

    Of a sequence, which is a list in Python, `shape` is that of each tensor. An optional may be
    None.
    """

    name: str
    dtype: str
    shape: tuple[int | str, ...]
    is_sequence: bool = False
    is_optional: bool = False

    def __str__(self) -> str:
        kind = "optional " * self.is_optional + "sequence of " * self.is_sequence
        return f"{self.name}: {kind}{self.dtype}[{', '.join(map(str, self.shape))}]"

    @property
    def tensor_count(self) -> int:
        return 1 + self.is_sequence + self.is_optional


def regrouped(specs: Sequence[TensorSpec], wholes: Mapping[str, TensorSpec]) -> list[TensorSpec]:
    """`specs` with each of `wholes` in place of its tensors, the first of which has its name."""
    result, at = [], 0
    while at < len(specs):
        result.append(wholes.get(specs[at].name, specs[at]))
        at += result[-1].tensor_count
    return result


def taken_apart(
    spec: TensorSpec, value: Any, as_array: Callable[[Any, TensorSpec], np.ndarray]
) -> list[np.ndarray]:
    flag = [np.array(value is not None)] if spec.is_optional else []
    if flag and value is None:
        shape = [size if isinstance(size, int) else 0 for size in spec.shape]
        value = [] if spec.is_sequence else np.zeros(shape, DataType(spec.dtype).numpy)
    if not spec.is_sequence:
        return [*flag, as_array(value, spec)]
    if not isinstance(value, list | tuple):
        raise InvalidTypeError(f"{spec.name!r} is a list of arrays, not a {type(value).__name__}")
    items, dtype = [as_array(item, spec) for item in value], DataType(spec.dtype).numpy
    table, offset = np.zeros((len(items), SHAPE_COLUMN + len(spec.shape)), "int64"), 0
    for at, item in enumerate(items):
        fits = all(isinstance(x, str) or x == y for x, y in zip(spec.shape, item.shape))
        if not fits or item.ndim != len(spec.shape) or item.dtype.name != dtype.name:
            raise InvalidValueError(
                f"item {at} is {item.dtype}{list(item.shape)}, which does not fit {spec}"
            )
        table[at] = offset, item.ndim, *item.shape
        offset += item.size
    data = np.concatenate([np.zeros(0, dtype), *(item.ravel() for item in items)])
    return [*flag, data, table]


def put_together(spec: TensorSpec, arrays: Iterator[np.ndarray]) -> Any:
    is_present = not spec.is_optional or next(arrays)
    value: Any = next(arrays)
    if spec.is_sequence:
        value = [
            value[offset : offset + math.prod(sizes[:rank])].reshape(sizes[:rank])
            for offset, rank, *sizes in next(arrays).tolist()
        ]
    return value if is_present else None

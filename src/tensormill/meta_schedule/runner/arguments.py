"""Making up the arguments of a kernel."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensormill.base.dtype import HANDLE, DataType
from tensormill.base.errors import UnsupportedError
from tensormill.meta_schedule.arg_info import ArgInfo, ScalarInfo, TensorInfo

_WIDEST = 127  # of an integer that is only a number, so that sums of products stay in range


class Recipe(NamedTuple):
    """It gives the same arguments in any process."""

    is_positive: bool = False  # the floats are, for the sake of roots and logarithms
    integers: tuple[int, int] | None = None  # their least and greatest value; None: any but 0
    is_sorted: bool = False  # the integers are, as the offsets of a sparse matrix must be

    def arguments(self, args_info: Sequence[ArgInfo]) -> list[Any]:
        rng = np.random.default_rng(0)
        return [self._argument(info, rng) for info in args_info]

    def _argument(self, info: Any, rng: np.random.Generator) -> Any:
        dtype: DataType = info.dtype
        if dtype.is_custom or dtype.scalar is HANDLE:
            raise UnsupportedError(f"no value of {dtype} can be made up")
        if isinstance(info, ScalarInfo):
            usual = 0.75 if dtype.is_float else min((self.integers or (1, 1))[1], 1)
            value = usual if info.value is None else info.value
            return float(value) if dtype.is_float else bool(value) if dtype.is_bool else int(value)
        shape = info.shape if dtype.lanes == 1 else (*info.shape, dtype.lanes)
        values = self._floats(shape, rng) if dtype.is_float else self._whole(dtype, shape, rng)
        return np.asarray(values).astype(dtype.numpy, copy=False)

    def _floats(self, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
        values = rng.random(shape, np.float32)
        return values * 0.75 + 0.25 if self.is_positive else values * 2 - 1

    def _whole(self, dtype: DataType, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
        least, greatest = dtype.limits
        # Bytes are nearly always data, and take their whole range.
        is_free = self.integers is None or (dtype.bits <= 8 and self.integers[1] > 1)
        if is_free and dtype.bits > 8:
            least, greatest = max(least, -_WIDEST), _WIDEST
        elif self.integers and not is_free:
            least, greatest = (min(bound, greatest) for bound in self.integers)
        values = rng.integers(least, greatest, shape, np.int64, endpoint=True)
        if is_free and not dtype.is_bool:
            return np.where(values == 0, 1, values)  # it may be a divisor
        return np.sort(values, axis=None).reshape(shape) if self.is_sorted else values


def recipes(args_info: Sequence[ArgInfo], has_indices: bool) -> Iterator[Recipe]:
    """From the most lifelike to the most likely to pass. The first gives floats both signs."""
    extents = {n for info in args_info if isinstance(info, TensorInfo) for n in info.shape}
    ranges = [(0, n - 1) for n in sorted(extents | {2}, reverse=True) if n > 1]
    for integers in [*([] if has_indices else [None]), *ranges, (0, 0), (1, 1)]:
        orders = (False, True) if integers and integers[0] < integers[1] else (False,)
        for is_sorted, is_positive in itertools.product(orders, (False, True)):
            yield Recipe(is_positive, integers, is_sorted)

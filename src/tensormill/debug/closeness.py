"""Whether two tensors differ by more than rounding explains.

Most agree within a tolerance. Some results are ill-conditioned: a value lies at the edge of a
quantization step, two keys of a sort nearly tie, or a difference cancels. So before a difference
counts, the expected value is computed again with noise on every intermediate float. If that moves
it about as far, rounding explains the difference.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from tensormill.base.dtype import DataType
from tensormill.base.errors import TVMError
from tensormill.base.memo import cached_property

# Of an element, plus the size of a typical one. Winograd's method needs a tenth of float32's.
_TOLERANCES = {"float64": 1e-9, "float32": 3e-4, "float16": 5e-3, "bfloat16": 4e-2}
_NOISE = 1 / 16  # of the tolerance
_TRIALS = 4
_MARGIN = 4  # over the movement that noise has caused
_SHARE_AT_EDGES = 1e-3  # of quantized values, which may round to the next integer
_MASKED = 1e30  # beyond this a number stands for infinity, and says nothing of the others' size
_limits: Any = ml_dtypes.finfo

# It gets a result, its tolerance, and whether it is a sum, whose error does not shrink with it.
Noise = Callable[[np.ndarray, float, bool], np.ndarray]


def is_float(array: np.ndarray) -> bool:
    return DataType(array.dtype).is_float


def tolerance_of(array: np.ndarray, least: float = 0.0) -> float:
    return max(_TOLERANCES.get(array.dtype.name, 0.0), least) if is_float(array) else 0.0


def widened(array: np.ndarray) -> np.ndarray:
    """In a float that NumPy computes with quickly."""
    is_narrow = array.dtype.itemsize <= 2 or array.dtype == np.float32
    return np.asarray(array, np.float32 if is_narrow else np.float64)


@np.errstate(all="ignore")
def distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """0 between two NaNs or like infinities, and infinity between those and anything else."""
    x, y = widened(a), widened(b)
    gaps = np.abs(x - y)
    if not is_float(a):  # float64 cannot tell large integers apart
        return np.maximum(gaps, a != b)
    if np.isfinite(gaps).all():
        return gaps
    is_same = (x == y) | (np.isnan(x) & np.isnan(y))
    return np.where(is_same, 0, np.where(np.isnan(gaps), np.inf, gaps))


def _typical_size(wide: np.ndarray) -> float:
    ordinary = wide[np.abs(wide) < _MASKED]
    return float(np.sqrt(np.mean(np.square(ordinary, dtype=np.float64)))) if ordinary.size else 0.0


@dataclass(frozen=True)
class Difference:
    """The element that is furthest out, and how many of all are out."""

    index: tuple[int, ...]
    actual: float
    expected: float
    count: int
    size: int

    def __str__(self) -> str:
        return (
            f"{self.count:,} of {self.size:,} elements differ; that at {list(self.index)} is "
            f"{self.actual:.7g}, and should be {self.expected:.7g}"
        )


class Expected:
    """A value of the reference. `recompute` gives it again, with noise."""

    def __init__(
        self, value: np.ndarray, tolerance: float, recompute: Callable[[Noise], np.ndarray] | None
    ) -> None:
        self.value, self._tolerance, self._recompute = value, tolerance, recompute

    def is_near(self, actual: np.ndarray) -> bool:
        """Without noise, which is quick to learn."""
        excess = self._excess(actual)
        if self.value.dtype.name in ("int8", "uint8") and excess.max(initial=0) == 1:
            return bool(excess.mean() < _SHARE_AT_EDGES)
        return not excess.any()

    def difference(self, actual: np.ndarray, tries_noise: bool = True) -> Difference | None:
        """None if rounding explains `actual`, which has the same shape and dtype."""
        excess = self._excess(actual)
        if not excess.any() or (tries_noise and self._is_within_spread(excess)):
            return None
        at = tuple(map(int, np.unravel_index(np.argmax(excess), excess.shape)))
        count = int(np.count_nonzero(excess))
        return Difference(at, float(actual[at]), float(self.value[at]), count, excess.size)

    @cached_property
    def _allowed(self) -> np.ndarray | float:
        if not self._tolerance:
            return 0.0
        wide = np.nan_to_num(widened(self.value), nan=0, posinf=0, neginf=0)
        floor = float(_limits(self.value.dtype).smallest_normal)
        return self._tolerance * np.abs(wide) + (self._tolerance * _typical_size(wide) + floor)

    def _excess(self, actual: np.ndarray) -> np.ndarray:
        excess = np.maximum(distances(actual, self.value) - self._allowed, 0)
        if np.isinf(excess).any() and not (widened(self.value) < np.inf).all():
            # Winograd's method spreads a NaN or an infinity to the results beside it.
            return np.where(np.isfinite(widened(actual)), excess, 0)
        return excess

    def _is_within_spread(self, excess: np.ndarray) -> bool:
        spread = self._spread
        is_stable = np.isfinite(spread)
        excess, spread = np.asarray(excess)[is_stable], spread[is_stable]
        return all(
            measure(excess, initial=0) <= _MARGIN * measure(spread, initial=0)
            for measure in (np.max, np.sum)
        )

    @cached_property
    def _spread(self) -> np.ndarray:
        spread = np.zeros(self.value.shape)
        if self._recompute is None:
            return spread
        for trial in range(_TRIALS):
            with suppress(TVMError):  # noise may move an index out of bounds
                if (moved := self._recompute(_noise(trial))).shape == spread.shape:
                    np.maximum(spread, distances(moved, self.value), out=spread)
        return spread


def _noise(trial: int) -> Noise:
    """Trials come in pairs of opposite sign, so that one of them crosses an edge that is near."""
    random, sign = np.random.default_rng(trial // 2), (-1) ** trial

    @np.errstate(all="ignore")
    def add_noise(array: np.ndarray, tolerance: float, is_sum: bool) -> np.ndarray:
        if not tolerance:
            return array
        wide = widened(array)
        share = max(tolerance * _NOISE, float(_limits(array.dtype).eps))
        sizes = np.abs(wide) + (_typical_size(wide) if is_sum else 0)
        moved = wide + sign * share * sizes * random.choice([-1.0, -0.6, 0.6, 1.0], array.shape)
        return np.where(np.abs(wide) < _MASKED, moved, wide).astype(array.dtype)

    return add_noise


def first_difference(
    actual: Sequence[np.ndarray], expected: Sequence[Expected]
) -> Difference | None:
    found = (wanted.difference(given) for given, wanted in zip(actual, expected))
    return next(filter(None, found), None)

"""Choosing the next token from its logits.

Sorting a large vocabulary takes milliseconds, and a running sum over it nearly one. So nothing
here does either.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensormill.base.errors import ExecutionError

_BLOCK = 512
_LEAST_EXPONENT = -60.0  # far too small to be drawn; subnormal weights would be slow
_COLDEST = 1e-20  # float32 can still divide by it


class RepetitionPenalty:
    """Divides the logit of each token that has occurred, or multiplies it if it is negative."""

    def __init__(self, penalty: float, prompt: Sequence[int]) -> None:
        self._penalty = float(penalty)
        self._seen = np.array(list(set(prompt)), np.intp)

    def __call__(self, logits: np.ndarray, latest: int) -> np.ndarray:
        """`logits` are those that follow the token `latest`."""
        if self._penalty == 1:
            return logits
        if latest not in self._seen:
            self._seen = np.append(self._seen, latest)
        result, own = logits.copy(), logits[self._seen]
        result[self._seen] = np.where(own < 0, own * self._penalty, own / self._penalty)
        return result


class Sampler:
    """Applies the temperature, `top_k` and `top_p`, in that order. Tied tokens stay together."""

    def __init__(self, temperature: float, top_k: int, top_p: float, seed: int | None) -> None:
        self._temperature, self._top_k, self._top_p = float(temperature), top_k, top_p
        self._is_greedy = temperature < _COLDEST or top_k == 1
        if not self._is_greedy:  # numpy.random is slow to import
            self._random = np.random.default_rng(seed)

    def __call__(self, logits: np.ndarray) -> int:
        best = int(logits.argmax())  # a NaN, if there is one
        if not math.isfinite(logits[best]):
            raise ExecutionError(
                f"the model gave token {best} a logit of {logits[best]}",
                hint="its weights may be damaged",
            )
        if self._is_greedy:
            return best
        if not 0 < self._top_k < len(logits):
            return self._draw_from_nucleus(self._weights(logits, logits[best]))
        kept = np.flatnonzero(logits >= np.partition(logits, -self._top_k)[-self._top_k])
        return int(kept[self._draw_from_nucleus(self._weights(logits[kept], logits[best]))])

    def _weights(self, logits: np.ndarray, greatest: float) -> np.ndarray:
        exponents = logits - greatest
        exponents *= 1 / self._temperature
        return np.exp(exponents.clip(_LEAST_EXPONENT, 0, out=exponents), out=exponents)

    def _draw_from_nucleus(self, weights: np.ndarray) -> int:
        """A token is in the nucleus if those that outweigh it hold less than `top_p` of the mass.

        A draw that fails this rules out all that is no heavier, which is half of the remaining
        mass on average. The nucleus is never touched, so its tokens keep their proportions.
        """
        if self._top_p == 1:
            return self._draw(weights)
        limit = self._top_p * float(weights.sum())
        while True:
            drawn = self._draw(weights)
            weights *= weights > weights[drawn]
            if float(weights.sum()) < limit:
                return drawn

    def _draw(self, weights: np.ndarray) -> int:
        """Draw a block, and then a place in it."""
        start = _BLOCK * self._place(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)))
        return start + self._place(weights[start : start + _BLOCK])

    def _place(self, weights: np.ndarray) -> int:
        ends = weights.cumsum(dtype=np.float64)
        return int(ends.searchsorted((1 - self._random.random()) * ends[-1]))

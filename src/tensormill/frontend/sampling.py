"""Random tensors for the importers. Each distribution is made from uniform numbers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.relax import BlockBuilder, Constant, Expr
from tensormill.relax import op as ops
from tensormill.relax.op.index import SliceAxis
from tensormill.relax.op.manipulate import Reshape
from tensormill.relax.op.uniform import FreshKey, UniformFromKey, UniformFromSeed
from tensormill.tir import PrimExpr, op
from tensormill.topi.utils import accumulator_dtype

# The draws of a model are numbered, or two that are alike would be computed only once.
_STREAMS: WeakKeyDictionary[BlockBuilder, Iterator[int]] = WeakKeyDictionary()


class Sampler:
    """Its numbers are new on each run, or with a seed always the same."""

    def __init__(self, builder: BlockBuilder, seed: int | None = None) -> None:
        self._builder, self._seed = builder, seed

    def fractions(self, shape: Sequence[PrimExpr]) -> Expr:
        """float64 in [0, 1)."""
        if self._seed is not None:
            return self._builder.leaf(UniformFromSeed(self._seed % 2**32)(tuple(shape)))
        stream = next(_STREAMS.setdefault(self._builder, itertools.count()))
        key = self._builder.leaf(FreshKey(stream)())
        return self._builder.leaf(UniformFromKey()(key, tuple(shape)))

    def uniform(self, shape: Sequence[PrimExpr], low: float, high: float, dtype: DataType) -> Expr:
        exact = self.fractions(shape) * _number(high - low) + _number(low)
        result = self._as_type(exact, dtype)
        # Rounding may reach `high`, which is left out.
        least, most = _number(low, dtype), _number(high, dtype)
        below = Constant(np.asarray(np.nextafter(most.array, least.array)))
        return self._builder.leaf(ops.where(ops.equal(result, most), below, result))

    def normal(self, shape: Sequence[PrimExpr], dtype: DataType) -> Expr:
        """Standard, in the dtype in which `dtype` accumulates.

        By Box and Muller: one uniform number gives a radius, and another an angle.
        """
        pairs, wide = self.fractions([op.int64(2), *shape]), accumulator_dtype(dtype)
        halves = (SliceAxis(0, op.int64(at), op.int64(1))(pairs) for at in range(2))
        first, second = (Reshape()(self._builder.leaf(half), tuple(shape)) for half in halves)
        square = ops.log(self._as_type(_number(1) - first, wide)) * _number(-2, wide)
        angle = self._as_type(second, wide) * _number(2 * math.pi, wide)
        return self._builder.leaf(ops.sqrt(square) * ops.cos(angle))

    def classes(self, weights: Expr, count: PrimExpr, dtype: DataType) -> Expr:
        """`count` draws, with replacement, for each row of a float64 matrix.

        A draw is the number of running totals of the weights that a random height reaches.
        """
        leaf, one = self._builder.leaf, op.int64(1)
        rows, classes = weights.struct_info.shape.values
        totals = leaf(Reshape()(leaf(ops.cumsum(weights, 1)), (rows, one, classes)))
        heights = self.fractions([rows, count, one]) * SliceAxis(2, classes - 1, one)(totals)
        return leaf(ops.sum(ops.astype(ops.less_equal(totals, heights), dtype), 2))

    def _as_type(self, tensor: Expr, dtype: DataType) -> Expr:
        return self._builder.leaf(tensor if dtype == "float64" else ops.astype(tensor, dtype))


def _number(value: float, dtype: str = "float64") -> Constant:
    return Constant(np.asarray(value).astype(DataType(dtype).numpy))

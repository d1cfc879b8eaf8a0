"""Reductions along axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensormill import te
from tensormill.base.errors import InvalidValueError
from tensormill.tir import PrimExpr, op
from tensormill.topi.broadcast import elementwise
from tensormill.topi.checks import normalize_axis, require
from tensormill.topi.transform import replaced

Axes = Sequence[int] | None  # None is all of them


def normalize_axes(axis: Axes, rank: int) -> list[int]:
    axes = sorted(normalize_axis(each, rank) for each in (range(rank) if axis is None else axis))
    if len(set(axes)) != len(axes):
        raise InvalidValueError(f"the axes {axis} name one axis twice")
    return axes


def _along_axes(reducer: Callable[..., PrimExpr], name: str) -> Callable[..., te.Tensor]:
    def reduce(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
        reduced = {
            at: te.reduce_axis((0, data.shape[at]), f"k{at}")
            for at in normalize_axes(axis, data.ndim)
        }
        kept = [at for at in range(data.ndim) if keepdims or at not in reduced]

        def element(*index: PrimExpr) -> PrimExpr:
            source = dict(zip(kept, index)) | reduced
            return reducer(data[[source[at] for at in range(data.ndim)]], list(reduced.values()))

        return te.compute(
            [op.int64(1) if at in reduced else data.shape[at] for at in kept], element, name
        )

    return reduce


sum = _along_axes(te.sum, "sum")
prod = _along_axes(te.prod, "prod")
min = _along_axes(te.min, "min")
max = _along_axes(te.max, "max")


def mean(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
    count = op.product(data.shape[at] for at in normalize_axes(axis, data.ndim))
    if not data.dtype.is_float:
        require(count > 0, "the mean of no integers is not defined")
    count = count.astype(data.dtype)
    return elementwise(
        lambda total: op.truncdiv(total, count), sum(data, axis, keepdims), name="mean"
    )


def cumsum(data: te.Tensor, axis: int, exclusive: bool = False, reverse: bool = False) -> te.Tensor:
    """Running totals. Each is a sum of its own, so the work is quadratic in the axis."""
    axis = normalize_axis(axis, data.ndim)
    k = te.reduce_axis((0, data.shape[axis]), "k")

    def element(*at: PrimExpr) -> PrimExpr:
        distance = k - at[axis] if reverse else at[axis] - k
        return te.sum(op.select(distance >= int(exclusive), data[replaced(at, axis, k.var)], 0), k)

    return te.compute(data.shape, element, "cumsum")

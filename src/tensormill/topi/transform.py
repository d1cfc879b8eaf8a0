"""Operators that move elements and compute nothing."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tensormill import te
from tensormill.base.errors import InvalidValueError
from tensormill.tir import PrimExpr, op
from tensormill.topi.checks import (
    as_extent,
    normalize_axis,
    require,
    require_equal,
    require_one_dtype,
    require_rank,
    shape_text,
)


def replaced(items: Sequence[PrimExpr], axis: int, *new: PrimExpr) -> list[PrimExpr]:
    """An index or a shape, with `new` in the place of one of its items."""
    return [*items[:axis], *new, *items[axis + 1 :]]


def reshape(data: te.Tensor, newshape: Sequence[PrimExpr]) -> te.Tensor:
    message = op.literal(f"cannot reshape {shape_text(data.shape)} to {shape_text(newshape)}")
    for extent in newshape:
        require(extent >= 0, message + ": a dimension is {0}", extent)
    before, after = op.product(data.shape), op.product(newshape)
    require(before == after, message + ": {0} elements are not {1}", before, after)
    newshape = [as_extent(extent) for extent in newshape]
    return te.compute(
        newshape,
        lambda *at: data[op.unflatten_index(op.flat_index(at, newshape), data.shape)],
        "reshape",
    )


def transpose(data: te.Tensor, axes: Sequence[int]) -> te.Tensor:
    """Axis `i` of the result is axis `axes[i]` of `data`."""
    if sorted(axes) != list(range(data.ndim)):
        raise InvalidValueError(f"{tuple(axes)} is not an order of the {data.ndim} axes")
    shape = [data.shape[axis] for axis in axes]
    return te.compute(
        shape, lambda *at: data[[at[axes.index(i)] for i in range(data.ndim)]], "transpose"
    )


def concatenate(tensors: Sequence[te.Tensor], axis: int = 0) -> te.Tensor:
    first = tensors[0]
    axis = normalize_axis(axis, first.ndim)
    require_one_dtype(*tensors)
    for tensor in tensors[1:]:
        require_rank(tensor, first.ndim, first.ndim, "each tensor to concatenate")
        for other in set(range(first.ndim)) - {axis}:
            require_equal(first.shape[other], tensor.shape[other], f"the sizes of axis {other}")
    starts = [op.int64(0), *itertools.accumulate(tensor.shape[axis] for tensor in tensors)]

    def pick(at: Sequence[PrimExpr], low: int, high: int) -> PrimExpr:
        if high - low == 1:
            return tensors[low][replaced(at, axis, at[axis] - starts[low])]
        middle = (low + high) // 2
        return op.if_then_else(
            at[axis] < starts[middle], pick(at, low, middle), pick(at, middle, high)
        )

    return te.compute(
        replaced(first.shape, axis, starts[-1]), lambda *at: pick(at, 0, len(tensors)), "concat"
    )


def slice_axis(
    data: te.Tensor, axis: int, first: PrimExpr, count: PrimExpr, step: int
) -> te.Tensor:
    """`count` elements along `axis`, from `first` on. They must lie inside `data`."""
    axis = normalize_axis(axis, data.ndim)
    return te.compute(
        replaced(data.shape, axis, as_extent(count)),
        lambda *at: data[replaced(at, axis, first + at[axis] * step)],
        "slice",
    )

"""Operators whose indices are data. A negative index counts from the end; a wrong one fails."""

from __future__ import annotations

from tensormill import te
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.tir import PrimExpr, op
from tensormill.topi.checks import normalize_axis, require, require_equal, require_rank
from tensormill.topi.transform import replaced


def _position(index: PrimExpr, extent: PrimExpr) -> PrimExpr:
    if not index.dtype.is_integer:
        raise InvalidTypeError(f"indices must be integers, not {index.dtype}")
    index = op.int64(index)
    return op.checked(
        op.select(index < 0, index + extent, index),
        op.all(-extent <= index, index < extent),
        "gather index {0} is out of range for an axis of size {1}",
        index,
        extent,
    )


def take(data: te.Tensor, indices: te.Tensor, axis: int) -> te.Tensor:
    """Whole slices of `data` along `axis`, one for each element of `indices`."""
    axis = normalize_axis(axis, data.ndim)
    end = axis + indices.ndim

    def element(*at: PrimExpr) -> PrimExpr:
        return data(*at[:axis], _position(indices[at[axis:end]], data.shape[axis]), *at[end:])

    return te.compute(replaced(data.shape, axis, *indices.shape), element, "take")


def gather(data: te.Tensor, axis: int, indices: te.Tensor) -> te.Tensor:
    """One element of `data` for each of `indices`, which gives its place along `axis`."""
    axis = normalize_axis(axis, data.ndim)
    require_rank(indices, data.ndim, data.ndim, "the indices")
    for other, (wanted, extent) in enumerate(zip(indices.shape, data.shape)):
        if other != axis:
            message = f"axis {other} of the indices has size {{0}}, and that of the data only {{1}}"
            require(wanted <= extent, message, wanted, extent)
    return te.compute(
        indices.shape,
        lambda *at: data[replaced(at, axis, _position(indices[at], data.shape[axis]))],
        "gather",
    )


def gather_nd(data: te.Tensor, indices: te.Tensor, batch_dims: int = 0) -> te.Tensor:
    """Slices of `data`; the last axis of `indices` holds the leading coordinates of each."""
    require_rank(indices, batch_dims + 1, None, "the indices")
    depth, outer = op.const_int(indices.shape[-1]), indices.ndim - 1
    if depth is None or batch_dims < 0 or batch_dims + depth > data.ndim:
        raise InvalidValueError("the last dimension of the indices must be a count of axes")
    for axis in range(batch_dims):
        require_equal(data.shape[axis], indices.shape[axis], "the batch dimensions")

    def element(*at: PrimExpr) -> PrimExpr:
        chosen = [
            _position(indices(*at[:outer], i), data.shape[batch_dims + i]) for i in range(depth)
        ]
        return data(*at[:batch_dims], *chosen, *at[outer:])

    return te.compute(
        [*indices.shape[:-1], *data.shape[batch_dims + depth :]], element, "gather_nd"
    )

"""Operators whose indices are data. A negative index counts from the end; a wrong one fails."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from tensormill import te
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.tir import PrimExpr, op
from tensormill.topi.checks import normalize_axis, require, require_equal, require_rank
from tensormill.topi.transform import replaced


def _load(data: te.Tensor, index: Sequence[PrimExpr], untrusted: Iterable[int]) -> PrimExpr:
    """The element of `data` at `index`, of which the axes `untrusted` come from a tensor."""
    position, checks = list(index), []
    for axis in untrusted:
        if not index[axis].dtype.is_integer:
            raise InvalidTypeError(f"indices must be integers, not {index[axis].dtype}")
        at, extent = op.int64(index[axis]), data.shape[axis]
        message = "gather index {0} is out of range for an axis of size {1}"
        checks.append((op.all(-extent <= at, at < extent), message, at, extent))
        position[axis] = op.checked(op.select(at < 0, at + extent, at), *checks[-1])
    # The value is checked too: fusion drops an index on which `data` does not depend.
    return functools.reduce(lambda value, check: op.checked(value, *check), checks, data[position])


def take(data: te.Tensor, indices: te.Tensor, axis: int) -> te.Tensor:
    """Whole slices of `data` along `axis`, one for each element of `indices`."""
    axis = normalize_axis(axis, data.ndim)
    end = axis + indices.ndim

    def element(*at: PrimExpr) -> PrimExpr:
        return _load(data, [*at[:axis], indices[at[axis:end]], *at[end:]], [axis])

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
        lambda *at: _load(data, replaced(at, axis, indices[at]), [axis]),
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
        chosen = [indices(*at[:outer], i) for i in range(depth)]
        untrusted = range(batch_dims, batch_dims + depth)
        return _load(data, [*at[:batch_dims], *chosen, *at[outer:]], untrusted)

    return te.compute(
        [*indices.shape[:-1], *data.shape[batch_dims + depth :]], element, "gather_nd"
    )

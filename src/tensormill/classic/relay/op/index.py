"""Operators that pick elements, or put them in place."""

from __future__ import annotations

from typing import Any

from tensormill import topi
from tensormill.base.errors import InvalidValueError
from tensormill.classic.relay.expr import Expr, const
from tensormill.classic.relay.op import tensor
from tensormill.classic.relay.op.table import (
    STATIC,
    OpPattern,
    Tensor,
    Tensors,
    by_compute,
    computes,
    extents_of,
    is_computed,
    is_plain,
    mirrors,
    number_in,
    reads,
    translates,
)
from tensormill.ir import Op
from tensormill.relax import op as ops
from tensormill.relax.instance import fields_of

OPAQUE = OpPattern.OPAQUE
_PAST_THE_END = 2**63 - 1


@translates("strided_slice")
def _strided_slice(
    data: Tensor, begin: Any, end: Any, strides: Any, axes: Any, slice_mode: str
) -> Any:
    if slice_mode not in ("end", "size"):
        raise InvalidValueError(f'the slice_mode is "end" or "size", not {slice_mode!r}')
    axes = range(max(len(begin), len(end), len(strides))) if axes is None else axes
    bounds = []
    for at in range(len(axes)):
        start, stop, step = (x[at] if at < len(x) else None for x in (begin, end, strides))
        step = 1 if step is None or slice_mode == "size" else step
        if start is None:
            start = 0 if step > 0 else _PAST_THE_END
        if slice_mode == "size" and stop is not None:
            stop = None if stop < 0 or start < 0 <= start + stop else start + stop
        if stop is None:
            stop = _PAST_THE_END if step > 0 else -_PAST_THE_END
        bounds.append((start, stop, step))
    return ops.strided_slice(data, list(axes), *map(list, zip(*bounds))) if bounds else data


@translates("dyn.strided_slice")
def _dynamic_slice(data: Tensor, begin: Tensor, end: Tensor, strides: Tensor) -> Any:
    return ops.dynamic_strided_slice(data, begin, end, strides)


def strided_slice(
    data: Expr, begin: Any, end: Any, strides: Any = None, axes: Any = None, slice_mode: str = "end"
) -> Expr:
    """Python's slices. With `slice_mode="size"`, `end` holds counts, and -1 is all the rest.

    Bounds that are computed must have one element for each axis.
    """
    if not any(map(is_computed, (begin, end, strides))):
        return _strided_slice(
            data, begin, end, [1] if strides is None else strides, axes, slice_mode
        )
    if axes is not None or slice_mode != "end":
        raise InvalidValueError('with computed bounds there are no axes, and slice_mode is "end"')
    begin, end = (x if isinstance(x, Expr) else const(list(x)) for x in (begin, end))
    strides = tensor.ones_like(begin) if strides is None else strides
    return _dynamic_slice(
        data, begin, end, strides if isinstance(strides, Expr) else const(strides)
    )


Op.get("dyn.strided_slice").set_attr(STATIC, strided_slice)


@reads("relax.strided_slice")
def _(operator: Any, data: Expr, axes: Any, begin: Any, end: Any, strides: Any = None) -> Any:
    return None if operator.assume_inbound else strided_slice(data, begin, end, strides, axes)


@reads("relax.slice_axis")
def _(operator: Any, data: Expr) -> Any:
    extent = data.checked_type.shape[operator.axis]
    if not is_plain([operator.first, operator.count, extent]) or operator.step < 0:
        return None
    first, end = int(operator.first), int(operator.first) + int(operator.count) * operator.step
    return strided_slice(data, [first], [end], [operator.step], [operator.axis])


@translates("slice_like")
def slice_like(data: Tensor, shape_like: Tensor, axes: Any = None) -> Any:
    rank, extents = data.struct_info.ndim, extents_of(shape_like)
    axes = range(min(rank, len(extents))) if axes is None else [axis % rank for axis in axes]
    if max(axes, default=0) >= len(extents):
        raise InvalidValueError(f"shape_like has no axis {max(axes)}")
    ends = [extents[axis] for axis in axes]
    return ops.strided_slice(data, list(axes), [0] * len(ends), ends, assume_inbound=True)


@translates("take")
def take(
    data: Tensor, indices: Tensor, axis: int | None = None, batch_dims: int = 0, mode: str = "clip"
) -> Any:
    if not batch_dims:
        return ops.take(data, indices, axis, mode)
    return by_compute("take", topi.take)(data, indices, axis=axis, batch_dims=batch_dims, mode=mode)


reads("relax.take")(lambda operator, *operands: take(*operands, operator.axis, mode=operator.mode))


@translates("gather")
def gather(data: Tensor, axis: int, indices: Tensor) -> Any:
    return ops.gather_elements(data, indices, axis)


reads("relax.gather_elements")(lambda operator, data, at: gather(data, operator.axis, at))


@computes("gather_nd")
def gather_nd(data: Tensor, indices: Tensor, batch_dims: int = 0, index_rank: Any = None) -> Any:
    """The first axis of `indices` holds the coordinates. `index_rank` is a hint."""
    return topi.gather_nd(data, indices, batch_dims)


@translates("adv_index")
def adv_index(inputs: Tensors) -> Any:
    data, *indices = fields_of(inputs)
    return ops.index_tensor(data, indices)


@mirrors("scatter_elements", OPAQUE)
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "update"
) -> None: ...


def scatter(data: Expr, indices: Expr, updates: Expr, axis: int) -> Expr:
    return scatter_elements(data, indices, updates, axis)


def scatter_add(data: Expr, indices: Expr, updates: Expr, axis: int) -> Expr:
    return scatter_elements(data, indices, updates, axis, "add")


@computes("scatter_nd", OPAQUE)
def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, mode: str = "update") -> Any:
    return topi.scatter_nd(data, indices, updates, mode)


@computes("one_hot", OpPattern.OUT_ELEMWISE_FUSABLE)
def one_hot(
    indices: Tensor, on_value: Tensor, off_value: Tensor, depth: int, axis: int, dtype: str
) -> Any:
    return topi.one_hot(indices, on_value(), off_value(), depth, axis, dtype)


@computes("sequence_mask")
def sequence_mask(data: Tensor, valid_length: Tensor, mask_value: Any = 0, axis: int = 0) -> Any:
    return topi.sequence_mask(data, valid_length, mask_value, axis)


@translates("trilu", OpPattern.ELEMWISE)
def _trilu(data: Tensor, k: Tensor, upper: bool) -> Any:
    return (ops.triu if upper else ops.tril)(data, number_in(k, "k"))


def trilu(data: Expr, k: Any, upper: bool = True) -> Expr:
    return _trilu(data, k if isinstance(k, Expr) else const(k), upper)


@translates("argwhere", OPAQUE)
def argwhere(condition: Tensor) -> Any:
    return ops.astype(ops.permute_dims(ops.nonzero(condition)), "int32")

"""Reductions, scans and sorts."""

from __future__ import annotations

from typing import Any

from tensormill import topi
from tensormill.classic.relay.expr import Expr, Tuple, TupleWrapper
from tensormill.classic.relay.op import tensor
from tensormill.classic.relay.op.table import (
    Entry,
    OpPattern,
    Tensor,
    computes,
    dtype_of,
    listed,
    mirrors,
    reads,
    translates,
)
from tensormill.relax import op as ops
from tensormill.topi.reduction import normalize_axes

COMM_REDUCE, OPAQUE = OpPattern.COMM_REDUCE, OpPattern.OPAQUE


def _reduced_axes(rank: int, axis: Any, exclude: bool) -> list[int]:
    if not axis:  # unlike NumPy, Relay takes an empty list for all the axes
        return list(range(rank))
    named = normalize_axes(axis, rank)
    return [at for at in range(rank) if (at in named) != bool(exclude)]


def _reduction(name: str) -> Entry:
    @translates(name, COMM_REDUCE, tidy=listed("axis"))
    def call(data: Tensor, axis: Any = None, keepdims: bool = False, exclude: bool = False) -> Any:
        axes = _reduced_axes(data.struct_info.ndim, axis, exclude)
        return getattr(ops, name)(data, axes, bool(keepdims)) if axes else data

    reads(f"relax.{name}")(lambda operator, data: call(data, operator.axis, operator.keepdims))
    return call


def _logical(name: str) -> Entry:
    @computes(name, COMM_REDUCE, tidy=listed("axis"))
    def call(data: Tensor, axis: Any = None, keepdims: bool = False, exclude: bool = False) -> Any:
        axes = _reduced_axes(data.ndim, axis, exclude)
        return getattr(topi, name)(data, axes, keepdims) if axes else data

    return call


def _position(name: str) -> Entry:
    @computes(name, COMM_REDUCE, tidy=listed("axis"))
    def call(
        data: Tensor,
        axis: Any = None,
        keepdims: bool = False,
        exclude: bool = False,
        select_last_index: bool = False,
    ) -> Any:
        axes = _reduced_axes(data.ndim, axis, exclude)
        return getattr(topi, name)(data, axes, keepdims, select_last_index, "int32")

    reads(f"relax.{name}")(lambda operator, data: tensor.cast(call(data, **operator), "int64"))
    return call


sum, prod, mean, max, min = map(_reduction, ["sum", "prod", "mean", "max", "min"])
all, any = map(_logical, ["all", "any"])
argmax, argmin = map(_position, ["argmax", "argmin"])


@translates("variance", COMM_REDUCE, tidy=listed("axis"))
def variance(
    data: Tensor,
    axis: Any = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> Any:
    axes = _reduced_axes(data.struct_info.ndim, axis, exclude)
    result = ops.variance(data, axes, bool(keepdims)) if axes else ops.zeros_like(data)
    if not unbiased:
        return result
    count = topi.utils.prod([data.struct_info.shape[at] for at in axes])
    many, fewer = (ops.full((), n, dtype_of(data)) for n in (count, count - 1))
    return result * (many / fewer)


reads("relax.variance")(lambda operator, data: variance(data, operator.axis, operator.keepdims))


def std(data: Expr, *args: Any, **options: Any) -> Expr:
    """It takes what `variance` takes."""
    return tensor.sqrt(variance(data, *args, **options))


def mean_variance(
    data: Expr, axis: Any = None, keepdims: Any = False, exclude: Any = False, unbiased: Any = False
) -> TupleWrapper:
    settings = data, axis, keepdims, exclude
    return TupleWrapper(Tuple((mean(*settings), variance(*settings, unbiased))), 2)


def mean_std(data: Expr, axis: Any = None, keepdims: Any = False, exclude: Any = False) -> Any:
    settings = data, axis, keepdims, exclude
    return TupleWrapper(Tuple((mean(*settings), std(*settings))), 2)


@computes("logsumexp", COMM_REDUCE, tidy=listed("axis"))
def logsumexp(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    return topi.logsumexp(data, axis, keepdims)


@mirrors("cumsum", OPAQUE, fixed={"reverse": False})
def cumsum(data: Tensor, axis: Any = None, dtype: Any = None, exclusive: Any = None) -> None: ...


@mirrors("cumprod", OPAQUE, fixed={"reverse": False})
def cumprod(data: Tensor, axis: Any = None, dtype: Any = None, exclusive: Any = None) -> None: ...


@translates("sort", OPAQUE)
def sort(data: Tensor, axis: int = -1, is_ascend: Any = 1) -> Any:
    return ops.sort(data, axis, not is_ascend)


@translates("argsort", OPAQUE)
def argsort(data: Tensor, axis: int = -1, is_ascend: Any = 1, dtype: str = "int32") -> Any:
    return ops.argsort(data, axis, not is_ascend, dtype)


@translates("topk", OPAQUE, results=lambda attrs: 2 * (attrs.ret_type == "both"))
def topk(
    data: Tensor,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: str = "int32",
) -> Any:
    return ops.topk(data, k, axis, ret_type, not is_ascend, dtype)


reads("relax.sort")(lambda op, data: sort(data, op.axis, not op.descending))
reads("relax.argsort")(lambda op, data: argsort(data, op.axis, not op.descending, op.dtype))
reads("relax.topk")(lambda op, x: topk(x, op.k, op.axis, op.ret_type, not op.largest, op.dtype))


@computes("searchsorted", OPAQUE)
def searchsorted(
    sorted_sequence: Tensor, values: Tensor, right: bool = False, dtype: str = "int32"
) -> Any:
    return topi.searchsorted(sorted_sequence, values, right, dtype)

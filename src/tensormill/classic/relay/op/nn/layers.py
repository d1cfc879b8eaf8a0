"""Products, activations, normalisations and losses."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensormill import topi
from tensormill.base.errors import InvalidValueError
from tensormill.classic.relay.expr import Constant, Expr, TupleWrapper, Var
from tensormill.classic.relay.op.nn.windows import FUSABLE
from tensormill.classic.relay.op.table import (
    OpPattern,
    Tensor,
    computes,
    extents_of,
    is_call_of,
    listed,
    mirrors,
    reads,
    scalar_like,
    sizes_of,
    translates,
)
from tensormill.classic.relay.op.tensor import BROADCAST, ELEMWISE, cast
from tensormill.classic.relay.op.transform import transpose
from tensormill.relax import op as ops
from tensormill.relax.op.manipulate import Reshape
from tensormill.topi.checks import normalize_axis

OPAQUE = OpPattern.OPAQUE


def _require_rank(rank: int, **operands: Any) -> None:
    for name, operand in operands.items():
        if operand.struct_info.ndim != rank:
            raise InvalidValueError(f"{name} must have {rank} axes")


def _swapped(matrices: Any, is_swapped: bool) -> Any:
    *batch, rows, columns = range(max(matrices.struct_info.ndim, 2))
    return ops.permute_dims(matrices, [*batch, columns, rows]) if is_swapped else matrices


def _matrix(attrs: Any, data: Any, weight: Any) -> list[Any]:
    if not data or len(weight or "..") != 2:
        return [None]
    inner = data[-2:][0 if getattr(attrs, "transpose_a", False) else -1]
    return [[attrs.units, inner][:: 1 if getattr(attrs, "transpose_b", True) else -1]]


@translates("nn.dense", FUSABLE, weights=_matrix)
def dense(data: Tensor, weight: Tensor, units: int | None = None, out_dtype: str = "") -> Any:
    """`data` times the transpose of `weight`."""
    _require_rank(2, weight=weight)
    return ops.matmul(data, _swapped(weight, True), out_dtype or None)


@translates("nn.matmul", FUSABLE, weights=_matrix)
def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    units: int | None = None,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Any:
    operands = _swapped(tensor_a, transpose_a), _swapped(tensor_b, transpose_b)
    return ops.matmul(*operands, out_dtype or None)


@translates("nn.batch_matmul", FUSABLE)
def batch_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Any:
    _require_rank(3, tensor_a=tensor_a, tensor_b=tensor_b)
    operands = _swapped(tensor_a, transpose_a), _swapped(tensor_b, transpose_b)
    return ops.matmul(*operands, out_dtype or None)


@reads("relax.matmul")
def _(operator: Any, a: Any, b: Any) -> Any:
    ranks, out_dtype = (len(sizes_of(a)), len(sizes_of(b))), operator.out_dtype or ""
    if ranks == (3, 3):
        return batch_matmul(a, b, out_dtype, transpose_b=False)
    if ranks[1] == 2 and isinstance(b, Constant):
        return dense(a, Constant(b.array.T.copy()), sizes_of(b)[1], out_dtype)
    source = b.args[0] if is_call_of(b, "cast") else b
    if ranks[1] == 2 and is_call_of(source, "transpose") and source.attrs.axes in (None, (1, 0)):
        weight = source.args[0] if source is b else cast(source.args[0], b.attrs.dtype)
        return dense(a, weight, sizes_of(b)[1], out_dtype)
    if ranks[1] == 2 and isinstance(b, Var):
        return dense(a, transpose(b, (1, 0)), sizes_of(b)[1], out_dtype)
    return matmul(a, b, None, out_dtype)


def _per_channel(attrs: Any, data: Any, *weights: Any) -> list[Any]:
    return [[data[normalize_axis(attrs.axis, len(data))]]] * len(weights)


@translates("nn.bias_add", BROADCAST, weights=_per_channel)
def bias_add(data: Tensor, bias: Tensor, axis: int = 1) -> Any:
    later = data.struct_info.ndim - 1 - normalize_axis(axis, data.struct_info.ndim)
    return data + (Reshape()(bias, [*extents_of(bias), *[1] * later]) if later else bias)


@reads("relax.add", is_special=True)
def _(operator: Any, data: Any, other: Any) -> Any:
    if not is_call_of(data, *(f"nn.conv{n}d{x}" for n in (1, 2, 3) for x in ("", "_transpose"))):
        return None
    (_, channels, *image), sizes = sizes_of(data), sizes_of(other)
    spread = [1, channels, *[1] * len(image)]
    if channels is None or sizes not in (spread, spread[1:]):
        return None
    if isinstance(other, Constant):
        return bias_add(data, Constant(other.array.reshape(-1)))
    is_vector = is_call_of(other, "reshape") and len(sizes_of(other.args[0])) == 1
    return bias_add(data, other.args[0]) if is_vector else None


@mirrors("nn.relu", ELEMWISE)
def relu(data: Tensor) -> None: ...


@mirrors("nn.leaky_relu", ELEMWISE, of="nn.leakyrelu")
def leaky_relu(data: Tensor, alpha: float = 0.01) -> None: ...


@translates("nn.prelu", BROADCAST, weights=_per_channel)
def prelu(data: Tensor, alpha: Tensor, axis: int = 1) -> Any:
    return ops.nn.prelu(data, alpha, axis)


@reads("relax.nn.prelu")
def _(operator: Any, data: Expr, alpha: Expr) -> Any:
    is_for_each = sizes_of(alpha) not in ([1], [None])
    return prelu(data, alpha, operator.axis) if is_for_each else None


@mirrors("nn.softmax", FUSABLE)
def softmax(data: Tensor, axis: int = -1) -> None: ...


@translates("nn.fast_softmax", FUSABLE)
def fast_softmax(data: Tensor, axis: int = -1) -> Any:
    return ops.nn.softmax(data, axis)


@mirrors("nn.log_softmax", FUSABLE)
def log_softmax(data: Tensor, axis: int = -1) -> None: ...


@mirrors("nn.dropout", OPAQUE, results=lambda attrs: 2)
def _dropout(data: Tensor, rate: float = 0.5) -> None: ...


def dropout_raw(data: Expr, rate: float = 0.5) -> TupleWrapper:
    """The data, as in inference, and a mask that keeps everything."""
    return _dropout(data, rate)


def dropout(data: Expr, rate: float = 0.5) -> Expr:
    return _dropout(data, rate)[0]


def _short_epsilon(given: dict[str, Any]) -> dict[str, Any]:
    """A float32 from a file or from a constant stands for the decimal that it prints as."""
    single = np.float32(epsilon) if isinstance(epsilon := given["epsilon"], float) else None
    return {"epsilon": float(str(single))} if single and float(single) == epsilon else {}


@mirrors(
    "nn.batch_norm",
    FUSABLE,
    fixed={"training": False, "momentum": 0.1},
    weights=_per_channel,
    tidy=_short_epsilon,
    results=lambda attrs: 3,
)
def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> None: ...


@translates("nn.layer_norm", OPAQUE, weights=_per_channel)
def layer_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    axis: int = -1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Any:
    return ops.nn.layer_norm(data, gamma, beta, [axis], epsilon, center, scale)


def _image_axes(rank: int, channel_axis: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(1, rank) if axis != channel_axis % rank)


@translates("nn.instance_norm", OPAQUE, weights=_per_channel)
def instance_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Any:
    axes = _image_axes(data.struct_info.ndim, axis)
    return ops.nn.instance_norm(data, gamma, beta, axis, axes, epsilon, center, scale)


@translates("nn.group_norm", OPAQUE, weights=_per_channel)
def group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    num_groups: int,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Any:
    axes = _image_axes(data.struct_info.ndim, axis)
    return ops.nn.group_norm(data, gamma, beta, num_groups, axis, axes, epsilon, center, scale)


@reads("relax.nn.layer_norm", "relax.nn.instance_norm", "relax.nn.group_norm")
def _(norm: Any, *operands: Expr) -> Any:
    settings = norm.epsilon, norm.center, norm.scale
    if not hasattr(norm, "channel_axis"):
        return layer_norm(*operands, *norm.axes, *settings) if len(norm.axes) == 1 else None
    if norm.axes != _image_axes(len(sizes_of(operands[0])), norm.channel_axis):
        return None
    if hasattr(norm, "num_groups"):
        return group_norm(*operands, norm.num_groups, norm.channel_axis, *settings)
    return instance_norm(*operands, norm.channel_axis, *settings)


@computes("nn.lrn", OPAQUE)
def lrn(
    data: Tensor,
    size: int = 5,
    axis: int = 1,
    bias: float = 2,
    alpha: float = 1e-5,
    beta: float = 0.75,
) -> Any:
    return topi.nn.lrn(data, size, axis, alpha, beta, bias)


@translates("nn.l2_normalize", FUSABLE, tidy=listed("axis"))
def l2_normalize(data: Tensor, eps: float, axis: Any = None) -> Any:
    squares = ops.sum(data * data, axis, True)
    return data / ops.sqrt(ops.maximum(squares, scalar_like(data, eps)))


@translates("nn.cross_entropy", OPAQUE)
def cross_entropy(predictions: Tensor, targets: Tensor) -> Any:
    return ops.nn.cross_entropy_with_logits(ops.log(predictions), targets)


@mirrors("nn.cross_entropy_with_logits", OPAQUE)
def cross_entropy_with_logits(predictions: Tensor, targets: Tensor) -> None: ...


@mirrors("nn.nll_loss", FUSABLE)
def nll_loss(
    predictions: Tensor,
    targets: Tensor,
    weights: Tensor,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> None: ...

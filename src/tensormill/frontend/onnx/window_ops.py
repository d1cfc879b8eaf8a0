"""ONNX's convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.frontend.onnx.node import Node, converts, rank_of, shape_of, simplify
from tensormill.frontend.onnx.norms import lp_norm, per_channel, power
from tensormill.frontend.onnx.steps import (
    as_type,
    bound,
    choice,
    dtype_of,
    part,
    require_rank,
    require_shape,
    widened,
)
from tensormill.relax import Expr
from tensormill.relax import op as ops
from tensormill.relax.op import elementwise as ew
from tensormill.relax.op import statistical
from tensormill.relax.op.combine import Concat
from tensormill.relax.op.linear_algebra import Matmul
from tensormill.relax.op.nn import patches, windows
from tensormill.relax.op.nn.activation import Silu
from tensormill.relax.op.nn.padding import Pad
from tensormill.relax.op.scatter import ScatterElements
from tensormill.tir import PrimExpr, op
from tensormill.tir.arith import Analyzer

_SAME = ("SAME_UPPER", "SAME_LOWER")


def _steps(node: Node, size: Sequence[Any]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The strides and dilation of a window of this size."""
    rank, extents = len(size), shape_of(node[0])[2:]
    strides, dilation = (tuple(node.attr(name) or [1] * rank) for name in ("strides", "dilations"))
    if not len(extents) == len(strides) == len(dilation) == rank > 0 or min(strides) < 1:
        raise InvalidValueError(
            f"the input, the strides and the dilations must fit a window of {rank} axes"
        )
    if rank not in windows.CONVS and node.op_type not in ("MaxUnpool", "DeformConv"):
        raise UnsupportedError(f"a window has at most 3 axes, not {rank}")
    return strides, dilation


def _stated_padding(node: Node, rank: int) -> tuple[Sequence[Any], str]:
    """The counts, and the auto_pad mode."""
    padding, mode = node.attr("pads") or [0] * 2 * rank, node.attr("auto_pad", "NOTSET")
    if mode not in (*_SAME, "VALID", "NOTSET", ""):
        raise InvalidValueError(f"there is no auto_pad mode {mode!r}")
    return [0] * 2 * rank if mode == "VALID" else padding, mode


def _halved(totals: Sequence[PrimExpr], mode: str) -> list[PrimExpr]:
    """Padding that adds up to `totals`, where those are positive."""
    wholes = [op.max(total, 0) for total in totals]
    less, more = [whole // 2 for whole in wholes], [whole - whole // 2 for whole in wholes]
    return less + more if mode == "SAME_UPPER" else more + less


def _window(
    node: Node, size: Sequence[Any]
) -> tuple[tuple[int, ...], tuple[PrimExpr, ...], tuple[int, ...]]:
    """The strides, padding and dilation of a window of this size."""
    (strides, dilation), (padding, mode) = _steps(node, size), _stated_padding(node, len(size))
    if mode in _SAME:
        totals = [
            (op.ceildiv(extent, stride) - 1) * stride + (taps - 1) * step + 1 - extent
            for extent, stride, taps, step in zip(shape_of(node[0])[2:], strides, size, dilation)
        ]
        padding = _halved(totals, mode)
    return strides, tuple(map(simplify, padding)), dilation


def _kernel_size(node: Node) -> Sequence[PrimExpr]:
    size = shape_of(node[1])[2:]
    stated = node.attr("kernel_shape", size)
    if len(stated) != len(size):
        raise InvalidValueError(f"kernel_shape has {len(stated)} axes, and the weights {len(size)}")
    for given, taps in zip(stated, size):
        node.require(taps == given, "kernel_shape has {0}, and the weights have {1}", given, taps)
    return size


def _with_bias(node: Node, result: Expr, position: int = 2) -> Expr:
    if (bias := node.optional(position)) is not None:
        bias = as_type(node, per_channel(node, bias, result), dtype_of(result))
        result = node.emit(ew.Add(), result, bias)
    return as_type(node, result, dtype_of(node[0]))


def _convolved(node: Node, operator: windows.Convolution, x: Expr) -> Expr:
    """A sum of 16-bit floats is not rounded before it has its bias."""
    if dtype_of(x).is_half and node.optional(2) is not None:
        operator = operator.replace(out_dtype="float32")
    return node.emit(operator, x, node[1])


def convolution_of(node: Node) -> windows.Conv:
    size = _kernel_size(node)
    window = _window(node, size)  # it checks the rank
    return windows.CONVS[len(size)](*window, node.attr("group", 1))


@converts("Conv")
def conv(node: Node) -> Expr:
    return _with_bias(node, _convolved(node, convolution_of(node), node[0]))


@converts("ConvTranspose")
def conv_transpose(node: Node) -> Expr:
    size, extents = _kernel_size(node), shape_of(node[0])[2:]
    rank, (strides, dilation) = len(size), _steps(node, size)
    padding, mode = _stated_padding(node, rank)
    extra, wanted = node.attr("output_padding") or [0] * rank, node.attr("output_shape")
    if len(extra) != rank or (wanted and len(wanted) not in (rank, rank + 2)):
        raise InvalidValueError(f"output_padding and output_shape must describe {rank} axes")
    missing = []  # at the end of each axis, where the wanted size is more than the windows cover
    if wanted or mode in _SAME:
        goals = wanted[-rank:] if wanted else [n * stride for n, stride in zip(extents, strides)]
        totals = [
            simplify((extents[a] - 1) * strides[a] + (size[a] - 1) * dilation[a] + 1 + more - goal)
            for a, (more, goal) in enumerate(zip(extra, goals))
        ]
        padding, missing = _halved(totals, mode), [simplify(op.max(-n, 0)) for n in totals]
    settings = strides, tuple(map(simplify, padding)), extra, dilation, node.attr("group", 1)
    result = _convolved(node, windows.TRANSPOSED_CONVS[rank](*settings), node[0])
    if not all(op.is_const(count, 0) for count in missing):
        widths = [each for count in (0, 0, *missing) for each in (0, count)]
        result = node.emit(Pad(tuple(map(simplify, widths))), result)
    return _with_bias(node, result)


@converts("DeformConv")
def deform_conv(node: Node) -> Expr:
    size, groups = _kernel_size(node), node.attr("group", 1)
    sampling = patches.DeformedPatches(*_window(node, size), node.attr("offset_group", 1))
    given = (widened(node, x) for x in (node[0], node[2], node.optional(4)) if x is not None)
    x, offsets, *mask = given
    columns = node.emit(sampling, x, offsets, tuple(size), *mask)
    (batch, channels, taps, *extents), (filters, share, *_) = shape_of(columns), shape_of(node[1])
    fits = op.all(groups > 0, share * groups == channels, filters % max(groups, 1) == 0)
    message = "{0} channels and {1} filters of {2} channels do not make {3} groups"
    node.require(fits, message, channels, filters, share, groups)
    weights = node.reshape(widened(node, node[1]), [groups, filters // groups, share * taps])
    columns = node.reshape(columns, [batch, groups, share * taps, op.product(extents)])
    result = node.reshape(node.emit(Matmul(), weights, columns), [batch, filters, *extents])
    return _with_bias(node, result, 3)


@converts("CausalConvWithState")
def causal_conv(node: Node) -> list[Expr]:
    x, past, dilation = node[0], node.optional(3), node.attr("dilation", 1)
    require_rank(x, "the input", 3)
    require_rank(node[1], "the weights", 3)
    (batch, channels, length), taps = shape_of(x), shape_of(node[1])[2]
    history = batch, channels, simplify((taps - 1) * dilation)
    past = past or bound(node, ops.zeros(history, dtype_of(x)))
    require_shape(node, past, "the past state", history)
    whole = node.emit(Concat(2), [past, x])
    state = part(node, whole, 2, length, history[2])
    is_gated = choice(node, "activation", ("none", "silu", "swish")) != "none"
    if op.is_const(length, 0):
        return [x, state]
    conv = windows.CONVS[1](dilation=dilation, groups=node.fixed(channels, "the groups"))
    result = _with_bias(node, _convolved(node, conv, whole))
    return [node.emit(Silu(), result) if is_gated else result, state]


@converts("Col2Im")
def col2im(node: Node) -> Expr:
    image, size = node.extents(1), node.integers(2) or []
    strides, dilation = (tuple(node.attr(n) or [1] * len(size)) for n in ("strides", "dilations"))
    padding = tuple(node.attr("pads") or [0] * 2 * len(size))
    return node.emit(patches.SumPatches(tuple(size), strides, padding, dilation), node[0], image)


def _pool_settings(node: Node) -> tuple[Any, ...]:
    size = tuple(node.attr("kernel_shape"))
    is_explicit = "auto_pad" not in node.unread or node.unread["auto_pad"].s in (b"NOTSET", b"")
    return size, *_window(node, size), bool(node.attr("ceil_mode", 0)) and is_explicit


@converts("MaxPool")
def max_pool(node: Node) -> list[Expr]:
    settings, is_column_major = _pool_settings(node), bool(node.attr("storage_order", 0))
    rank = len(settings[0])
    peaks = node.emit(windows.MAX_POOLS[rank](*settings), node[0])
    if not node.wants(1):
        return [peaks]
    finding = patches.MAX_POOL_INDICES[rank](*settings, is_column_major=is_column_major)
    return [peaks, node.emit(finding, node[0])]


@converts("AveragePool")
def average_pool(node: Node) -> Expr:
    settings, counts_padding = _pool_settings(node), bool(node.attr("count_include_pad", 0))
    pool = windows.AVG_POOLS[len(settings[0])](*settings, counts_padding)
    # What ceil_mode adds beyond the padding does not count in PyTorch, which the standard cites,
    # but does in ONNX's reference. PyTorch has no dilation, so with one nothing settles the matter.
    if counts_padding and pool.ceil_mode and max(pool.dilation) > 1:
        places = shape_of(pool(node[0])), shape_of(pool.replace(ceil_mode=False)(node[0]))
        if not all(map(Analyzer().can_prove_equal, *places)):
            raise UnsupportedError(
                "runtimes disagree on whether count_include_pad counts the part of a dilated window"
                " that ceil_mode puts beyond the padding"
            )
    return node.emit(pool, node[0])


@converts("LpPool")
def lp_pool(node: Node) -> Expr:
    settings, p = _pool_settings(node), _order(node)
    powers = power(node, node.emit(ew.Abs(), widened(node, node[0])), p)
    total = node.emit(patches.SUM_POOLS[len(settings[0])](*settings), powers)
    return as_type(node, power(node, total, 1 / p), dtype_of(node[0]))


def _order(node: Node) -> int:
    if (p := node.attr("p", 2)) < 1:
        raise InvalidValueError(f"p must be positive, not {p}")
    return p


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node) -> Expr:
    kind = statistical.Mean if node.op_type == "GlobalAveragePool" else statistical.Max
    return node.emit(kind(tuple(range(2, rank_of(node[0]))), keepdims=True), node[0])


@converts("GlobalLpPool")
def global_lp_pool(node: Node) -> Expr:
    unit, norm = lp_norm(node, widened(node, node[0]), range(2, rank_of(node[0])), _order(node))
    return as_type(node, unit * norm, dtype_of(node[0]))


@converts("MaxUnpool")
def max_unpool(node: Node) -> Expr:
    x, size = node[0], node.attr("kernel_shape")
    (strides, _), (padding, _) = _steps(node, size), _stated_padding(node, len(size))
    if len(padding) != 2 * len(size):
        raise InvalidValueError(f"pads must describe {len(size)} axes")
    axes = zip(shape_of(x)[2:], strides, size, padding, padding[len(size) :])
    shape = [*shape_of(x)[:2], *((n - 1) * step + taps - a - b for n, step, taps, a, b in axes)]
    shape = shape if node.optional(2) is None else node.extents(2)
    if len(shape) != rank_of(x):
        raise InvalidValueError(f"output_shape must have {rank_of(x)} axes, not {len(shape)}")
    require_shape(node, node[1], "the indices", shape_of(x))
    empty = bound(node, ops.zeros(list(map(simplify, shape)), dtype_of(x)))
    flat = (node.reshape(each, [op.product(shape_of(each))]) for each in (empty, node[1], x))
    return node.reshape(node.emit(ScatterElements(), *flat), shape_of(empty))

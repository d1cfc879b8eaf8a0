"""ONNX's quantization, and its products of integers."""

from __future__ import annotations

import math

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tensormill.frontend.onnx.node import Node, converts, rank_of, shape_of
from tensormill.frontend.onnx.source import element_type
from tensormill.frontend.onnx.steps import along, as_type, dtype_of
from tensormill.frontend.onnx.window_ops import convolution_of
from tensormill.relax import Constant, Expr
from tensormill.relax.instance import fields_of
from tensormill.relax.integer_products import Integers, integer_conv, integer_matmul
from tensormill.relax.op.elementwise import Add, Divide, Multiply, Subtract
from tensormill.relax.op.linear_algebra import Matmul
from tensormill.relax.op.packed_blocks import LAYOUTS, DequantizeBlocks
from tensormill.relax.op.qdq import Dequantize, QuantizationParameters, Quantize
from tensormill.relax.transform.quantized import may_give_weights
from tensormill.tir import op

BYTES = ("int8", "uint8")


def zero_point(node: Node, position: int, dtype: str) -> Expr:
    zero = node.optional(position)
    if zero is not None and dtype_of(zero) != dtype:
        raise InvalidTypeError(f"the zero point of {dtype} cannot be {dtype_of(zero)}")
    return Constant(np.zeros((), DataType(dtype).numpy)) if zero is None else zero


def dequantized(node: Node, operator: Dequantize, data: Expr, scale: Expr, zero: Expr) -> Expr:
    """Weights are not folded to floats: the compiler may yet multiply them as integers."""
    call = operator(data, scale, zero)
    return node.builder.leaf(call) if may_give_weights(call) else node.emit(operator, *call.args)


def _attribute_type(node: Node, name: str, default: str) -> DataType:
    number = node.attr(name, 0)
    return element_type(number) if number else DataType(default)


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize_linear(node: Node) -> Expr:
    x, scale, given = node[0], node[1], node.optional(2)
    dtype = _attribute_type(node, "output_dtype", "uint8" if given is None else dtype_of(given))
    # The quotient is as precise as the scale, unless that is an integer or a power of two.
    is_ordinary = dtype_of(scale).is_float and not dtype_of(scale).is_narrow
    usual = dtype_of(scale) if is_ordinary else "float32" if dtype_of(x).is_float else "float64"
    precision = _attribute_type(node, "precision", usual)
    settings = (
        node.attr("axis", 1),
        dtype,
        node.attr("block_size", 0),
        bool(node.attr("saturate", 1)),
    )
    x, scale = (as_type(node, each, precision) for each in (x, scale))
    return node.emit(Quantize(*settings), x, scale, zero_point(node, 2, dtype))


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize_linear(node: Node) -> Expr:
    x, scale = node[0], node[1]
    dtype = _attribute_type(node, "output_dtype", dtype_of(scale))
    if dtype.is_narrow:
        raise InvalidTypeError(f"with a scale of {dtype}, output_dtype must be stated")
    # By way of float32, since a `dequantize` to 16 bits would saturate.
    operator = Dequantize(node.attr("axis", 1), "float32", node.attr("block_size", 0))
    return as_type(
        node, dequantized(node, operator, x, scale, zero_point(node, 2, dtype_of(x))), dtype
    )


@converts("DequantizePacked")
def dequantize_packed(node: Node) -> Expr:
    name, shape = node.attr("format"), node.attr("shape")
    formats = {f"gguf:{layout}": layout for layout in LAYOUTS}
    if name not in formats:
        raise UnsupportedError(f"the format {name!r} is not one of {', '.join(formats)}")
    size, _, length = LAYOUTS[formats[name]]
    if not shape or min(shape) < 0 or shape[-1] % length:
        raise InvalidValueError(f"the shape {shape} does not end in whole blocks of {length}")
    blocks = node.reshape(node[0], [math.prod(shape) // length, size])
    numbers = node.reshape(node.emit(DequantizeBlocks(formats[name]), blocks), shape)
    return as_type(node, numbers, _attribute_type(node, "output_dtype", "float32"))


def quantized_dynamically(node: Node) -> list[Expr]:
    parameters = fields_of(node.emit(QuantizationParameters(), node[0]))
    scale, zero = map(node.builder.leaf, parameters)
    return [node.emit(Quantize(out_dtype="uint8"), node[0], scale, zero), scale, zero]


converts("DynamicQuantizeLinear")(quantized_dynamically)


def _is_single(tensor: Expr) -> bool:
    return all(op.is_const(extent, 1) for extent in shape_of(tensor))


def per_line(node: Node, values: Expr, matrix: Expr, summed: int) -> Expr:
    """Scales or zero points in a shape that broadcasts to `matrix`, with 1 on axis `summed`."""
    if _is_single(values):
        return node.reshape(values, ())
    if rank_of(values) == 1:
        values = node.reshape(
            values, [*shape_of(values), 1] if summed == -1 else [1, *shape_of(values)]
        )
    message = "a scale or zero point must not vary along the axis that is summed over"
    node.require(shape_of(values)[summed] == 1, message)
    node.require_broadcasts_to(values, matrix)
    return values


def matmul_of_integers(node: Node, a: Integers, b: Integers) -> Expr:
    if not all(dtype_of(each.values) in BYTES for each in (a, b)):
        raise InvalidTypeError("the operands must be int8 or uint8")
    a, b = (
        Integers(each.values, per_line(node, each.zero, each.values, summed))
        for each, summed in ((a, -1), (b, -2))
    )
    return integer_matmul(node.emit, a, b)


def scale_of_product(node: Node, a: Expr, a_scale: Expr, b: Expr, b_scale: Expr) -> Expr:
    left, right = (
        as_type(node, per_line(node, scale, matrix, summed), "float32")
        for scale, matrix, summed in ((a_scale, a, -1), (b_scale, b, -2))
    )
    scale = node.emit(Multiply(), left, right)
    if rank_of(scale) == 0 or min(rank_of(a), rank_of(b)) > 1:
        return scale
    *batch, rows, columns = shape_of(scale)  # the product has lost the axis of a vector
    return node.reshape(scale, [*batch, columns if rank_of(a) == 1 else rows])


def integers_at(node: Node, position: int, zero_position: int) -> Integers:
    return Integers(node[position], zero_point(node, zero_position, dtype_of(node[position])))


def scaled(node: Node, total: Expr, scale: Expr) -> Expr:
    return node.emit(Multiply(), as_type(node, total, "float32"), scale)


def requantized(node: Node, total: Expr, scale: Expr, position: int) -> Expr:
    """`total * scale`, under the scale at `position` and the zero point after it."""
    step, zero = (node.reshape(node[at], ()) for at in (position, position + 1))
    steps = scaled(node, total, node.emit(Divide(), scale, as_type(node, step, "float32")))
    return node.emit(Quantize(out_dtype=dtype_of(zero)), steps, node.scalar(1, steps), zero)


@converts("MatMulInteger")
def matmul_integer(node: Node) -> Expr:
    return matmul_of_integers(node, integers_at(node, 0, 2), integers_at(node, 1, 3))


@converts("QLinearMatMul")
def qlinear_matmul(node: Node) -> Expr:
    a, b = integers_at(node, 0, 2), integers_at(node, 3, 5)

    def centred(each: Integers, summed: int) -> Expr:
        parts = each.values, per_line(node, each.zero, each.values, summed)
        return node.emit(Subtract(), *(as_type(node, part, "float32") for part in parts))

    if dtype_of(a.values).is_float or dtype_of(b.values).is_float:
        total = node.emit(Matmul(), centred(a, -1), centred(b, -2))
    else:
        total = matmul_of_integers(node, a, b)
    return requantized(node, total, scale_of_product(node, node[0], node[1], node[3], node[4]), 6)


def _per_filter(node: Node, values: Expr, weights: Expr) -> Expr:
    if _is_single(values):
        return node.reshape(values, [1])
    if rank_of(values) != 1:
        raise InvalidValueError("the weights have one scale and zero point, or one for each filter")
    return node.reshape(values, shape_of(weights)[:1])


def _conv_of_integers(node: Node, data: Integers, weights: Integers) -> Expr:
    conv = convolution_of(node.with_inputs(data.values, weights.values))
    weights = Integers(weights.values, _per_filter(node, weights.zero, weights.values))
    return integer_conv(node.emit, conv, data, weights)


@converts("ConvInteger")
def conv_integer(node: Node) -> Expr:
    return _conv_of_integers(node, integers_at(node, 0, 2), integers_at(node, 1, 3))


@converts("QLinearConv")
def qlinear_conv(node: Node) -> Expr:
    total = _conv_of_integers(node, integers_at(node, 0, 2), integers_at(node, 3, 5))
    rank = rank_of(total)
    if (bias := node.optional(8)) is not None:
        bias = node.reshape(bias, shape_of(total)[1:2])
        total = node.emit(Add(), total, along(node, bias, 1, rank))
    scale = node.emit(Multiply(), node.reshape(node[1], ()), _per_filter(node, node[4], node[3]))
    return requantized(node, total, along(node, scale, 1, rank), 6)

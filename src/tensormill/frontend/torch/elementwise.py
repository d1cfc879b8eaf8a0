"""ATen's elementwise operators, with PyTorch's type promotion."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from tensormill import topi
from tensormill.frontend.torch.node import Node, converts, dtype_of
from tensormill.frontend.torch.symbols import SYMBOLIC
from tensormill.frontend.torch.tensors import dtype_from
from tensormill.relax import Expr
from tensormill.relax import op as ops
from tensormill.tir import PrimExpr, op

Function = Callable[..., Expr]


def _promoting(function: Function, node: Node, *operands: Any) -> Expr:
    """The operands take the dtype of the result."""
    return function(*map(node.tensor, operands))


def _comparing(function: Function, node: Node, *operands: Any) -> Expr:
    kinds = dict(zip(SYMBOLIC, (0, 0.0, False)))
    dtype = dtype_from(torch.result_type(*(kinds.get(type(x), x) for x in node.examples)))
    rounded = (node.tensor(operand, dtype) for operand in operands)
    return function(*(node.tensor(x, "uint8" if dtype.is_bool else dtype) for x in rounded))


def _classifying(function: Function, node: Node, x: Expr) -> Expr:
    return function(x if dtype_of(x).is_float else node.tensor(x, "float32"))


def _rounding(function: Function, node: Node, x: Expr) -> Expr:
    return function(node.tensor(x)) if dtype_of(x).is_float else x


def _intrinsic(element: Callable[..., PrimExpr], node: Node, *operands: Any) -> Expr:
    """For a function that kernels have, but that is no operator of Relax."""
    name, tensors = element.__name__, map(node.tensor, operands)
    return node.builder.emit_te(topi.elementwise, element, *tensors, primfunc_name_hint=name)


def _register(adapter: Callable[..., Expr], names: str, home: Any = ops) -> None:
    """Each of `names` is ATen's, and then after a colon ours, if that differs."""
    for pair in names.split():
        theirs, _, ours = pair.partition(":")
        converts(theirs)(functools.partial(adapter, getattr(home, ours or theirs)))


_register(_promoting, "abs neg:negative exp log sqrt rsqrt erf sigmoid tanh atan2 fmod:mod")
_register(_promoting, "sin cos tan asin acos atan sinh cosh asinh acosh atanh")
_register(_promoting, "bitwise_and bitwise_or bitwise_xor bitwise_not logaddexp:log_add_exp")
_register(_promoting, "logical_and logical_or logical_xor logical_not")
_register(_promoting, "remainder:floor_mod remainder.Scalar_Tensor:floor_mod floor_divide")
_register(_promoting, "bitwise_left_shift:left_shift bitwise_left_shift.Tensor_Scalar:left_shift")
_register(
    _promoting, "bitwise_right_shift:right_shift __rshift__:right_shift __lshift__:left_shift"
)
_register(_promoting, "bitwise_right_shift.Tensor_Scalar:right_shift")
_register(_promoting, "_neg_view:negative")
_register(_promoting, "relu silu", ops.nn)
_register(_comparing, "eq:equal ne:not_equal lt:less le:less_equal gt:greater ge:greater_equal")
_register(_classifying, "isnan isinf")
_register(_rounding, "floor ceil round trunc")
_register(_intrinsic, "log2 log10 log1p exp2 copysign hypot", op)


def _scaled(node: Node, value: Any, factor: Any) -> Expr:
    is_one = isinstance(factor, int | float) and factor == 1
    return node.tensor(value) if is_one else multiply(node, value, factor)


@converts("add")
def add(node: Node, x: Any, y: Any, alpha: Any = 1) -> Expr:
    return (ops.logical_or if node.dtype.is_bool else ops.add)(
        node.tensor(x), _scaled(node, y, alpha)
    )


@converts("sub")
def subtract(node: Node, x: Any, y: Any, alpha: Any = 1) -> Expr:
    return ops.subtract(node.tensor(x), _scaled(node, y, alpha))


@converts("mul")
def multiply(node: Node, x: Any, y: Any) -> Expr:
    return _promoting(ops.logical_and if node.dtype.is_bool else ops.multiply, node, x, y)


@converts("maximum", "clamp_min")
def maximum(node: Node, x: Any, y: Any) -> Expr:
    return _promoting(ops.logical_or if node.dtype.is_bool else ops.maximum, node, x, y)


@converts("minimum", "clamp_max")
def minimum(node: Node, x: Any, y: Any) -> Expr:
    return _promoting(ops.logical_and if node.dtype.is_bool else ops.minimum, node, x, y)


@converts("fmax", "fmin")
def ignoring_nan(node: Node, x: Expr, y: Expr) -> Expr:
    x, y = node.tensor(x), node.tensor(y)
    if node.dtype.is_float:
        x, y = ops.where(ops.isnan(x), y, x), ops.where(ops.isnan(y), x, y)
    return (maximum if node.call.target is torch.ops.aten.fmax.default else minimum)(node, x, y)


@converts("div", "div.Tensor_mode", "div.Scalar_mode")
def divide(node: Node, x: Any, y: Any, rounding_mode: str | None = None) -> Expr:
    quotient = _promoting(ops.floor_divide if rounding_mode == "floor" else ops.divide, node, x, y)
    return ops.trunc(quotient) if rounding_mode == "trunc" and node.dtype.is_float else quotient


@converts("reciprocal")
def reciprocal(node: Node, x: Expr) -> Expr:
    return divide(node, 1, x)


@converts("pow.Tensor_Tensor", "pow.Tensor_Scalar", "pow.Scalar")
def power(node: Node, base: Any, exponent: Any) -> Expr:
    base = node.tensor(base)
    if isinstance(exponent, int | float):  # PyTorch has the same special cases
        if exponent in (1, 2, 3):
            return functools.reduce(ops.multiply, [base] * int(exponent))
        if exponent in (0.5, -0.5):
            return ops.sqrt(base) if exponent > 0 else ops.rsqrt(base)
        if exponent in (-1, -2) and node.dtype.is_float:
            return reciprocal(node, power(node, base, -exponent))
    return ops.power(base, node.tensor(exponent))


@converts("expm1")
def expm1(node: Node, x: Expr) -> Expr:
    """tanh(x/2) is (eˣ - 1) / (eˣ + 1), and this product cancels nothing near zero."""
    return ops.tanh(multiply(node, x, 0.5)) * add(node, ops.exp(node.tensor(x)), 1)


@converts("sign", "sgn")
def sign(node: Node, x: Expr) -> Expr:
    """That of NaN is 0."""
    if node.dtype.is_bool:
        return x
    x, zero = node.tensor(x), node.tensor(0)
    return subtract(node, ops.greater(x, zero), ops.less(x, zero))


@converts("clamp", "hardtanh")
def clamp(node: Node, x: Expr, least: Any, most: Any) -> Expr:
    x = x if least is None else maximum(node, x, least)
    return x if most is None else minimum(node, x, most)


@converts("where.self")
def where(node: Node, condition: Expr, x: Any, y: Any) -> Expr:
    chosen = (node.tensor(each, node.dtype) for each in (x, y))
    return ops.where(node.tensor(condition, "bool"), *chosen)


@converts("masked_fill")
def masked_fill(node: Node, x: Expr, mask: Expr, value: Any) -> Expr:
    return where(node, mask, value, x)


@converts("gelu")
def gelu(node: Node, x: Expr, approximate: str) -> Expr:
    return (ops.nn.gelu_tanh if approximate == "tanh" else ops.nn.gelu)(node.tensor(x))


@converts("leaky_relu", "_prelu_kernel")
def leaky_relu(node: Node, x: Expr, slope: Any) -> Expr:
    x = node.tensor(x)
    return ops.where(ops.greater(x, node.tensor(0)), x, multiply(node, x, slope))


@converts("elu")
def elu(node: Node, x: Expr, alpha: Any, scale: Any, input_scale: Any) -> Expr:
    x = node.tensor(x)
    below = _scaled(node, expm1(node, _scaled(node, x, input_scale)), alpha)
    return _scaled(node, ops.where(ops.greater(x, node.tensor(0)), x, below), scale)


@converts("softplus")
def softplus(node: Node, x: Expr, beta: float, threshold: float) -> Expr:
    return ops.nn.softplus(node.tensor(x), float(beta), float(threshold))

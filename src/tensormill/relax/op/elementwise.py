"""Operators that work element by element, with broadcasting."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from tensormill import te, tir, topi
from tensormill.base.errors import InvalidTypeError
from tensormill.relax.operator import Operator, Order, define_op
from tensormill.tir import PrimExpr, op
from tensormill.topi.checks import require_one_dtype


class Elementwise(Operator):
    """`element` gives one element of the result from one of each operand."""

    __slots__ = ()
    if TYPE_CHECKING:
        element: Any

    def compute(self, *inputs: te.Tensor) -> te.Tensor:
        require_one_dtype(*inputs)
        return topi.elementwise(self.element, *inputs, name=self.name)

    def permuted(self, order: Order) -> tuple[Operator, Order]:
        return self, order


@define_op("relax.add")
class Add(Elementwise):
    element = staticmethod(op.add)


@define_op("relax.subtract")
class Subtract(Elementwise):
    element = staticmethod(op.subtract)


@define_op("relax.multiply")
class Multiply(Elementwise):
    element = staticmethod(op.multiply)


@define_op("relax.maximum")
class Maximum(Elementwise):
    element = staticmethod(op.max)


@define_op("relax.minimum")
class Minimum(Elementwise):
    element = staticmethod(op.min)


@define_op("relax.negative")
class Negative(Elementwise):
    element = staticmethod(op.negate)


@define_op("relax.abs")
class Abs(Elementwise):
    element = staticmethod(op.abs)


@define_op("relax.exp")
class Exp(Elementwise):
    element = staticmethod(op.exp)


@define_op("relax.log")
class Log(Elementwise):
    element = staticmethod(op.log)


@define_op("relax.sqrt")
class Sqrt(Elementwise):
    element = staticmethod(op.sqrt)


@define_op("relax.erf")
class Erf(Elementwise):
    element = staticmethod(op.erf)


@define_op("relax.tanh")
class Tanh(Elementwise):
    element = staticmethod(op.tanh)


@define_op("relax.sigmoid")
class Sigmoid(Elementwise):
    element = staticmethod(op.sigmoid)


@define_op("relax.sin")
class Sin(Elementwise):
    element = staticmethod(op.sin)


@define_op("relax.cos")
class Cos(Elementwise):
    element = staticmethod(op.cos)


@define_op("relax.floor")
class Floor(Elementwise):
    element = staticmethod(op.floor)


@define_op("relax.ceil")
class Ceil(Elementwise):
    element = staticmethod(op.ceil)


@define_op("relax.round")
class Round(Elementwise):
    element = staticmethod(op.nearbyint)


@define_op("relax.power")
class Power(Elementwise):
    element = staticmethod(op.power)


@define_op("relax.equal")
class Equal(Elementwise):
    element = staticmethod(tir.EQ)


@define_op("relax.less")
class Less(Elementwise):
    element = staticmethod(tir.LT)


@define_op("relax.less_equal")
class LessEqual(Elementwise):
    element = staticmethod(tir.LE)


@define_op("relax.greater")
class Greater(Elementwise):
    element = staticmethod(tir.GT)


@define_op("relax.greater_equal")
class GreaterEqual(Elementwise):
    element = staticmethod(tir.GE)


@define_op("relax.not_equal")
class NotEqual(Elementwise):
    element = staticmethod(tir.NE)


def _nonzero(divisor: PrimExpr) -> PrimExpr:
    if divisor.dtype.is_float:
        return divisor
    return op.checked(divisor, divisor != 0, "integer division by zero")


@define_op("relax.divide")
class Divide(Elementwise):
    """Integers round toward zero."""

    def element(self, a: PrimExpr, b: PrimExpr) -> PrimExpr:
        return op.truncdiv(a, _nonzero(b))


@define_op("relax.mod")
class Mod(Elementwise):
    """The remainder with the sign of the dividend."""

    def element(self, a: PrimExpr, b: PrimExpr) -> PrimExpr:
        return op.truncmod(a, _nonzero(b))


@define_op("relax.floor_mod")
class FloorMod(Elementwise):
    """The remainder with the sign of the divisor."""

    def element(self, a: PrimExpr, b: PrimExpr) -> PrimExpr:
        return op.floormod(a, _nonzero(b))


def _truth(value: PrimExpr) -> PrimExpr:
    if not value.dtype.is_bool:
        raise InvalidTypeError(f"expected a tensor of bool, not of {value.dtype}")
    return value


@define_op("relax.logical_and")
class LogicalAnd(Elementwise):
    def element(self, a: PrimExpr, b: PrimExpr) -> PrimExpr:
        return tir.And(_truth(a), b)


@define_op("relax.logical_or")
class LogicalOr(Elementwise):
    def element(self, a: PrimExpr, b: PrimExpr) -> PrimExpr:
        return tir.Or(_truth(a), b)


@define_op("relax.logical_not")
class LogicalNot(Elementwise):
    def element(self, a: PrimExpr) -> PrimExpr:
        return op.logical_not(_truth(a))


@define_op("relax.where")
class Where(Elementwise):
    def compute(self, *inputs: te.Tensor) -> te.Tensor:
        require_one_dtype(*inputs[1:])
        return topi.elementwise(lambda c, a, b: op.select(_truth(c), a, b), *inputs, name=self.name)


@define_op("relax.astype")
class Astype(Elementwise):
    dtype: str

    def element(self, x: PrimExpr) -> PrimExpr:
        return op.cast(x, self.dtype)


@define_op("relax.nn.relu")
class Relu(Elementwise):
    def element(self, x: PrimExpr) -> PrimExpr:
        return op.max(x, 0)


@define_op("relax.nn.prelu")
class PRelu(Elementwise):
    def element(self, x: PrimExpr, slope: PrimExpr) -> PrimExpr:
        return op.select(x < 0, x * slope, x)


@define_op("relax.nn.gelu")
class Gelu(Elementwise):
    def element(self, x: PrimExpr) -> PrimExpr:
        return x * 0.5 * (1 + op.erf(x * math.sqrt(0.5)))


@define_op("relax.nn.gelu_tanh")
class GeluTanh(Elementwise):
    def element(self, x: PrimExpr) -> PrimExpr:
        return x * 0.5 * (1 + op.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))

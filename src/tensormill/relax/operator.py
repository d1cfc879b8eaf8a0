"""How an operator is defined: one class, whose fields are its attributes.

Its `compute` is the only statement of what it means. The shape and dtype of the result, the checks
on its operands, its kernel, its fusion pattern and constant folding all follow from that.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, dataclass_transform

from tensormill import te
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.ir import Node, Op, node
from tensormill.relax.expr import Call, Constant, Expr, TensorStructInfo
from tensormill.tir import AssertStmt, PrimExpr, op
from tensormill.tir.arith import Analyzer
from tensormill.topi.checks import collecting_requirements, shape_text

O = TypeVar("O", bound="Operator")  # noqa: E741

# A tensor in another layout: its axis `i` is axis `order[i]` of the tensor that holds the data.
Order = tuple[int, ...]


class Operator(Node):
    __slots__ = ()
    op: ClassVar[Op]
    is_foldable: ClassVar[bool] = True

    def __call__(self, *args: Expr) -> Call:
        return Call(self.op, args, self)

    if TYPE_CHECKING:
        compute: Any

    def permuted(self, order: Order) -> tuple[Operator, Order] | None:
        """The operator to use when the operands come in layout `order`, and its result's layout.

        None if the operands must be transposed back first.
        """
        return None

    @property
    def name(self) -> str:
        return self.op.name.rpartition(".")[2]


@dataclass_transform(frozen_default=True, eq_default=False)
def define_op(name: str) -> Callable[[type[O]], type[O]]:
    def define(cls: type[O]) -> type[O]:
        made = node(cls)
        made.op = Op(name)
        return made

    return define


@dataclass(frozen=True, eq=False)
class Instance:
    """An operator applied to operands of known shapes and dtypes."""

    inputs: list[te.Tensor]  # for each argument, a placeholder, or the scalar that it is
    output: te.Tensor
    requirements: list[AssertStmt]  # what could not be proved of the open dimensions

    @property
    def struct_info(self) -> TensorStructInfo:
        return TensorStructInfo(self.output.shape, self.output.dtype)


def operator_of(value: object) -> Operator | None:
    return value.attrs if isinstance(value, Call) and isinstance(value.attrs, Operator) else None


def instantiate(call: Call) -> Instance:
    """Run the operator's `compute` on placeholders. Layers repeat, so instances are shared."""
    assert isinstance(call.attrs, Operator)
    for arg in call.args:
        if not isinstance(arg.struct_info, TensorStructInfo):
            raise InvalidTypeError(f"the operands of {call.op.name} must be tensors")
    operands = tuple((arg.struct_info, _scalar_value(arg)) for arg in call.args)
    return _instantiate(_Signature(_key((call.attrs, operands)), call.attrs, operands))


def _scalar_value(arg: Expr) -> PrimExpr | None:
    if isinstance(arg, Constant) and arg.data.size == 1:
        return op.const(arg.data.item(), arg.data.dtype.name)
    return None


@dataclass(frozen=True)
class _Signature:
    key: Hashable
    operator: Operator = field(compare=False)
    operands: Sequence[tuple[TensorStructInfo, PrimExpr | None]] = field(compare=False)


def _key(value: object) -> Hashable:
    if isinstance(value, PrimExpr):
        return value.dtype, Analyzer().poly(value)
    if isinstance(value, Node):
        return type(value), *(_key(getattr(value, each.name)) for each in value.node_fields)
    return tuple(map(_key, value)) if isinstance(value, tuple) else repr(value)


@functools.lru_cache(maxsize=4096)
def _instantiate(signature: _Signature) -> Instance:
    inputs = [
        te.placeholder(info.shape, info.dtype, f"x{at}")
        if value is None
        else te.scalar(value, info.shape)
        for at, (info, value) in enumerate(signature.operands)
    ]
    with collecting_requirements() as requirements:
        output = signature.operator.compute(*inputs)
    # Sizes are multiplied in 64 bits, where a larger one would wrap round to a small allocation.
    if math.prod(op.const_int(n) or 1 for n in output.shape) * output.dtype.itemsize >= 2**63:
        raise InvalidValueError(f"a tensor of shape {shape_text(output.shape)} is too large")
    return Instance(inputs, output, requirements)

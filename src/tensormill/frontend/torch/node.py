"""One call of an ATen operator as a converter sees it, and the table of converters.

A converter takes the `Node`, and then the operator's arguments in the order of its schema, with
the defaults filled in. A tensor is an `Expr`, and a symbolic number is a `PrimExpr`. PyTorch has
worked out the dtype and shape of the result, and the importer casts the result to that dtype.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx

from tensormill import te
from tensormill.base.dtype import FLOAT32, DataType
from tensormill.base.errors import UnsupportedError
from tensormill.frontend.torch.symbols import Symbols
from tensormill.frontend.torch.tensors import dtype_from
from tensormill.relax import BlockBuilder, Constant, Expr
from tensormill.relax import op as ops
from tensormill.relax.folding import tensor_of
from tensormill.relax.op.manipulate import BroadcastTo, Reshape
from tensormill.tir import PrimExpr, op
from tensormill.tir.arith import Analyzer
from tensormill.topi.checks import collecting_requirements, require

Converter = Callable[..., Any]
CONVERTERS: dict[Any, Converter] = {}

_USUAL_OVERLOADS = ("default", "Tensor", "Scalar")


def overloads(*names: str) -> list[Any]:
    """The operators `aten.NAME.OVERLOAD`, or else of `prims`. A name alone means its usual ones."""
    found = []
    for name in names:
        family, _, stated = name.partition(".")
        packet = getattr(torch.ops.aten, family, None) or getattr(torch.ops.prims, family, None)
        wanted = [stated] if stated else _USUAL_OVERLOADS
        found += [getattr(packet, each) for each in wanted if packet and each in packet.overloads()]
    # Some overloads are TorchScript's, for Python's numbers.
    return [target for target in found if torch._C._dispatch_has_kernel(target.name())]


def converts(
    *names: str, table: dict[Any, Converter] = CONVERTERS
) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        table.update(dict.fromkeys(overloads(*names), converter))
        return converter

    return register


def shape_of(tensor: Expr) -> tuple[PrimExpr, ...]:
    return tuple(tensor.struct_info.shape.values)


def rank_of(tensor: Expr) -> int:
    return tensor.struct_info.ndim


def dtype_of(tensor: Expr) -> DataType:
    return tensor.struct_info.dtype


def widened(dtype: DataType) -> DataType:
    """PyTorch does the arithmetic of 16-bit floats in float32."""
    return FLOAT32 if dtype.is_half else dtype


def is_same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    equal = Analyzer().can_prove_equal
    return len(a) == len(b) and all(x is y or equal(op.int64(x), op.int64(y)) for x, y in zip(a, b))


def constant(number: Any, what: str) -> int:
    value = op.const_int(op.int64(number))
    if value is None:
        raise UnsupportedError(f"{what} must be a constant, not {number}")
    return value


class Node:
    def __init__(
        self, call: fx.Node, builder: BlockBuilder, symbols: Symbols, may_draw: bool = False
    ) -> None:
        self.call = call
        self.builder = builder
        self.symbols = symbols
        self.may_draw = may_draw  # whether random numbers may come from a generator of ours

    @property
    def examples(self) -> Sequence[Any]:
        """The arguments as PyTorch traced them: tensors that have no data."""
        return fx.map_arg(self.call.args, lambda each: each.meta["val"])

    def result(self, position: int = 0) -> torch.Tensor:
        traced = self.call.meta["val"]
        return traced[position] if isinstance(traced, list | tuple) else traced

    @property
    def dtype(self) -> DataType:
        """That of the first result, or of its parts if it is complex."""
        return dtype_from(self.result().dtype.to_real())

    @property
    def shape(self) -> tuple[PrimExpr, ...]:
        return self.result_shape(0)

    def result_shape(self, position: int) -> tuple[PrimExpr, ...]:
        return tuple(self.symbols[size] for size in self.result(position).shape)

    def uses(self, position: int) -> bool:
        """Whether anything reads this one of several results. If not, None can stand for it."""
        return any(
            user.target is not operator.getitem or (user.args[1] == position and user.users)
            for user in self.call.users
        )

    def emit(self, value: Expr) -> Expr:
        return self.builder.leaf(value)

    def tensor(self, value: Any, dtype: str | None = None) -> Expr:
        """A tensor or a number as a tensor of `dtype`; by default, that in which to compute."""
        wanted = DataType(dtype or widened(self.dtype))
        if isinstance(value, Expr):
            value = self.emit(value)
            return value if dtype_of(value) == wanted else self.emit(ops.astype(value, wanted))
        if isinstance(value, PrimExpr):
            return self.emit(tensor_of([op.cast(value, wanted)], (), wanted))
        if isinstance(value, complex):
            raise UnsupportedError("a complex number is not supported here")
        with np.errstate(all="ignore"):
            return Constant(np.asarray(value).astype(wanted.numpy))

    def reshape(self, tensor: Expr, shape: Sequence[Any]) -> Expr:
        return self._to_shape(Reshape(), tensor, shape)

    def broadcast(self, tensor: Expr, shape: Sequence[Any]) -> Expr:
        return self._to_shape(BroadcastTo(), tensor, shape)

    def _to_shape(self, change: Reshape | BroadcastTo, tensor: Expr, shape: Sequence[Any]) -> Expr:
        tensor = self.emit(tensor)
        if is_same_shape(shape_of(tensor), shape):
            return tensor
        return self.emit(change(tensor, tuple(Analyzer().simplify(op.int64(n)) for n in shape)))

    def permute(self, tensor: Expr, axes: Sequence[int]) -> Expr:
        is_in_order = list(axes) == list(range(len(axes)))
        return self.emit(tensor if is_in_order else ops.permute_dims(tensor, tuple(axes)))

    def along(self, vector: Expr, axis: int, rank: int) -> Expr:
        """`vector`, shaped to broadcast along `axis` of a tensor of `rank`."""
        return self.reshape(vector, [*shape_of(self.emit(vector)), *[1] * (rank - 1 - axis)])

    def computed(self, name: str, element: Callable[..., PrimExpr], *tensors: Expr) -> Expr:
        """The result, of which `element(index, *tensors)` gives each element."""
        shape = self.shape

        def kernel(*held: te.Tensor) -> te.Tensor:
            return te.compute(shape, lambda *index: element(index, *held), name)

        return self.builder.emit_te(kernel, *tensors, primfunc_name_hint=name)

    def require(self, condition: PrimExpr, message: str, *shown: PrimExpr) -> None:
        require_at_run_time(self.builder, condition, message, *shown)


def require_at_run_time(
    builder: BlockBuilder, condition: PrimExpr, message: str, *shown: PrimExpr
) -> None:
    """Refuse the graph now if `condition` is false, or each run in which it turns out so."""
    with collecting_requirements() as requirements:
        require(op.convert(condition), message, *shown)
    builder.require(requirements)

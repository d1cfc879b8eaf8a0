"""Tensors, and the operations that define them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tensormill.ir import walk
from tensormill.te.reduction import Reduce
from tensormill.tir import IterVar, PrimExpr, ProducerLoad, Range, SizeVar, Var, op
from tensormill.tir.arith import Analyzer


@dataclass(frozen=True, eq=False)
class Operation:
    name: str

    @property
    def input_tensors(self) -> list[Tensor]:
        return []


class PlaceholderOp(Operation):
    """The tensor is an input."""


@dataclass(frozen=True, eq=False)
class ComputeOp(Operation):
    axis: tuple[IterVar, ...]
    body: PrimExpr
    tag: str = ""

    @property
    def reduce_axis(self) -> tuple[IterVar, ...]:
        return self.body.axis if isinstance(self.body, Reduce) else ()

    @cached_property
    def input_tensors(self) -> list[Tensor]:
        return list(dict.fromkeys(load.producer for load in walk(self.body, ProducerLoad)))


@dataclass(frozen=True, eq=False)
class Tensor:
    shape: tuple[PrimExpr, ...]
    dtype: DataType
    op: Operation

    @property
    def name(self) -> str:
        return self.op.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __call__(self, *indices: Any) -> PrimExpr:
        if len(indices) != self.ndim:
            raise InvalidValueError(
                f"{self.name!r} has {self.ndim} dimensions, but {len(indices)} indices were given"
            )
        if isinstance(self.op, ComputeOp) and self.op.tag == _SCALAR:
            return self.op.body
        position = tuple(map(op.convert, indices))
        if not all(index.dtype.is_integer for index in position):
            raise InvalidTypeError(f"the indices of {self.name!r} must be integers")
        return ProducerLoad(self, position)

    def __getitem__(self, indices: Any) -> PrimExpr:
        return self(*indices) if isinstance(indices, tuple | list) else self(indices)

    def __iter__(self) -> NoReturn:
        # Python would otherwise index the tensor with 0, 1, 2... for ever.
        raise InvalidTypeError(f"{self.name!r} is one tensor, and not a list")


_SCALAR = "scalar"


def var(name: str = "tindex", dtype: str = "int32") -> Var:
    return Var(name, DataType(dtype))


def size_var(name: str = "size", dtype: str = "int32") -> Var:
    return SizeVar(name, DataType(dtype))


def _extents(shape: Any, name: str) -> tuple[PrimExpr, ...]:
    analyzer = Analyzer()
    given = [shape] if op.is_operand(shape) else shape
    extents = tuple(analyzer.simplify(op.convert(extent)) for extent in given)
    for extent in extents:
        if not extent.dtype.is_integer or (op.const_int(extent) or 0) < 0:
            raise InvalidValueError(f"{name!r} cannot have a dimension of size {extent}")
    return extents


def placeholder(shape: Iterable[Any], dtype: str = "float32", name: str = "placeholder") -> Tensor:
    return Tensor(_extents(shape, name), DataType(dtype), PlaceholderOp(name))


def scalar(value: PrimExpr, shape: Sequence[Any] = ()) -> Tensor:
    """A tensor that is `value` everywhere. Indexing it gives that value, and not a load."""
    return compute(shape, lambda *index: value, "scalar", _SCALAR)


def compute(
    shape: Iterable[Any], fcompute: Callable[..., Any], name: str = "compute", tag: str = ""
) -> Tensor:
    """The tensor whose element at each index is `fcompute(*index)`."""
    extents = _extents(shape, name)
    try:
        inspect.signature(fcompute).bind(*extents)
    except TypeError:
        raise InvalidTypeError(f"{name!r} needs a function of {len(extents)} indices") from None
    code = getattr(fcompute, "__code__", None)
    named = code.co_varnames[: code.co_argcount] if inspect.isfunction(fcompute) and code else ()
    names = named if len(named) == len(extents) else [f"i{at}" for at in range(len(extents))]
    axes = tuple(
        IterVar(Range.of(extent), Var(f"v_{axis_name}", extent.dtype), IterVar.DataPar)
        for axis_name, extent in zip(names, extents)
    )
    body = op.convert(fcompute(*(axis.var for axis in axes)))
    if any(inner is not body for inner in walk(body, Reduce)):
        raise InvalidValueError(
            f"the reduction in {name!r} must be its whole body",
            hint="give the reduction a compute of its own",
        )
    if isinstance(body, Reduce):
        own = {axis.var for axis in (*axes, *body.axis)}
        if any(not own.isdisjoint(walk(axis.dom, Var)) for axis in body.axis):
            raise UnsupportedError(
                f"the range of the reduction in {name!r} depends on another axis",
                hint="reduce over the widest range, and mask the terms with if_then_else",
            )
    return Tensor(extents, body.dtype, ComputeOp(name, axes, body, tag))


def producers_first(outputs: Iterable[Tensor]) -> list[Tensor]:
    """`outputs` and all that they are computed from, each after its inputs."""
    order: dict[Tensor, None] = {}
    stack = list(outputs)[::-1]
    while stack:
        waiting = [tensor for tensor in stack[-1].op.input_tensors if tensor not in order]
        if waiting:
            stack += reversed(waiting)
        else:
            order[stack.pop()] = None
    return list(order)

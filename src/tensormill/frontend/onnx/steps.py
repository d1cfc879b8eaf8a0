"""Small steps that the converters of several families take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidValueError
from tensormill.frontend.onnx.node import Node, rank_of, shape_of, simplify
from tensormill.frontend.onnx.source import element_type
from tensormill.relax import Call, Expr
from tensormill.relax.op.create import Arange
from tensormill.relax.op.elementwise import Astype
from tensormill.relax.op.index import SliceAxis
from tensormill.relax.op.manipulate import PermuteDims
from tensormill.relax.operator import Operator
from tensormill.tir import PrimExpr, op
from tensormill.topi.checks import normalize_axis, shape_text
from tensormill.topi.reduction import normalize_axes
from tensormill.topi.utils import accumulator_dtype

T = TypeVar("T")


def dtype_of(tensor: Expr) -> DataType:
    return tensor.struct_info.dtype


def bound(node: Node, formula: Expr) -> Expr:
    """Emit calls that were written with `+`, `*` or the functions of `relax.op`."""
    if not isinstance(formula, Call) or not isinstance(formula.attrs, Operator):
        return formula
    return node.emit(formula.attrs, *(bound(node, operand) for operand in formula.args))


def as_type(node: Node, formula: Expr, dtype: str) -> Expr:
    tensor = bound(node, formula)
    return tensor if dtype_of(tensor) == dtype else node.emit(Astype(dtype), tensor)


def widened(node: Node, tensor: Expr) -> Expr:
    """16-bit floats as float32, so that an operator of several steps rounds only once."""
    return as_type(node, tensor, accumulator_dtype(dtype_of(tensor)))


def stated_type(node: Node, attribute: str, default: str) -> DataType:
    number = node.attr(attribute)
    return DataType(default) if number is None else element_type(number)


def choice(node: Node, attribute: str, options: Sequence[Any] | Mapping[str, Any]) -> Any:
    """An attribute that is one of `options`, by default the first; or what a mapping has for it."""
    value = node.attr(attribute, next(iter(options)))
    if value not in options:
        listed = ", ".join(map(repr, options))
        raise InvalidValueError(f"{attribute} is one of {listed}, not {value!r}")
    return options[value] if isinstance(options, Mapping) else value


def only(values: Sequence[T] | None, what: str) -> T:
    if values is None or len(values) != 1:
        raise InvalidValueError(f"{what} must be one number")
    return values[0]


def listed_axes(axes: Sequence[int] | None, rank: int) -> list[int]:
    """`axes` counted from the front, in the order given; by default all."""
    normalize_axes(axes, rank)  # refuses an axis that is named twice
    return [normalize_axis(axis, rank) for axis in (range(rank) if axes is None else axes)]


def part(node: Node, tensor: Expr, axis: int, first: Any, count: Any) -> Expr:
    """`count` elements along `axis` from `first` on, which are known to lie inside."""
    first, count = simplify(first), simplify(count)
    if op.is_const(first, 0) and op.is_const(simplify(shape_of(tensor)[axis] - count), 0):
        return tensor
    return node.emit(SliceAxis(axis, first, count), tensor)


def along(node: Node, vector: Expr, axis: int, rank: int) -> Expr:
    """`vector` in the shape that broadcasts along `axis` of a tensor of `rank`."""
    shape: list[PrimExpr | int] = [*shape_of(vector), *[1] * (rank - axis - 1)]
    return node.reshape(vector, shape)


def fields(node: Node, results: Expr) -> list[Expr]:
    return [node.builder.leaf(results[at]) for at in range(len(results.struct_info.fields))]


def permuted(node: Node, tensor: Expr, *axes: int) -> Expr:
    return node.emit(PermuteDims(axes), tensor)


def places(node: Node, count: Any, trailing: int = 0) -> Expr:
    """0, 1 and so on, with `trailing` axes of size 1 behind."""
    return node.reshape(node.emit(Arange("int64"), simplify(count)), [count, *[1] * trailing])


def extent(node: Node, value: Any) -> Expr:
    return node.tensor_of([simplify(value)], ())


def require_rank(tensor: Expr, what: str, *ranks: int) -> None:
    if rank_of(tensor) not in ranks:
        wanted, shape = " or ".join(map(str, ranks)), shape_text(shape_of(tensor))
        raise InvalidValueError(f"{what} must have rank {wanted}, but has shape {shape}")


def require_shape(node: Node, tensor: Expr, what: str, shape: Sequence[Any]) -> None:
    require_rank(tensor, what, len(shape))
    for axis, (given, wanted) in enumerate(zip(shape_of(tensor), map(op.int64, shape))):
        message = f"axis {axis} of {what} must have size {{1}}, not {{0}}"
        node.require(given == wanted, message, given, wanted)

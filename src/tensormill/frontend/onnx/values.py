"""What a name in an ONNX graph can stand for: a tensor, a sequence, or an optional.

A sequence whose length is known is a tuple of tensors. Any other is ragged: one vector with the
elements of all its tensors, and a table with a row `(offset, rank, *shape)` for each.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tensormill.base.dtype import INT64, DataType
from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.frontend.onnx.builder import GraphBuilder, rank_of, shape_of, simplify
from tensormill.relax import Constant, Expr
from tensormill.relax.matching import canonical
from tensormill.relax.op.combine import Concat
from tensormill.relax.op.index import SliceAxis
from tensormill.relax.op.nn.padding import Pad
from tensormill.runtime.tensor_spec import SHAPE_COLUMN
from tensormill.tir import PrimExpr, SizeVar, op

Dims = tuple[PrimExpr | None, ...]  # None for an extent that differs from case to case


@dataclass(frozen=True, eq=False)
class Listed:
    dtype: DataType
    items: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Ragged:
    data: Expr
    table: Expr
    shapes: Mapping[int, Dims]  # for each rank that occurs, what its tensors have in common

    @property
    def dtype(self) -> DataType:
        return self.data.struct_info.dtype


@dataclass(frozen=True, eq=False)
class Maybe:
    """An optional that may be empty. One that cannot be is just its content."""

    is_present: Expr
    content: Value | None


Value = Expr | Listed | Ragged | Maybe

NOTHING = Maybe(Constant(np.array(False)), None)


def content_of(builder: GraphBuilder, value: Value) -> Value:
    if not isinstance(value, Maybe):
        return value
    if value.content is None:
        raise InvalidValueError("the optional is empty")
    builder.check(builder.elements(value.is_present, "the optional")[0], "the optional is empty")
    return value.content


def length_of(sequence: Listed | Ragged) -> PrimExpr:
    if isinstance(sequence, Listed):
        return op.int64(len(sequence.items))
    return shape_of(sequence.table)[0]


def common_dims(a: Dims, b: Dims) -> Dims:
    """`a` itself, if `b` agrees with all that it says."""
    agreed = [x is None or (y is not None and canonical(x) == canonical(y)) for x, y in zip(a, b)]
    return a if all(agreed) else tuple(x if same else None for x, same in zip(a, agreed))


def with_shapes(shapes: Mapping[int, Dims], more: Sequence[Dims]) -> Mapping[int, Dims]:
    """`shapes` itself, if it covers `more`."""
    for dims in more:
        old = shapes.get(len(dims))
        if (new := dims if old is None else common_dims(old, dims)) is not old:
            shapes = {**shapes, len(dims): new}
    return shapes


def named(dims: Dims) -> tuple[PrimExpr, ...]:
    return tuple(SizeVar("size", INT64) if extent is None else extent for extent in dims)


def flat(builder: GraphBuilder, tensor: Expr) -> Expr:
    return builder.reshape(tensor, [op.product(shape_of(tensor))])


def rows(builder: GraphBuilder, tensor: Expr, first: object, count: object) -> Expr:
    return builder.apply(SliceAxis(0, simplify(first), simplify(count)), tensor)


def table_width(shapes: Mapping[int, Dims]) -> int:
    return SHAPE_COLUMN + max(shapes, default=0)


def table_row(builder: GraphBuilder, offset: PrimExpr, tensor: Expr, width: int) -> Expr:
    row = [offset, rank_of(tensor), *shape_of(tensor)]
    return builder.tensor_of(row + [0] * (width - len(row)), (1, width))


def as_ragged(builder: GraphBuilder, sequence: Listed | Ragged) -> Ragged:
    if isinstance(sequence, Ragged):
        return sequence
    if not sequence.items:
        no_rows = np.zeros((0, SHAPE_COLUMN), "int64")
        return Ragged(Constant(np.zeros(0, sequence.dtype.numpy)), Constant(no_rows), {})
    shapes = with_shapes({}, [shape_of(item) for item in sequence.items])
    offset, table = op.int64(0), []
    for item in sequence.items:
        table.append(table_row(builder, offset, item, table_width(shapes)))
        offset = simplify(offset + op.product(shape_of(item)))
    data = builder.apply(Concat(0), [flat(builder, item) for item in sequence.items])
    return Ragged(data, builder.apply(Concat(0), table), shapes)


def widened(builder: GraphBuilder, sequence: Ragged, shapes: Mapping[int, Dims]) -> Ragged:
    """The same, with a table that has room for `shapes`."""
    more, table = table_width(shapes) - table_width(sequence.shapes), sequence.table
    if more:
        table = builder.apply(Pad(tuple(map(op.int64, (0, 0, 0, more)))), table)
    return Ragged(sequence.data, table, shapes)


def row_of(builder: GraphBuilder, sequence: Ragged, position: PrimExpr) -> Sequence[PrimExpr]:
    """The offset and then the shape of one tensor."""
    if not sequence.shapes:
        raise InvalidValueError("the sequence is empty")
    if len(sequence.shapes) > 1:
        raise UnsupportedError(
            "the tensors of the sequence differ in rank, and which is meant depends on data"
        )
    (dims,) = sequence.shapes.values()
    offset, _, *sizes = builder.dimensions_in(rows(builder, sequence.table, position, 1))
    return [offset, *(size if known is None else known for known, size in zip(dims, sizes))]


def item_of(builder: GraphBuilder, sequence: Listed | Ragged, position: PrimExpr) -> Expr:
    if isinstance(sequence, Listed) and (index := op.const_int(position)) is not None:
        return sequence.items[index]
    sequence = as_ragged(builder, sequence)
    offset, *shape = row_of(builder, sequence, position)
    return builder.reshape(rows(builder, sequence.data, offset, op.product(shape)), shape)

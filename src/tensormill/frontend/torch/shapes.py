"""ATen's operators that make, reshape, cut, join and pad tensors, and its assertions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tensormill import te
from tensormill.base.errors import UnsupportedError
from tensormill.frontend.torch.node import Node, converts, dtype_of, rank_of, shape_of
from tensormill.frontend.torch.symbols import formula_of
from tensormill.frontend.torch.tensors import memory_order
from tensormill.relax import Expr
from tensormill.relax import op as ops
from tensormill.relax.op.index import SliceAxis
from tensormill.relax.op.sets import as_dimension
from tensormill.tir import PrimExpr, op
from tensormill.tir.arith import Analyzer

_ENDLESS = 2**62  # "to the end" is the limit of int64


@converts("alias", "clone", "detach", "lift_fresh", "lift_fresh_copy", "_to_copy")
def identity(node: Node, x: Expr) -> Expr:
    return x


@converts("convert_element_type")
def cast(node: Node, x: Expr, dtype: Any) -> Expr:
    return x


@converts("view", "_unsafe_view", "unsqueeze")
def reshape(node: Node, x: Expr, *_: Any) -> Expr:
    return node.reshape(x, node.shape)


@converts("squeeze", "squeeze.dim", "squeeze.dims")
def squeeze(node: Node, x: Expr, dims: int | Sequence[int] | None = None) -> Expr:
    """The trace has kept each axis of an open size, which eager PyTorch drops if that is 1."""
    sizes = node.examples[0].shape
    axes = range(len(sizes)) if dims is None else [dims] if isinstance(dims, int) else dims
    for axis in axes if sizes else ():
        if formula_of(sizes[axis]) != 1:
            message = f"squeeze was traced to keep axis {axis}, but its size is 1"
            node.require(shape_of(x)[axis] != 1, message)
    return reshape(node, x)


@converts("expand")
def expand(node: Node, x: Expr, size: Any, implicit: bool) -> Expr:
    return node.broadcast(x, node.shape)


@converts("permute")
def permute(node: Node, x: Expr, dims: Sequence[int]) -> Expr:
    return node.permute(x, [axis % rank_of(x) for axis in dims])


@converts("scalar_tensor")
def filled(node: Node, value: Any) -> Expr:
    return node.broadcast(node.tensor(value, node.dtype), node.shape)


@converts("full", "full_like", "fill")
def full(node: Node, like: Any, value: Any) -> Expr:
    return filled(node, value)


@converts("copy")
def copy(node: Node, like: Expr, source: Expr, non_blocking: bool) -> Expr:
    extra = max(rank_of(source) - rank_of(like), 0)
    return filled(node, node.reshape(source, shape_of(source)[extra:]))


@converts("empty.memory_format", "empty_strided", "empty_permuted", "empty_like")
def empty(node: Node, *_: Any) -> Expr:
    return filled(node, 0)


@converts("arange", "arange.start", "arange.start_step")
def arange(node: Node, *bounds: Any) -> Expr:
    start, step = (bounds[0] if bounds[1:] else 0), (bounds[2] if bounds[2:] else 1)
    dtype = "float64" if node.dtype.is_float else "int64"
    counts = node.tensor(ops.arange(node.shape[0]), dtype)
    if isinstance(start, int) and isinstance(step, int) and (start, step) == (0, 1):
        return counts
    return counts * node.tensor(step, dtype) + node.tensor(start, dtype)


def cut(node: Node, x: Expr, axis: int, first: Any, count: Any, step: int = 1) -> Expr:
    """PyTorch takes an open size to be at least 2, so what it has worked out is checked."""
    x, simplify = node.emit(x), Analyzer().simplify
    first, count, extent = simplify(op.int64(first)), op.int64(count), shape_of(x)[axis]
    is_inside = op.all(first >= 0, count > 0, first + (count - 1) * step < extent)
    message = "cannot take {0} elements from place {1} of an axis of size {2}"
    node.require(op.any(count == 0, is_inside), message, count, first, extent)
    if step == 1 and op.is_const(first, 0) and Analyzer().can_prove_equal(count, extent):
        return x
    return node.emit(SliceAxis(axis % rank_of(x), first, count, step)(x))


def _from_the_start(place: Any, extent: PrimExpr) -> PrimExpr:
    place = op.int64(place)
    return op.select(place < 0, place + extent, place)


def _bound(place: Any, extent: PrimExpr, default: Any) -> PrimExpr:
    if isinstance(place, int) and abs(place) >= _ENDLESS:
        return extent if place > 0 else op.int64(0)
    if place is None:
        return op.int64(default)
    return Analyzer().simplify(op.min(op.max(_from_the_start(place, extent), 0), extent))


@converts("slice.Tensor")
def slice_(node: Node, x: Expr, dim: int, start: Any, end: Any, step: Any) -> Expr:
    if not isinstance(step, int):
        raise UnsupportedError("the step of a slice must be a constant")
    extent = shape_of(x)[dim]
    first, last = _bound(start, extent, 0), _bound(end, extent, extent)
    count = Analyzer().simplify(op.ceildiv(op.max(last - first, 0), step))
    traced = node.result().shape[dim]
    if formula_of(traced).free_symbols <= node.symbols.known.keys():
        # PyTorch's formula is simpler, since it knows the ranges of the sizes.
        message = "the slice has {0} elements, but the model was traced for {1}"
        node.require(count == node.symbols[traced], message, count, node.symbols[traced])
        count = node.symbols[traced]
    return cut(node, x, dim, first, count, step)


@converts("select.int")
def select(node: Node, x: Expr, dim: int, index: Any) -> Expr:
    place = _from_the_start(index, shape_of(x)[dim])
    return node.reshape(cut(node, x, dim, place, 1), node.shape)


@converts("split_with_sizes")
def split(node: Node, x: Expr, sizes: Sequence[Any], dim: int) -> list[Expr]:
    return [cut(node, x, dim, sum(sizes[:at]), size) for at, size in enumerate(sizes)]


@converts("slice_scatter")
def slice_scatter(
    node: Node, x: Expr, part: Expr, dim: int, start: Any, end: Any, step: Any
) -> Any:
    extent, part = shape_of(x)[dim], node.tensor(part, node.dtype)
    bounds = _bound(start, extent, 0), _bound(end, extent, extent), op.int64(step)
    return ops.slice_scatter(x, part, *bounds, dim % rank_of(x))


@converts("select_scatter")
def select_scatter(node: Node, x: Expr, part: Expr, dim: int, index: Any) -> Expr:
    first = _from_the_start(index, shape_of(x)[dim])
    return slice_scatter(node, x, ops.expand_dims(part, dim), dim, first, first + 1, 1)


@converts("cat")
def concatenate(node: Node, parts: Sequence[Expr], dim: int) -> Expr:
    """An empty vector may stand among tensors of any rank."""
    fitting = [node.tensor(x, node.dtype) for x in parts if rank_of(x) == node.result().ndim]
    kept = [x for x in fitting if not op.is_const(shape_of(x)[dim], 0)] or fitting
    return ops.concat(kept, dim) if kept[1:] else kept[0]


@converts("flip")
def flip(node: Node, x: Expr, dims: Sequence[int]) -> Expr:
    return functools.reduce(ops.flip, dims if rank_of(x) else (), x)


@converts("repeat")
def repeat(node: Node, x: Expr, counts: Sequence[Any]) -> Expr:
    extents = [*[1] * (len(counts) - rank_of(x)), *shape_of(x)]
    spaced = node.reshape(x, [part for extent in extents for part in (1, extent)])
    copies = node.broadcast(spaced, [part for pair in zip(counts, extents) for part in pair])
    return node.reshape(copies, node.shape)


@converts("diagonal")
def diagonal(node: Node, x: Expr, offset: int, rows: int, columns: int) -> Expr:
    shifts = {rows % rank_of(x): max(-offset, 0), columns % rank_of(x): max(offset, 0)}
    for axis, shift in shifts.items():
        x = cut(node, x, axis, shift, node.shape[-1])

    def element(index: Sequence[PrimExpr], data: te.Tensor) -> PrimExpr:
        others = iter(index)
        return data(*(index[-1] if axis in shifts else next(others) for axis in range(data.ndim)))

    return node.computed("diagonal", element, x)


@converts("diagonal_scatter")
def diagonal_scatter(node: Node, x: Expr, part: Expr, offset: int, rows: int, columns: int) -> Expr:
    rows, columns = rows % rank_of(x), columns % rank_of(x)

    def element(index: Sequence[PrimExpr], data: te.Tensor, new: te.Tensor) -> PrimExpr:
        others = (at for axis, at in enumerate(index) if axis not in (rows, columns))
        on_diagonal = new(*others, index[rows if offset >= 0 else columns])
        return op.if_then_else(index[columns] - index[rows] == offset, on_diagonal, data(*index))

    return node.computed("diagonal_scatter", element, x, node.tensor(part, node.dtype))


@converts("unfold")
def unfold(node: Node, x: Expr, dim: int, size: int, step: int) -> Expr:
    if not rank_of(x):
        return node.broadcast(x, node.shape)
    axis = dim % rank_of(x)

    def element(index: Sequence[PrimExpr], data: te.Tensor) -> PrimExpr:
        return data(*index[:axis], index[axis] * step + index[-1], *index[axis + 1 : -1])

    covered = cut(node, x, axis, 0, (node.shape[axis] - 1) * step + size)
    return node.computed("unfold", element, covered)


@converts("as_strided")
def as_strided(node: Node, x: Expr, sizes: Sequence[Any], strides: Any, offset: Any) -> Expr:
    order = memory_order(example := node.examples[0])
    if order is None:
        raise UnsupportedError("as_strided of a tensor with gaps may read outside that tensor")
    start = op.int64(0) if offset is None else offset - node.symbols[example.storage_offset()]
    node.require(start >= 0, "as_strided reads outside its tensor")
    places = node.tensor(start, "int64")
    for axis, (size, stride) in enumerate(zip(sizes, strides)):
        places += node.along(ops.arange(size) * node.tensor(stride, "int64"), axis, len(sizes))
    return ops.take(node.permute(x, order), places)


@converts("resize")
def resize(node: Node, x: Expr, size: Sequence[Any]) -> Expr:
    """The elements as they lie in memory. PyTorch leaves any further ones undefined."""
    order = memory_order(node.examples[0])
    if order is None or not node.result().is_contiguous():
        raise UnsupportedError("only a tensor without gaps can be resized, to a contiguous one")
    flat = node.emit(ops.flatten(node.permute(x, order)))
    return node.reshape(
        ops.nn.pad(flat, (0, op.product(node.shape) - shape_of(flat)[0])), node.shape
    )


def _pad(mode: str, node: Node, x: Expr, counts: Sequence[Any], value: Any = 0) -> Expr:
    """`counts` are pairs, from the last axis backwards."""
    pairs = list(zip(counts[::2], counts[1::2]))[::-1]
    widths = [0, 0] * (rank_of(x) - len(pairs)) + [count for pair in pairs for count in pair]
    return ops.nn.pad(x, widths, mode, value)


converts("constant_pad_nd")(functools.partial(_pad, "constant"))
for _rank in (1, 2, 3):
    converts(f"reflection_pad{_rank}d")(functools.partial(_pad, "reflect"))
    converts(f"replication_pad{_rank}d")(functools.partial(_pad, "replicate"))


def _as_number(node: Node, x: Expr, name: str) -> PrimExpr:
    return as_dimension(node.builder, node.reshape(node.tensor(x, "int64"), [1]), name)


@converts("_local_scalar_dense")
def item(node: Node, x: Expr) -> Expr | PrimExpr:
    return bind_number(node, x, node.result())


def bind_number(node: Node, x: Expr, traced: Any) -> Expr | PrimExpr:
    """The only element of `x`. An integer may become a size; any other stays in a tensor."""
    symbol = formula_of(traced)
    if not dtype_of(x).is_integer or not symbol.is_Symbol:
        return node.reshape(x, ())
    if symbol not in node.symbols.known:
        parts = (ops.maximum(each, node.tensor(0, dtype_of(x))) for each in (x, ops.negative(x)))
        above, below = (_as_number(node, part, str(symbol)) for part in parts)
        node.symbols.known[symbol] = above if dtype_of(x).startswith("u") else above - below
    return node.symbols[symbol]


@converts("_assert_scalar")
def assert_scalar(node: Node, condition: Any, message: str) -> None:
    node.require(condition, op.literal(message))


@converts("_assert_async", "_assert_async.msg")
def assert_tensor(node: Node, condition: Expr, message: str = "an assertion fails") -> None:
    assert_scalar(node, _as_number(node, node.tensor(condition, "bool"), "holds") == 1, message)


@converts("_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size")
def hint(node: Node, *_: Any, **__: Any) -> None:
    """These are for the tracer. What must hold at run time has an `_assert_scalar` too."""

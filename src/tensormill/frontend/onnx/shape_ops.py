"""ONNX's operators that reshape, transpose, join and repeat tensors."""

from __future__ import annotations

from collections.abc import Sequence

from tensormill import tir
from tensormill.base import limits
from tensormill.base.errors import InvalidValueError
from tensormill.frontend.onnx.node import Node, converts, rank_of, shape_of, simplify
from tensormill.frontend.onnx.sizes import is_read
from tensormill.frontend.onnx.steps import (
    choice,
)
from tensormill.ir import walk
from tensormill.relax import Expr
from tensormill.relax.op.combine import Concat
from tensormill.relax.op.manipulate import BroadcastTo, PermuteDims
from tensormill.tir import FloorDiv, PrimExpr, op
from tensormill.tir.arith import Analyzer
from tensormill.topi.checks import normalize_axis
from tensormill.topi.reduction import normalize_axes

_CANNOT_INFER = "a dimension cannot be inferred when another is 0"


@converts("Identity")
def identity(node: Node) -> Expr:
    return node[0]


@converts("Expand")
def expand(node: Node) -> Expr:
    return node.emit(BroadcastTo(), node[0], node.broadcast_shape(node[0], node.extents(1)))


def _is_data(node: Node, extent: PrimExpr) -> bool:
    """Whether a size was read from a tensor, so that it may turn out to be a 0 or a -1."""
    return is_read(extent) and not node.builder.sizes.analyzer.can_prove(extent >= 0)


def _with_zeros_copied(
    node: Node, old: Sequence[PrimExpr], new: Sequence[PrimExpr]
) -> list[PrimExpr]:
    """A 0 in the new shape stands for the size that the input has there."""
    sizes = list(new)
    for axis, extent in enumerate(new):
        if axis >= len(old):
            if is_read(extent) or op.is_const(extent, 0):
                message = f"dimension {axis} is 0, but the input has no such dimension to copy"
                node.require(extent != 0, message)
        elif Analyzer().can_prove_equal(extent, old[axis]):
            continue
        elif is_read(extent) or op.is_const(extent, 0):
            sizes[axis] = node.builder.simplest(op.select(extent == 0, old[axis], extent))
        else:
            # Following the copy at run time would make every later shape a conditional.
            message = f"dimension {axis} of the new shape turns out to be 0, which is not supported"
            node.require(op.any(extent != 0, old[axis] == 0), message)
    return sizes


def _resolved(
    node: Node, old: Sequence[PrimExpr], new: Sequence[PrimExpr], sizes: list[PrimExpr]
) -> list[PrimExpr]:
    """`sizes` with a fresh dimension for each that only the run can tell the meaning of."""
    for extent in new:
        node.require(extent >= -1, "a dimension cannot be {0}", extent)
    missing = sum((op.int64(extent == -1) for extent in new), op.int64(0))
    others = op.product(op.select(size == -1, op.int64(1), size) for size in sizes)
    node.require(missing <= 1, "at most one dimension can be -1")
    node.require(op.any(missing == 0, others > 0), _CANNOT_INFER)
    rest = op.product(old) // op.max(others, 1)
    return [
        node.builder.named(simplify(op.select(extent == -1, rest, size)))
        if _is_data(node, extent) or op.is_const(extent, -1) or isinstance(size, tir.Select)
        else size
        for extent, size in zip(new, sizes)
    ]


@converts("Reshape")
def reshape(node: Node) -> Expr:
    old, given = shape_of(node[0]), node.extents(1)
    new = list(given) if node.attr("allowzero", 0) else _with_zeros_copied(node, old, given)
    if any(_is_data(node, x) or isinstance(size, tir.Select) for x, size in zip(given, new)):
        return node.reshape(node[0], _resolved(node, old, given, new))
    inferred = [axis for axis, extent in enumerate(new) if op.is_const(extent, -1)]
    if len(inferred) > 1:
        raise InvalidValueError("at most one dimension can be -1")
    for axis in inferred:
        others = simplify(op.product(new[:axis] + new[axis + 1 :]))
        if op.is_const(others, 0):
            raise InvalidValueError(_CANNOT_INFER)
        rest = simplify(op.product(old) // others)
        if any(True for _ in walk(rest, FloorDiv)):
            node.require(others != 0, _CANNOT_INFER)
        new[axis] = node.builder.simplest(rest)
    return node.reshape(node[0], new)


@converts("Flatten")
def flatten(node: Node) -> Expr:
    extents, axis = shape_of(node[0]), node.attr("axis", 1)
    if axis != len(extents):
        axis = normalize_axis(axis, len(extents))
    return node.reshape(node[0], [op.product(extents[:axis]), op.product(extents[axis:])])


@converts("Squeeze")
def squeeze(node: Node) -> Expr:
    extents, axes = shape_of(node[0]), node.integers(1, "axes")
    if axes is None:
        axes = [axis for axis, extent in enumerate(extents) if node.fixed(extent) == 1]
    dropped = normalize_axes(axes, len(extents))
    for axis in dropped:
        node.require(extents[axis] == 1, f"cannot squeeze axis {axis} of size {{0}}", extents[axis])
    return node.reshape(
        node[0], [extent for axis, extent in enumerate(extents) if axis not in dropped]
    )


@converts("Unsqueeze")
def unsqueeze(node: Node) -> Expr:
    extents, axes = list(shape_of(node[0])), node.integers(1, "axes") or []
    for axis in normalize_axes(axes, len(extents) + len(axes)):
        extents.insert(axis, op.int64(1))
    return node.reshape(node[0], extents)


@converts("Transpose")
def transpose(node: Node) -> Expr:
    return node.emit(PermuteDims(tuple(node.attr("perm", range(rank_of(node[0]))[::-1]))), node[0])


@converts("Concat")
def concat(node: Node) -> Expr:
    """Very many open dimensions are added up in steps, each of whose sums gets a name."""
    join, parts = Concat(node.axis(0, rank_of(node[0]))), list(node.inputs)
    run = 2 * limits.SIZE_VARIABLES.most
    while min(len(parts), len({n for x in parts for n in walk(x.struct_info, tir.Var)})) > run:
        parts = [node.emit(join, parts[at : at + run]) for at in range(0, len(parts), run)]
    return node.emit(join, parts)


@converts("Tile")
def tile(node: Node) -> Expr:
    extents, repeats = shape_of(node[0]), node.extents(1)
    if len(repeats) != len(extents):
        raise InvalidValueError(f"{len(repeats)} repeats are given for {len(extents)} axes")
    spaced = node.reshape(node[0], [part for extent in extents for part in (1, extent)])
    repeated = node.emit(
        BroadcastTo(), spaced, [part for pair in zip(repeats, extents) for part in pair]
    )
    return node.reshape(repeated, [count * extent for count, extent in zip(repeats, extents)])


@converts("DepthToSpace", "SpaceToDepth")
def move_blocks(node: Node) -> Expr:
    size = node.attr("blocksize")
    if rank_of(node[0]) != 4 or size < 1:
        raise InvalidValueError("the input must have rank 4, and the block size be positive")
    # For each axis of (batch, channel, row, row in block, column, column in block), which one it
    # is when the blocks lie among the channels.
    order = choice(node, "mode", {"DCR": (0, 3, 4, 1, 5, 2), "CRD": (0, 1, 4, 2, 5, 3)})
    batch, channels, rows, columns = shape_of(node[0])

    def divided(extent: PrimExpr, by: int) -> PrimExpr:
        node.require(extent % by == 0, f"an axis of size {{0}} is no multiple of {by}", extent)
        return extent // by

    inverse = tuple(map(order.index, range(6)))
    if node.op_type == "SpaceToDepth":
        rows, columns = divided(rows, size), divided(columns, size)
        blocks = node.reshape(node[0], [batch, channels, rows, size, columns, size])
        deep = node.emit(PermuteDims(inverse), blocks)
        return node.reshape(deep, [batch, channels * size * size, rows, columns])
    channels = divided(channels, size * size)
    extents = batch, channels, rows, size, columns, size
    blocks = node.emit(PermuteDims(order), node.reshape(node[0], [extents[at] for at in inverse]))
    return node.reshape(blocks, [batch, channels, rows * size, columns * size])

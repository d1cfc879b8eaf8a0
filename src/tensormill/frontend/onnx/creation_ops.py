"""ONNX's operators that make tensors from numbers and shapes."""

from __future__ import annotations

import numpy as np

from tensormill.base.dtype import INT64
from tensormill.base.errors import UnsupportedError
from tensormill.frontend.onnx.node import Node, converts, rank_of, shape_of, simplify
from tensormill.frontend.onnx.sizes import is_read
from tensormill.frontend.onnx.steps import (
    along,
    as_type,
    dtype_of,
    only,
    part,
    stated_type,
)
from tensormill.relax import Constant, Expr
from tensormill.relax.op import elementwise as ew
from tensormill.relax.op import logic
from tensormill.relax.op.create import Arange, EyeLike
from tensormill.relax.op.manipulate import BroadcastTo
from tensormill.tir import op
from tensormill.tir.arith.sizes import unwrapped


@converts("Constant")
def constant(node: Node) -> Expr:
    for name, dtype in {
        "value": None, "sparse_value": None, "value_float": "float32", "value_floats": "float32",
        "value_int": "int64", "value_ints": "int64",
    }.items():  # fmt: skip
        if name in node.unread:
            return Constant(np.asarray(node.attr(name), dtype))
    raise UnsupportedError("constants of strings are not supported")


@converts("Shape")
def shape(node: Node) -> Expr:
    extents = shape_of(node[0])[node.attr("start", 0) : node.attr("end")]
    return node.tensor_of(extents, (len(extents),))


@converts("Size")
def size(node: Node) -> Expr:
    return node.tensor_of([simplify(op.product(shape_of(node[0])))], ())


@converts("ConstantOfShape")
def constant_of_shape(node: Node) -> Expr:
    value = node.reshape(Constant(node.attr("value", np.zeros(1, "float32"))), ())
    return node.emit(BroadcastTo(), value, node.extents(0))


@converts("Range")
def arange(node: Node) -> Expr:
    node.ignore("stash_type")  # floats are always worked out as exactly as in float64
    dtype, scalars = dtype_of(node[0]), [node.reshape(x, ()) for x in node.inputs]
    if all(isinstance(x, Constant) for x in node.inputs):
        return node.emit(Arange(dtype), *(only(node.elements(at), "each bound") for at in range(3)))
    if dtype.is_integer:
        first, last, step = (only(node.extents(at), "each bound") for at in range(3))
        if any(map(is_read, (first, last, step))):
            node.require(step != 0, "the step of a range must not be 0")
            span = op.abs(unwrapped(first - last))
            node.require(span < 2.0**63, "the bounds of a range must differ by less than 2⁶³")
            last = first + step * node.builder.named(simplify(op.max(-((first - last) // step), 0)))
        return node.emit(Arange(dtype), first, last, step)
    real = "float32" if dtype.bits <= 32 and _counts_exactly(node[0], node[2]) else "float64"
    start, limit, delta = (as_type(node, x, real) for x in scalars)
    steps = node.emit(ew.Divide(), node.emit(ew.Subtract(), limit, start), delta)
    # A step of 0 gives no finite count, and is told by a count of -1.
    counts = node.emit(ew.Maximum(), node.emit(ew.Ceil(), steps), node.scalar(0, steps))
    counts = node.emit(
        logic.Where(), node.emit(logic.IsFinite(), steps), counts, node.scalar(-1, steps)
    )
    (count,) = node.builder.elements(as_type(node, counts, INT64), "the length")
    node.require(count >= 0, "the step of a range must not be 0, and its bounds must be finite")
    offsets = node.emit(ew.Multiply(), node.emit(Arange(real), node.builder.named(count)), delta)
    return as_type(node, node.emit(ew.Add(), start, offsets), dtype)


def _counts_exactly(start: Expr, delta: Expr) -> bool:
    """Whether it is a plain count, which needs no float64. Not every GPU has that."""
    if not isinstance(start, Constant) or not isinstance(delta, Constant):
        return False
    return (start.array.item(), delta.array.item()) in ((0, 1), (0, 2), (1, 1))


@converts("EyeLike")
def eye_like(node: Node) -> Expr:
    dtype = stated_type(node, "dtype", dtype_of(node[0]))
    return node.emit(EyeLike(dtype), node[0], node.attr("k", 0))


@converts("OneHot")
def one_hot(node: Node) -> Expr:
    indices, rank = as_type(node, node[0], INT64), rank_of(node[0]) + 1
    axis, extents = node.axis(-1, rank), shape_of(indices)
    depth = simplify(only(node.builder.elements(as_type(node, node[1], INT64), "depth"), "depth"))
    node.require(depth >= 0, "the depth cannot be {0}", depth)
    indices = node.reshape(indices, [*extents[:axis], 1, *extents[axis:]])
    if node.opset >= 11:
        is_negative = node.emit(logic.Less(), indices, node.scalar(0, indices))
        from_end = node.emit(ew.Add(), indices, node.tensor_of([depth], ()))
        indices = node.emit(logic.Where(), is_negative, from_end, indices)
    places = along(node, node.emit(Arange(INT64), depth), axis, rank)
    values = node.reshape(node[2], [2])
    off, on = (node.reshape(part(node, values, 0, at, 1), ()) for at in range(2))
    return node.emit(logic.Where(), node.emit(logic.Equal(), indices, places), on, off)

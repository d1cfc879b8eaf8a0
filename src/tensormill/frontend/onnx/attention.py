"""ONNX's Attention and RotaryEmbedding, and the steps that every form of attention shares.

Only elementwise work stands between the two products, so that `TileAttention` fuses them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import onnx

from tensormill.base.errors import InvalidValueError
from tensormill.frontend.onnx.node import Node, converts, rank_of, shape_of, simplify
from tensormill.frontend.onnx.steps import (
    as_type,
    bound,
    choice,
    dtype_of,
    extent,
    part,
    permuted,
    places,
    require_rank,
    require_shape,
    widened,
)
from tensormill.relax import Expr, const
from tensormill.relax import op as ops
from tensormill.relax.folding import tensor_of
from tensormill.relax.op.combine import Concat
from tensormill.relax.op.nn.padding import Pad
from tensormill.tir import PrimExpr, op
from tensormill.tir.arith import Analyzer
from tensormill.topi.nn.attention import score_factor, sharing_heads


class Attended(NamedTuple):
    """The stages, each (batch, heads, queries, n). They are formulas, which cost nothing unused."""

    products: Expr
    capped: Expr
    biased: Expr
    weights: Expr
    result: Expr


def in_heads(node: Node, tensor: Expr, heads: int | None, what: str) -> Expr:
    """(batch, length, heads * depth) as (batch, length, heads, depth)."""
    require_rank(tensor, what, 3)
    if heads is None or heads < 1:
        raise InvalidValueError(f"{what} has rank 3, so it needs a positive number of heads")
    batch, length, width = shape_of(tensor)
    node.require(width % heads == 0, f"{what} has width {{0}}, which is not {heads} heads", width)
    return node.reshape(tensor, [batch, length, heads, width // heads])


def split_heads(node: Node, tensor: Expr, heads: int | None, what: str) -> Expr:
    """(batch, length, heads * depth) as (batch, heads, length, depth)."""
    return permuted(node, in_heads(node, tensor, heads, what), 0, 2, 1, 3)


def merge_heads(node: Node, tensor: Expr) -> Expr:
    batch, heads, length, depth = shape_of(tensor)
    return node.reshape(permuted(node, tensor, 0, 2, 1, 3), [batch, length, heads * depth])


def with_past(node: Node, new: Sequence[Expr], past: Sequence[Expr | None]) -> list[Expr]:
    """The keys and the values, each after those of earlier calls."""
    if (past[0] is None) != (past[1] is None):
        raise InvalidValueError("the past keys and the past values must be given together")
    return [x if old is None else node.emit(Concat(2), [old, x]) for old, x in zip(past, new)]


def within_window(
    node: Node, queries: PrimExpr, keys: PrimExpr, first: Expr, behind: int, ahead: int
) -> list[Expr]:
    """What a key must meet to be seen by queries that stand from `first` on. -1 is no limit."""
    if max(behind, ahead) < 0:
        return []
    lead = bound(node, places(node, keys) - (places(node, queries, 1) + first))
    limits = [lead >= extent(node, -behind)] * (behind >= 0)
    return limits + [lead <= extent(node, ahead)] * (ahead >= 0)


def bias_of(
    node: Node, like: Expr, added: Sequence[Expr | None], conditions: Sequence[Expr]
) -> Expr | None:
    """The sum of `added` where all the `conditions` hold, and minus infinity elsewhere."""
    terms = [as_type(node, term, dtype_of(like)) for term in added if term is not None]
    if not terms and not conditions:
        return None
    total = functools.reduce(ops.add, terms) if terms else node.scalar(0, like)
    if conditions:
        is_seen = functools.reduce(ops.logical_and, conditions)
        total = ops.where(is_seen, total, node.scalar(-math.inf, like))
    return bound(node, total)


def attend(
    node: Node,
    operands: Sequence[Expr],
    bias: Expr | None,
    scale: float | None,
    softcap: float = 0.0,
    sink: Expr | None = None,
) -> Attended:
    """The query, key and value are (batch, heads, length, depth), and all is in the query's dtype.

    `sink` is, for each head, the score of one more key, whose value is zero.
    """
    query, key, value = (as_type(node, each, dtype_of(operands[0])) for each in operands)
    (batch, heads, queries, depth), (_, shared, keys, width) = shape_of(query), shape_of(value)
    require_shape(node, key, "the key", [batch, shared, keys, depth])
    require_shape(node, value, "the value", [batch, shared, keys, width])
    sharing = simplify(sharing_heads(heads, shared))
    message = "{0} heads of the query do not divide among {1} of the key"
    node.require(shared * sharing == heads, message, heads, shared)
    is_grouped = not op.is_const(sharing, 1) and not Analyzer().can_prove_equal(heads, shared)

    def grouped(tensor: Expr, groups: Sequence[PrimExpr | int] = (shared, sharing)) -> Expr:
        """The heads that share a key get an axis of their own, along which the key broadcasts."""
        if not is_grouped or rank_of(tensor) < 3:
            return tensor
        *outer, count, rows, columns = shape_of(tensor)
        if op.is_const(count, 1) and not op.is_const(heads, 1):
            return node.reshape(tensor, [*outer, 1, 1, rows, columns])
        return node.reshape(tensor, [*outer, *groups, rows, columns])

    def ungrouped(tensor: Expr) -> Expr:
        shape = batch, heads, queries, shape_of(tensor)[-1]
        return ops.reshape(tensor, shape) if is_grouped else tensor

    factor = tensor_of([score_factor(depth, scale, dtype_of(query))], (), dtype_of(query))
    turned = grouped(permuted(node, key, 0, 1, 3, 2), (shared, 1))
    biased = capped = products = bound(node, ops.matmul(grouped(query), turned) * factor)
    if softcap > 0:
        cap = node.scalar(softcap, query)
        biased = capped = bound(node, ops.tanh(products / cap) * cap)
    if bias is not None:
        node.require_broadcasts_to(bias, ungrouped(products))
        if is_grouped and rank_of(bias) > 2 and op.const_int(shape_of(bias)[-3]) is None:
            bias = bound(node, ops.broadcast_to(bias, (batch, heads, queries, keys)))
        biased = bound(node, capped + grouped(bias))
    if sink is None:
        weights = bound(node, ops.nn.softmax(biased))
    else:
        column = grouped(node.reshape(sink, [heads, 1, 1]))
        column = ops.broadcast_to(column, (*shape_of(biased)[:-1], 1))
        every = bound(node, ops.nn.softmax(ops.concat([biased, column], -1)))
        weights = part(node, every, rank_of(every) - 1, 0, keys)
    result = ops.matmul(weights, grouped(value, (shared, 1)))
    return Attended(*map(ungrouped, (products, capped, biased, weights, result)))


@converts("Attention")
def attention(node: Node) -> list[Expr]:
    require_rank(node[0], "the query", 3, 4)
    is_flat, dtype = rank_of(node[0]) == 3, dtype_of(node[0])
    own, shared = node.attr("q_num_heads"), node.attr("kv_num_heads")
    named = ("the query", own), ("the key", shared), ("the value", shared)
    query, *new = (_heads_first(node, node[at], *each, is_flat) for at, each in enumerate(named))
    present = with_past(node, new, [node.optional(4), node.optional(5)])
    is_double = node.attr("softmax_precision") == onnx.TensorProto.DOUBLE
    query = as_type(node, query, "float64") if is_double else widened(node, query)
    bias, may_see_nothing = _masks(node, query, shape_of(present[0])[2], shape_of(new[0])[2])
    stages = attend(node, [query, *present], bias, node.attr("scale"), node.attr("softcap", 0.0))
    if bias is not None and may_see_nothing:
        nothing, zero = node.scalar(-math.inf, query), node.scalar(0, query)
        is_blind = bound(node, ops.equal(ops.max(bias, -1, keepdims=True), nothing))
        weights, result = (ops.where(is_blind, zero, each) for each in stages[-2:])
        stages = stages._replace(weights=weights, result=result)
    result, shown = (
        as_type(node, stages.result, dtype),
        choice(node, "qk_matmul_output_mode", range(4)),
    )
    outputs = [merge_heads(node, result) if is_flat else result, *present]
    return [*outputs, as_type(node, stages[shown], dtype)] if node.wants(3) else outputs


def _heads_first(node: Node, tensor: Expr, what: str, heads: int | None, is_flat: bool) -> Expr:
    if is_flat:
        return split_heads(node, tensor, heads, what)
    require_rank(tensor, what, 4)
    if heads:
        given = shape_of(tensor)[1]
        node.require(given == heads, f"{what} has {{0}} heads, and not {heads}", given)
    return tensor


def _masks(node: Node, query: Expr, keys: PrimExpr, new: PrimExpr) -> tuple[Expr | None, bool]:
    """All that Attention adds to the scores, and whether it may hide every key from a query."""
    (batch, _, queries, _), mask, lengths = shape_of(query), node.optional(3), node.optional(6)
    behind, ahead = node.attr("left_window_size", -1), node.attr("right_window_size", -1)
    if min(behind, ahead) < -1:
        raise InvalidValueError("the size of a window must be -1, or not negative")
    first, conditions, added = extent(node, keys - new), [], []
    if lengths is not None:
        if node.optional(4) is not None:
            raise InvalidValueError("nonpad_kv_seqlen cannot be used with past keys")
        require_shape(node, lengths, "nonpad_kv_seqlen", [batch])
        ends = node.reshape(lengths, [batch, 1, 1, 1])
        first, conditions = ends - extent(node, queries), [places(node, keys) < ends]
    ahead = 0 if node.attr("is_causal", 0) else ahead
    conditions += within_window(node, queries, keys, first, behind, ahead)
    if mask is not None and dtype_of(mask) == "bool":
        conditions.append(_to_length(node, mask, keys, 0))
    elif mask is not None:
        added.append(_to_length(node, as_type(node, mask, dtype_of(query)), keys, -math.inf))
    may_see_nothing = mask is not None or lengths is not None or behind >= 0
    return bias_of(node, query, added, conditions), may_see_nothing


def _to_length(node: Node, mask: Expr, keys: PrimExpr, hidden: float) -> Expr:
    """From opset 24 on, a mask may be shorter than the keys, and then hides the rest."""
    require_rank(mask, "the mask", 1, 2, 3, 4)
    length = shape_of(mask)[-1]
    if Analyzer().can_prove_equal(length, keys) or (node.opset < 24 and op.is_const(length, 1)):
        return mask
    node.require(length <= keys, "the mask is for {0} keys, but there are {1}", length, keys)
    widths = [*[0] * (2 * rank_of(mask) - 1), op.max(keys - length, 0)]
    padded = node.emit(Pad(tuple(map(simplify, widths)), pad_value=hidden), mask)
    return node.reshape(padded, [*shape_of(mask)[:-1], keys])


def rotated(node: Node, x: Expr, angles: Sequence[Expr], is_interleaved: bool, axis: int) -> Expr:
    """Turn the first pairs of `x`, which has its heads on `axis` and its depth last.

    `angles` are the cosines and the sines, each (batch or 1, length, pairs).
    """
    for each in angles:
        require_rank(each, "the cosines and the sines", 3)
    (*rows, depth), (*outer, pairs) = shape_of(x), shape_of(angles[0])
    node.require(2 * pairs <= depth, "a head of {0} has no {1} pairs to turn", depth, pairs)
    require_shape(node, angles[1], "the sines", [*outer, pairs])
    outer.insert(axis, op.int64(1))
    paired, alone = ([pairs, 2], [pairs, 1]) if is_interleaved else ([2, pairs], [1, pairs])
    cosine, sine = (node.reshape(widened(node, each), [*outer, *alone]) for each in angles)
    turning = node.reshape(part(node, widened(node, x), 3, 0, 2 * pairs), [*rows, *paired])
    node.require_broadcasts_to(cosine, turning)
    signs = const([-1, 1] if is_interleaved else [[-1], [1]], dtype_of(turning))
    partner = ops.flip(turning, 4 if is_interleaved else 3)
    turned = as_type(node, turning * cosine + partner * (sine * signs), dtype_of(x))
    turned, rest = node.reshape(turned, [*rows, 2 * pairs]), simplify(depth - 2 * pairs)
    if op.is_const(rest, 0):
        return turned
    return node.emit(Concat(3), [turned, part(node, x, 3, 2 * pairs, rest)])


def rotary_layer(node: Node, angles: Sequence[Expr], heads: int | None) -> Expr:
    """`rotated` for input 0, which is (batch, heads, length, depth) or has its heads merged."""
    x, is_interleaved = node[0], bool(node.attr("interleaved", 0))
    require_rank(x, "the input", 3, 4)
    x = in_heads(node, x, heads, "the input") if rank_of(x) == 3 else x
    turning, pairs = node.attr("rotary_embedding_dim", 0) or shape_of(x)[3], shape_of(angles[0])[-1]
    message = "to turn {0} elements takes half as many angles, not {1}"
    node.require(2 * pairs == turning, message, turning, pairs)
    result = rotated(node, x, angles, is_interleaved, 2 if rank_of(node[0]) == 3 else 1)
    return node.reshape(result, shape_of(node[0]))


@converts("RotaryEmbedding")
def rotary_embedding(node: Node) -> Expr:
    angles, positions = [node[1], node[2]], node.optional(3)
    if positions is not None:
        angles = [bound(node, ops.take(table, positions, 0)) for table in angles]
    return rotary_layer(node, angles, node.attr("num_heads"))

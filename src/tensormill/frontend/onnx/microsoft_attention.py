"""The forms of attention in the domain com.microsoft, as ONNX Runtime computes them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.frontend.onnx.attention import (
    attend,
    bias_of,
    merge_heads,
    rotary_layer,
    rotated,
    split_heads,
    with_past,
    within_window,
)
from tensormill.frontend.onnx.node import Node, converts, rank_of, shape_of, simplify
from tensormill.frontend.onnx.norms import normalized_rows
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
from tensormill.relax import Expr
from tensormill.relax import op as ops
from tensormill.tir import PrimExpr, op

_NAMES = "the query", "the key", "the value"


def _refuse(node: Node, inputs: dict[int, str], attributes: Iterable[str] = ()) -> None:
    """The optional inputs that we cannot take, and the attributes that must be 0."""
    used = [name for position, name in inputs.items() if node.optional(position) is not None]
    for name in used + [name for name in attributes if node.attr(name, 0)]:
        raise UnsupportedError(f"{name} is not supported")


def _heads(node: Node, name: str = "num_heads") -> int:
    if (count := node.attr(name, 0)) < 1:
        raise InvalidValueError(f"{name} must be positive")
    return count


def _parts(node: Node, x: Expr, widths: Sequence[PrimExpr | int]) -> list[Expr]:
    """The last axis, cut up."""
    given, wanted = shape_of(x)[-1], op.int64(sum(widths))
    node.require(given == wanted, "a width of {0} does not split into parts of {1}", given, wanted)
    starts = itertools.accumulate(widths, initial=0)
    return [part(node, x, rank_of(x) - 1, start, width) for start, width in zip(starts, widths)]


def _unstacked(node: Node, x: Expr, axis: int, count: int, what: str) -> list[Expr]:
    require_rank(x, what, 5)
    shape = [n for at, n in enumerate(shape_of(x)) if at != axis]
    require_shape(node, x, what, [*shape[:axis], count, *shape[axis:]])
    return [node.reshape(part(node, x, axis, at, 1), shape) for at in range(count)]


@converts("com.microsoft.Attention")
def attention(node: Node) -> list[Expr]:
    _refuse(node, {6: "past_sequence_length"}, ["past_present_share_buffer", "do_rotary"])
    node.ignore("rotary_embedding_dim")
    require_rank(node[1], "the weights", 2)
    heads, bias, past = _heads(node), node.optional(2), node.optional(4)
    widths = node.attr("qkv_hidden_sizes") or [shape_of(node[1])[1] // 3] * 3
    if len(widths) != len(_NAMES):
        raise InvalidValueError("qkv_hidden_sizes must be three sizes")
    projected = [ops.matmul(node[0], weights) for weights in _parts(node, node[1], widths)]
    if bias is not None:
        projected = list(map(ops.add, projected, _parts(node, bias, widths)))
    query, *new = (split_heads(node, bound(node, x), heads, n) for x, n in zip(projected, _NAMES))
    earlier = [None, None] if past is None else _unstacked(node, past, 0, 2, "the past")
    result, _, *present = _masked_attention(node, query, new, earlier, node.optional(3))
    return [result, bound(node, ops.stack(present))] if node.wants(1) else [result]


@converts("com.microsoft.MultiHeadAttention")
def multi_head_attention(node: Node) -> list[Expr]:
    _refuse(node, {8: "past_sequence_length", 9: "cache_indirection"})
    heads, given = _heads(node), [x for x in map(node.optional, range(3)) if x is not None]
    operands: list[Expr] = []
    for x, name in zip(given, _NAMES):
        if rank_of(x) == 5:  # packed with those that follow
            packed = _unstacked(node, x, 3, 3 - len(operands), name)
            operands += [permuted(node, each, 0, 2, 1, 3) for each in packed]
        else:
            operands.append(x if rank_of(x) == 4 else split_heads(node, x, heads, name))
    if len(operands) != len(_NAMES):
        raise InvalidValueError("it needs one query, one key and one value")
    if (bias := node.optional(3)) is not None:
        depths = [shape_of(x)[3] for x in operands]
        shifts = _parts(node, bias, [heads * depth for depth in depths])
        # Keys and values that come in heads are from an earlier call, and have had their bias.
        for at in range(1 if rank_of(given[-1]) == 4 else 3):
            shift = node.reshape(shifts[at], [heads, 1, depths[at]])
            operands[at] = bound(node, operands[at] + shift)
    (query, *new), past = operands, [node.optional(6), node.optional(7)]
    result, scores, *present = _masked_attention(node, query, new, past, node.optional(4))
    return [result, *present, *([as_type(node, scores, dtype_of(query))] if node.wants(3) else [])]


def _masked_attention(
    node: Node, query: Expr, new: Sequence[Expr], past: Sequence[Expr | None], mask: Expr | None
) -> list[Expr]:
    """The result, the scores as a formula, and all the keys and values. Input 5 is a bias."""
    present, wide = with_past(node, new, past), widened(node, query)
    (batch, _, queries, _), keys = shape_of(query), shape_of(present[0])[2]
    filler, added = node.scalar(node.attr("mask_filter_value", -10000.0), wide), [node.optional(5)]
    if mask is not None:
        is_seen = _seen_keys(node, mask, batch, keys)
        added.append(ops.where(is_seen, node.scalar(0, wide), filler))
    # A single query sees all the keys, even those that come with it.
    first = op.select(queries > 1, keys - shape_of(new[0])[2], keys)
    ahead = 0 if node.attr("unidirectional", 0) else -1
    causal = within_window(node, queries, keys, extent(node, first), -1, ahead)
    bias = bias_of(node, wide, added, causal)
    stages = attend(node, [wide, *present], bias, node.attr("scale") or None)
    return [
        merge_heads(node, as_type(node, stages.result, dtype_of(query))),
        stages.biased,
        *present,
    ]


def _seen_keys(node: Node, mask: Expr, batch: PrimExpr, keys: PrimExpr) -> Expr:
    """From a mask of ones, or from where each row ends and perhaps where it starts."""
    if rank_of(mask) not in (1, 2, 3):
        raise UnsupportedError(f"a mask of rank {rank_of(mask)} is not supported")
    count, *rest = shape_of(mask)
    if rest:
        return node.reshape(mask, [count, *[1] * (3 - len(rest)), *rest]) > node.scalar(0, mask)
    message = "the mask must have one or two numbers for each of {1} rows, not {0} in all"
    node.require(op.any(count == batch, count == 2 * batch), message, count, batch)
    ends, starts = (
        node.reshape(part(node, as_type(node, mask, "int64"), 0, first, batch), [batch, 1, 1, 1])
        for first in (0, op.max(count - batch, 0))
    )
    is_seen, has_starts = places(node, keys) < ends, simplify(op.int64(count > batch))
    if op.is_const(has_starts, 0):
        return is_seen
    return ops.logical_and(is_seen, places(node, keys) >= starts * extent(node, has_starts))


@converts("com.microsoft.RotaryEmbedding")
def rotary_embedding(node: Node) -> Expr:
    _refuse(node, {}, ["is_packed_batching"])
    if node.attr("scale", 1.0) != 1:
        raise UnsupportedError("a scale other than 1 is not supported")
    require_rank(node[0], "the input", 3, 4)
    require_rank(node[2], "the cosines", 2)
    (*_, length, width), positions = shape_of(node[0]), node[1]
    if rank_of(positions) < 2:  # that of the first token
        positions = node.reshape(positions, [1, 1]) + places(node, length)
    angles = [bound(node, ops.take(node[at], positions, 0)) for at in (2, 3)]
    heads = node.attr("num_heads", 0)
    if not heads and rank_of(node[0]) == 3:
        heads = node.fixed(simplify(width // op.max(2 * shape_of(node[2])[1], 1)), "the heads")
    return rotary_layer(node, angles, heads)


@converts("com.microsoft.GroupQueryAttention")
def group_query_attention(node: Node) -> list[Expr]:
    unknown = {12: "a quantized cache", 13: "a quantized cache", 16: "query_seqlens"}
    _refuse(node, unknown, ["sliding_window_cache"])
    node.ignore("kv_cache_bit_width", "k_quant_type", "v_quant_type")  # which need those inputs
    query, key, value = _grouped_operands(node)
    (batch, heads, queries, _), (total,) = shape_of(query), node.extents(6)
    node.require(total >= queries, "{0} tokens in all cannot hold {1} new ones", total, queries)
    # Looking each row's last place up fails the call if that lies beyond the cache.
    last = bound(node, ops.take(places(node, op.max(total, 0)), node[5], 0))
    ends = node.reshape(last, [batch, 1, 1, 1]) + extent(node, 1)
    # A first prompt may be padded at its end. Later tokens are the last of their rows.
    first = ops.maximum(ends - extent(node, queries), extent(node, 0))
    first = bound(node, first * extent(node, op.int64(total != queries)))
    is_interleaved = bool(node.attr("rotary_interleaved", 0))
    if node.attr("do_rotary", 0):
        positions = node.optional(9) or node.reshape(first, [batch, 1]) + places(node, queries)
        angles = [bound(node, ops.take(node[at], positions, 0)) for at in (7, 8)]
        query, key = (rotated(node, x, angles, is_interleaved, 1) for x in (query, key))
    present = [
        _cached(node, x, node.optional(at), first, total) for at, x in ((3, key), (4, value))
    ]
    keys, window = shape_of(present[0])[2], node.attr("local_window_size", -1)
    limits = window - 1 if window > 0 else -1, 0 if node.attr("causal", 1) else -1
    conditions = [places(node, keys) < ends, *within_window(node, queries, keys, first, *limits)]
    wide, added, sink = widened(node, query), node.optional(10), node.optional(11)
    bias = bias_of(node, wide, [added and _lengthened(node, added, 3, keys)], conditions)
    if node.attr("smooth_softmax", 0) == 1 and sink is None:
        sink = bound(node, ops.zeros([heads], dtype_of(wide)))
    options = node.attr("scale") or None, node.attr("softcap", 0.0), sink and widened(node, sink)
    stages = attend(node, [wide, *present], bias, *options)
    choice(node, "qk_output", [0])
    return [merge_heads(node, as_type(node, stages.result, dtype_of(query))), *present]


def _grouped_operands(node: Node) -> list[Expr]:
    """The query, the key and the value, each (batch, heads, length, depth)."""
    counts = _heads(node), *[_heads(node, "kv_num_heads")] * 2
    if node.optional(1) is None:
        depth = shape_of(node[0])[-1] // sum(counts)
        flat = _parts(node, node[0], [count * depth for count in counts])
    else:
        flat = [node[0], node[1], node[2]]
    operands = [split_heads(node, *each) for each in zip(flat, counts, _NAMES)]
    usual = node.attr("qk_norm_epsilon", 1e-6)
    for at, name in enumerate(("q_norm_epsilon", "k_norm_epsilon")):
        epsilon, scale = node.attr(name, usual), node.optional(14 + at)
        if scale is not None:
            operands[at] = normalized_rows(node, operands[at], 3, epsilon, scale, None, False)
    length, queries = shape_of(operands[1])[2], shape_of(operands[0])[2]
    node.require(length == queries, "{0} queries need as many new keys, not {1}", queries, length)
    return operands


def _lengthened(node: Node, x: Expr, axis: int, length: PrimExpr) -> Expr:
    """With zeros at the end of `axis`."""
    require_rank(x, "the cache, and the bias", 4)
    widths, shape = [op.int64(0)] * 8, list(shape_of(x))
    widths[2 * axis + 1], shape[axis] = simplify(length - shape[axis]), length
    return node.reshape(bound(node, ops.nn.pad(x, widths)), shape)


def _cached(node: Node, new: Expr, past: Expr | None, first: Expr, total: PrimExpr) -> Expr:
    """The cache, long enough for `total` tokens, with `new` written from `first` on."""
    batch, heads, count, depth = shape_of(new)
    past = past or bound(node, ops.zeros([batch, heads, 0, depth], dtype_of(new)))
    require_rank(past, "the cache", 4)
    length = simplify(op.max(shape_of(past)[2], total))
    place, zero = bound(node, places(node, length, 1) - first), extent(node, 0)
    inside = ops.maximum(ops.minimum(place, extent(node, count - 1)), zero)
    written = ops.gather_elements(new, ops.broadcast_to(inside, [batch, heads, length, depth]), 2)
    after = ops.where(place < extent(node, count), written, node.scalar(0, new))
    return bound(node, ops.where(place < zero, _lengthened(node, past, 2, length), after))

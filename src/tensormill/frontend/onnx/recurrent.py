"""ONNX's layers with a state. RNN, GRU and LSTM are one product for all inputs, and one loop."""

from __future__ import annotations

from collections.abc import Sequence

from tensormill.base.errors import InvalidValueError
from tensormill.frontend.onnx.attention import in_heads
from tensormill.frontend.onnx.node import Node, converts, shape_of
from tensormill.frontend.onnx.steps import (
    as_type,
    bound,
    choice,
    dtype_of,
    extent,
    fields,
    part,
    permuted,
    require_rank,
    require_shape,
    widened,
)
from tensormill.relax import Expr
from tensormill.relax import op as ops
from tensormill.relax.folding import tensor_of
from tensormill.relax.op.combine import Stack
from tensormill.relax.op.nn.recurrent import LinearAttention, Recurrence
from tensormill.tir import PrimExpr, op
from tensormill.topi.nn.attention import score_factor
from tensormill.topi.nn.cells import GATES, Activation

_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
_USUAL_ACTIVATIONS = {
    "rnn": ["tanh"], "gru": ["sigmoid", "tanh"], "lstm": ["sigmoid", "tanh", "tanh"],
}  # fmt: skip
# The activations that take an alpha, or an alpha and a beta, with the defaults of those.
_PARAMETERS = {
    "affine": (1.0, 0.0), "leakyrelu": (0.01,), "thresholdedrelu": (1.0,),
    "scaledtanh": (1.0, 1.0), "hardsigmoid": (0.2, 0.5), "elu": (1.0,),
}  # fmt: skip


@converts("RNN", "GRU", "LSTM")
def recurrent_layer(node: Node) -> list[Expr]:
    kind, is_batch_first = node.op_type.lower(), choice(node, "layout", (0, 1))
    is_reversed = _DIRECTIONS[choice(node, "direction", list(_DIRECTIONS))]
    x, weights, recurrent = (widened(node, node[position]) for position in range(3))
    require_rank(x, "X", 3)
    require_rank(recurrent, "R", 3)
    x = permuted(node, x, 1, 0, 2) if is_batch_first else x
    (time, batch, width), directions, gates = shape_of(x), len(is_reversed), GATES[kind]
    units = node.attr("hidden_size", shape_of(recurrent)[2])
    require_shape(node, weights, "W", [directions, gates * units, width])
    require_shape(node, recurrent, "R", [directions, gates * units, units])
    columns = directions * gates * units
    turned = permuted(node, node.reshape(weights, [columns, width]), 1, 0)
    inputs, extra = ops.matmul(x, turned), node.optional(7)
    if extra is not None:
        require_shape(node, extra, "P", [directions, 3 * units])
    if (biases := node.optional(3)) is not None:
        require_shape(node, biases, "B", [directions, 2 * gates * units])
        biases = widened(node, biases)
        own, other = (part(node, biases, 1, at * gates * units, gates * units) for at in (0, 1))
        # A GRU's reset gate may scale a recurrent bias, so those stay apart.
        total, extra = (own, other) if kind == "gru" else (bound(node, own + other), extra)
        inputs += node.reshape(total, [columns])
    lengths = node.optional(4)
    operands = [
        node.reshape(bound(node, inputs), [time, batch, directions, gates, units]),
        node.reshape(recurrent, [directions, gates, units, units]),
        _first_states(node, [directions, batch, units], dtype_of(x), is_batch_first),
        bound(node, ops.broadcast_to(extent(node, time), [batch])) if lengths is None else lengths,
        *([] if extra is None else [node.reshape(widened(node, extra), [directions, 3, units])]),
    ]
    options = (bool(node.attr(name, 0)) for name in ("input_forget", "linear_before_reset"))
    layer = Recurrence(
        kind, is_reversed, _activations(node, directions), node.attr("clip"), *options
    )
    history, last = fields(node, node.emit(layer, *operands))
    states = [
        node.reshape(part(node, last, 0, at, 1), [directions, batch, units])
        for at in range(1 + (kind == "lstm"))
    ]
    if is_batch_first:
        outputs = [
            permuted(node, history, 1, 0, 2, 3),
            *(permuted(node, s, 1, 0, 2) for s in states),
        ]
    else:
        outputs = [permuted(node, history, 0, 2, 1, 3), *states]
    return [as_type(node, each, dtype_of(node[0])) for each in outputs]


def _first_states(
    node: Node, shape: Sequence[PrimExpr | int], dtype: str, is_batch_first: bool
) -> Expr:
    states = []
    for position, name in enumerate(("initial_h", "initial_c")[: 1 + (node.op_type == "LSTM")], 5):
        if (given := node.optional(position)) is None:
            states.append(bound(node, ops.zeros(shape, dtype)))
            continue
        require_rank(given, name, 3)
        given = permuted(node, given, 1, 0, 2) if is_batch_first else given
        require_shape(node, given, name, shape)
        states.append(widened(node, given))
    stacked, lengths = node.emit(Stack(0), states), node.optional(4)
    if lengths is None:
        return stacked
    # As in ONNX Runtime, a sequence with no steps ends in zeros. The standard does not say.
    require_shape(node, lengths, "sequence_lens", [shape[1]])
    has_steps = node.reshape(lengths, [shape[1], 1]) > node.scalar(0, lengths)
    return bound(node, ops.where(has_steps, stacked, node.scalar(0, stacked)))


def _activations(node: Node, directions: int) -> tuple[Activation, ...]:
    """Each activation that has an alpha or a beta takes the next one from its list."""
    usual = _USUAL_ACTIVATIONS[node.op_type.lower()] * directions
    names = [name.decode(errors="replace").lower() for name in node.attr("activations", [])]
    if node.op_type == "RNN":  # whose default names two, even for one direction
        names = names[:directions] if len(names) == 2 else names
    lists = [iter(node.attr(name, [])) for name in ("activation_alpha", "activation_beta")]
    activations = []
    for name in names or usual:
        alpha, beta, *_ = *map(next, lists, _PARAMETERS.get(name, ())), 0.0, 0.0
        activations.append((name, alpha, beta))
    return tuple(activations)


@converts("LinearAttention")
def linear_attention(node: Node) -> list[Expr]:
    node.ignore("chunk_size")
    rule = choice(node, "update_rule", ("gated_delta", "linear", "gated", "delta"))
    past, decay, rate = (given and widened(node, given) for given in map(node.optional, (3, 4, 5)))
    if (decay is not None, rate is not None) != ("gated" in rule, "delta" in rule):
        raise InvalidValueError(f"the inputs decay and beta do not fit the update rule {rule!r}")
    own, shared = node.attr("q_num_heads"), node.attr("kv_num_heads")
    heads = node.attr("v_num_heads", 0) or shared
    counts = {"the query": own, "the key": shared, "the value": heads}
    query, key, value = (
        in_heads(node, widened(node, node[at]), count, what)
        for at, (what, count) in enumerate(counts.items())
    )
    if heads != shared:
        if own != shared or heads % shared:
            raise InvalidValueError(
                "v_num_heads must be a multiple of the other two, equal, counts"
            )
        query, key = (bound(node, ops.repeat(each, heads // shared, 2)) for each in (query, key))
    (batch, time, _, depth), dtype = shape_of(query), dtype_of(query)
    kept: Expr = node.scalar(1, query)
    if decay is not None:
        kept = ops.exp(in_heads(node, decay, heads, "the decay"))
    operands = [
        past or ops.zeros([batch, heads, depth, shape_of(value)[3]], dtype),
        ops.broadcast_to(kept, [batch, time, heads, depth]),
        *([] if rate is None else [ops.broadcast_to(rate, [batch, time, heads])]),
    ]
    layer = LinearAttention(keeps_states=node.wants(2))
    read, *states = fields(node, bound(node, layer(query, key, value, *operands)))
    factor = tensor_of([score_factor(depth, node.attr("scale") or None, dtype)], (), dtype)
    result = as_type(node, read * factor, dtype_of(node[0]))
    states = [as_type(node, each, dtype_of(node.optional(3) or node[0])) for each in states]
    return [node.reshape(result, [batch, time, op.product(shape_of(read)[2:])]), *states]

"""relay.dataflow_pattern: matching, rewriting and partitioning."""

import numpy as np
import pytest
from tensormill.relay import nn
from tensormill.relay.dataflow_pattern import (
    DFPatternCallback,
    dominates,
    is_constant,
    is_expr,
    is_op,
    is_tuple,
    is_tuple_get_item,
    is_var,
    rewrite,
    wildcard,
)

import tensormill as tm
from tensormill import relay
from tensormill.ir import structural_equal
from tensormill.relax.evaluation import evaluate

X, W = relay.var("x", shape=(1, 2, 4, 4)), relay.var("w", shape=(2, 2, 1, 1))
CONV, ANY = nn.conv2d(X, W), wildcard()
IS_CONV = is_op("nn.conv2d")(wildcard(), wildcard())
IS_ELEMWISE = wildcard().has_attr({"TOpPattern": 0})(wildcard())
DIAMOND = dominates(IS_CONV, IS_ELEMWISE, wildcard() + wildcard())


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        ((is_op("add") | is_op("subtract"))(None), X - W, X * W),
        (ANY * ANY, X * X, X * W),
        (is_constant() + is_var("x"), X + relay.const(1.0), W + relay.const(1.0)),
        (is_constant() - ANY, relay.const(1.0) - X, X - relay.const(1.0)),
        ((ANY + wildcard()) / ANY, (W + X) / X, (W + X) / CONV),
        (ANY + is_expr(relay.const(0.0)), X + relay.const(0.0), X + relay.const(1.0)),
        (IS_CONV.optional(is_op("nn.relu")), nn.relu(CONV), nn.relu(X)),
        (IS_CONV.has_attr({"strides": [1, 1]}), CONV, nn.conv2d(X, W, 2)),
        (IS_CONV.has_shape((1, 2, 4, 4)).has_dtype("float32"), CONV, nn.conv2d(X, W, 2)),
        (is_tuple_get_item(is_tuple([ANY]), 0), relay.TupleGetItem(relay.Tuple([X]), 0), X),
        (DIAMOND, nn.relu(-CONV) + relay.tanh(CONV), nn.relu(CONV) + nn.softmax(CONV)),
    ],
)
def test_a_pattern_tells_two_graphs_apart(pattern, matching, other):
    assert pattern.match(matching) and not pattern.match(other)


class DoubleNegation(DFPatternCallback):
    def __init__(self):
        super().__init__(require_type=True)
        self.x = wildcard()
        self.pattern = is_op("negative")(is_op("negative")(self.x))

    def callback(self, pre, post, node_map):
        assert pre.checked_type == X.checked_type
        return node_map[self.x][0]


def test_a_rewrite_runs_until_nothing_changes():
    def negated(x, times):
        return negated(-x, times - 1) if times else x

    found = rewrite(DoubleNegation(), negated(relay.exp(negated(X, 4)), 3))
    assert structural_equal(found, -relay.exp(X))


def test_a_rewrite_that_never_ends_is_refused():
    class Growing(DFPatternCallback):
        pattern = is_op("exp")(wildcard())

        def callback(self, pre, post, node_map):
            return -post

    assert structural_equal(Growing(rewrite_once=True).rewrite(relay.exp(X)), -relay.exp(X))
    with pytest.raises(tm.TVMError, match="rewrite_once"):
        Growing().rewrite(relay.exp(X))


def test_partition_outlines_only_what_nothing_else_uses():
    pattern, second = is_op("nn.relu")(IS_CONV), nn.conv2d(nn.relu(CONV), W)
    body = nn.relu(second) + second
    result = pattern.partition(body, {"Composite": "conv_relu"})
    func = result.args[1].args[0].op
    assert dict(func.attrs) == {
        "PartitionedFromPattern": "nn.conv2d_nn.relu_",
        "Composite": "conv_relu",
    }
    assert str(result).count("fn (") == 1 and pattern.partition(result) is result
    assert pattern.partition(body, check=lambda call: False) is body
    arrays = [
        np.random.default_rng(0).standard_normal(x.checked_type.concrete_shape, "float32")
        for x in (X, W)
    ]
    found, wanted = (
        evaluate(relay.to_relax(tm.IRModule.from_expr(x)), *arrays) for x in (result, body)
    )
    np.testing.assert_array_equal(found, wanted)


def test_a_diamond_becomes_one_function():
    call = DIAMOND.partition(nn.relu(-CONV) + relay.tanh(CONV))
    assert call.args == (X, W) and len(relay.analysis.list_op_freqs(call.op)) == 5

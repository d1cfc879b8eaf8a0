"""Each Relay pass does what it says, and keeps what a program computes."""

import random

import numpy as np
import pytest
from tensormill.relay import nn, transform
from tensormill.relay.analysis import list_op_freqs, post_order_visit
from tensormill.relay.dataflow_pattern import is_op, wildcard

import tensormill as tm
from tensormill import relay
from tensormill.ir import structural_equal
from tensormill.relax.evaluation import evaluate

rng = np.random.default_rng(0)
SHAPE = (1, 4, 4, 4)
X = relay.var("x", shape=SHAPE)


def weights(*shape):
    return relay.const(rng.uniform(0.1, 0.5, shape))


def conv(x):
    return nn.conv2d(x, weights(4, 4, 3, 3), padding=1)


def block(x):
    return nn.relu(nn.batch_norm(conv(x), *(weights(4) for _ in range(4)))[0])


def after(program, *passes, rtol=1e-4):
    """The module that the passes make, once it is seen to compute the same."""
    mod = program if isinstance(program, tm.IRModule) else tm.IRModule.from_expr(program)
    with tm.transform.PassContext(opt_level=3):
        result = tm.transform.Sequential(passes)(mod)
    x = rng.standard_normal(SHAPE, "float32")
    found, wanted = (evaluate(relay.to_relax(each), x) for each in (result, mod))
    np.testing.assert_allclose(found, wanted, rtol=rtol, atol=rtol)
    assert relay.analysis.well_formed(result["main"])
    return result


def groups(mod):
    found = []
    post_order_visit(mod["main"].body, lambda x: isinstance(x, relay.Function) and found.append(x))
    return [" ".join(list_op_freqs(func)) for func in found]


def test_constants_fold_through_lets_branches_and_shapes():
    v = relay.var("v")
    scale = relay.If(relay.max(relay.shape_of(X)) > relay.const(3), v + v, v)
    mod = after(relay.Let(v, relay.exp(weights(4)), X * scale), transform.FoldConstant())
    assert list_op_freqs(mod) == {"multiply": 1} and isinstance(mod["main"].body, relay.Call)


def test_a_constant_that_fails_is_left_for_a_branch_that_may_never_run():
    failing = (relay.const(1) / relay.const(0)).astype("float32") + X
    mod = after(relay.If(relay.sum(X * X) < relay.const(0.0), failing, X), transform.FoldConstant())
    assert "divide" in list_op_freqs(mod)


def test_a_batch_norm_folds_into_its_convolution():
    passes = transform.SimplifyInference(), transform.FoldConstant(), transform.FoldScaleAxis()
    assert list_op_freqs(after(nn.dropout(block(X)), *passes)) == {
        "nn.conv2d": 1,
        "nn.bias_add": 1,
        "nn.relu": 1,
    }


def test_the_other_norms_become_arithmetic():
    body = nn.instance_norm(nn.layer_norm(X, weights(4), weights(4)), weights(4), weights(4))
    assert "norm" not in str(after(body, transform.SimplifyInference()))


def test_common_calls_are_shared_unless_their_attributes_differ():
    terms = [nn.leaky_relu(X + relay.const(1.0), alpha) for alpha in (0.1, 0.1, 0.2)]
    mod = after(relay.concatenate(terms, 0), transform.EliminateCommonSubexpr())
    assert list_op_freqs(mod) == {"add": 1, "nn.leaky_relu": 2, "concatenate": 1}


def test_dead_code():
    a, b, c = map(relay.var, "abc")
    body = relay.Let(a, relay.exp(X), relay.Let(b, -a, relay.Let(c, relay.tanh(X), c + X)))
    assert str(after(body, transform.DeadCodeElimination())).count("let ") == 1
    assert "let " not in str(after(body, transform.DeadCodeElimination(inline_once=True)))


def test_expressions_simplify():
    turned = relay.transpose(relay.transpose(X, (0, 2, 3, 1)), (0, 2, 1, 3))
    body = relay.reshape(relay.squeeze(turned * relay.const(1.0)), (2, -1)).astype("float32")
    assert list_op_freqs(after(body, transform.SimplifyExpr())) == {"transpose": 1, "reshape": 1}


def test_a_computed_shape_becomes_static():
    mod = after(relay.reshape(X, relay.reverse(relay.shape_of(X), 0)), transform.DynamicToStatic())
    assert mod["main"].ret_type.concrete_shape == SHAPE[::-1]


@pytest.mark.parametrize(
    ("make", "wanted"),
    [
        (
            lambda: nn.relu(nn.bias_add(conv(-X), weights(4))),
            ["negative", "nn.conv2d nn.bias_add nn.relu"],
        ),
        (lambda: relay.exp(y := conv(X)) + relay.tanh(y), ["nn.conv2d exp tanh add"]),
        (lambda: relay.reshape(nn.relu(conv(X)), -1), ["nn.conv2d nn.relu", "reshape"]),
        (lambda: conv(X) + conv(X), ["nn.conv2d", "nn.conv2d add"]),
        (lambda: -relay.sum(relay.transpose(relay.exp(X))), ["exp transpose sum", "negative"]),
        (lambda: relay.concatenate([-X, relay.split(X, 1)[0]], 0), ["negative split concatenate"]),
        (
            lambda: -relay.annotation.stop_fusion(-X),
            ["annotation.stop_fusion", "negative", "negative"],
        ),
    ],
)
def test_fusion_follows_the_patterns(make, wanted):
    body = make()
    assert sorted(groups(fused := after(body, transform.FuseOps()))) == sorted(wanted)
    assert structural_equal(transform.FuseOps()(fused), fused)
    assert structural_equal(transform.DefuseOps()(fused), after(body, transform.InferType()))


def test_the_layout_spreads_between_convolutions():
    layouts = {"nn.conv2d": ["NHWC", "default"]}
    body = conv(nn.max_pool2d(block(X), 2))
    mod = after(body, transform.ConvertLayout(layouts), transform.FoldConstant())
    assert list_op_freqs(mod)["layout_transform"] == 2
    assert str(mod).count('data_layout="NHWC", kernel_layout="HWIO"') == 2


def test_mixed_precision_and_padding():
    body = nn.conv2d(nn.pad(X, [(0, 0), (0, 0), (1, 1), (1, 1)]), weights(4, 4, 3, 3))
    mod = after(body, transform.FoldExplicitPadding(), transform.ToMixedPrecision(), rtol=1e-2)
    assert "float16" in relay.analysis.all_dtypes(mod["main"]) and "nn.pad" not in str(mod)


def test_functions_are_inlined_and_removed():
    y, v, f = relay.var("y", shape=SHAPE), relay.var("v"), relay.GlobalVar("f")
    square = relay.Function([y], relay.Let(v, -y, v * v))
    mod = tm.IRModule.from_expr(f(f(X)), {f: square.with_attr("Inline", 1), "unused": square})
    assert list(after(mod, transform.Inline(), transform.RemoveUnusedFunctions())) == ["main"]


def test_a_sequence_honours_the_context_and_runs_a_users_pass():
    @transform.function_pass(opt_level=1, required=["InferType"])
    class Scale:
        def __init__(self, factor):
            self.factor = factor

        def transform_function(self, func, mod, ctx):
            return relay.Function(
                func.params, func.body * relay.const(self.factor, func.ret_type.dtype)
            )

    mod = tm.IRModule.from_expr(relay.exp(X) + relay.exp(X) + relay.log(weights(4)))
    passes = tm.transform.Sequential(
        [transform.FoldConstant(), transform.EliminateCommonSubexpr(), Scale(2)]
    )
    assert list_op_freqs(passes(mod)) == {"exp": 2, "add": 2, "multiply": 1}
    with tm.transform.PassContext(opt_level=3, disabled_pass=["FoldConstant"]):
        assert list_op_freqs(passes(mod)) == {"exp": 1, "add": 2, "log": 1, "multiply": 1}


def test_legalize_applies_a_registered_rule():
    relay.op.register_legalize(
        "sinh", lambda attrs, args, types: relay.tanh(*args) * relay.cosh(*args)
    )
    try:
        assert "sinh" not in list_op_freqs(after(relay.sinh(X), transform.Legalize()))
    finally:
        relay.op.get("sinh").reset_attr("FTVMLegalize")


def random_program(draw, values, depth=0):
    lets = []
    for _ in range(draw.randint(2, 7 - 2 * depth)):
        a, b = draw.choice(values[-3:]), draw.choice(values)
        makers = [
            lambda a, b: a + b,
            lambda a, b: relay.tanh(a * b),
            lambda a, b: nn.bias_add(a, weights(4) + weights(4)),
            lambda a, b: relay.tanh(conv(a)),
            lambda a, b: relay.transpose(a, (0, 2, 3, 1)),
            lambda a, b: a - relay.mean(b, 1, keepdims=True),
            lambda a, b: relay.concatenate(list(relay.split(a, 2, 1))[::-1], 1),
            lambda a, b: relay.Function([y := relay.var("y")], nn.relu(y) - b)(a),
            lambda a, b: relay.If(
                relay.sum(a) > relay.const(0.1),
                *(random_program(draw, [*values], depth + 1) for _ in range(2)),
            ),
        ]
        value = draw.choice(makers[: len(makers) - (depth == 2)])(a, b)
        if draw.random() < 0.3:
            lets.append((value, value := relay.var("v")))
        values.append(value)
    body = values[-1] + draw.choice(values)
    for value, var in reversed(lets):
        body = relay.Let(var, value, body)
    return body


@pytest.mark.parametrize("seed", range(8))
def test_any_order_of_passes_keeps_the_result(seed):
    names = (
        "CanonicalizeOps DeadCodeElimination DefuseOps EliminateCommonSubexpr FoldConstant "
        "FoldScaleAxis FuseOps SimplifyExpr ToANormalForm ToGraphNormalForm"
    )
    passes = [getattr(transform, name)() for name in names.split()]
    passes.append(transform.MergeComposite([("pair", is_op("tanh")(wildcard() * wildcard()))]))
    draw = random.Random(seed)
    body = random_program(draw, [X])
    after(relay.Function([X], body), *draw.sample(passes, 5), rtol=1e-3)

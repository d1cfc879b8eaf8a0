"""Activations, normalisations, pads, attention and losses."""

import inspect
import math
from functools import partial

import numpy as np
import pytest
from support import layers
from support.layers import softmax, standardized
from support.relax_ops import Case, checking, inferred, integers, normal, refusing

from tensormill import relax, tir
from tensormill.relax.op import image, nn

X, GAIN, SHIFT, ROW = 3 * normal(2, 4, 5, 3), normal(4), normal(4, seed=1), normal(5, 3)
CHANNEL_GAIN, CHANNEL_SHIFT = GAIN[:, None, None], SHIFT[:, None, None]
STATISTICS = [X, GAIN, SHIFT, SHIFT / 2, GAIN**2]
ERF = np.vectorize(math.erf, ["float32"])
GELU = X / 2 * (1 + ERF(X / math.sqrt(2)))

test_activations = checking([
    Case("relu", nn.relu, [X], np.maximum(X, 0), ["n _ h"]),
    Case("relu of integers", nn.relu, [integers(-4, 4, 9)], lambda x: np.maximum(x, 0)),
    Case("relu6", nn.relu6, [X], X.clip(0, 6)),
    Case("leakyrelu", nn.leakyrelu, [X], np.maximum(X, X / 100)),
    Case("gelu", nn.gelu, [X], GELU),
    Case("gelu of halves", nn.gelu, [X.astype("float16")], GELU.astype("float16"), tolerance=2e-3),
    Case("gelu_tanh", nn.gelu_tanh, [X],
         X / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (X + 0.044715 * X**3)))),
    Case("silu", nn.silu, [X * 30], lambda x: x / (1 + np.exp(-x))),
    Case("selu", nn.selu, [X], 1.050701 * np.where(X > 0, X, 1.6732632 * np.expm1(X))),
    Case("softplus", partial(nn.softplus, beta=2.0), [X * 20], np.logaddexp(X * 40, 0) / 2),
    Case("prelu", nn.prelu, [X, GAIN], np.where(X > 0, X, X * CHANNEL_GAIN), ["n c", "c"]),
    Case("prelu of one slope", nn.prelu, [X, GAIN[:1]], np.where(X > 0, X, X * GAIN[0])),
    Case("dropout", nn.dropout, [X], (X, np.ones_like(X))),
    Case("softmax", partial(nn.softmax, axis=1), [X * 50], softmax(X * 50, 1), ["n c"]),
    Case("log_softmax", nn.log_softmax, [X], np.log(softmax(X))),
])  # fmt: skip


def batch_norm(name, **options):
    build, oracle = (partial(f, axis=1, **options) for f in (nn.batch_norm, layers.batch_norm))
    return Case(name, build, STATISTICS, oracle, ["n _ h"])


test_norms = checking([
    batch_norm("batch_norm trains by default", momentum=0.3),
    batch_norm("batch_norm", training=False, epsilon=0.1),
    batch_norm("batch_norm alone", training=False, center=False, scale=False),
    Case("layer_norm", lambda *x: nn.layer_norm(*x, [-2, -1]), [X, ROW, -ROW],
         standardized(X, (2, 3)) * ROW - ROW, ["n m"]),
    Case("layer_norm of channels", lambda *x: nn.layer_norm(*x, 1, 0.1, False), [X, GAIN, SHIFT],
         standardized(X, 1, 0.1) * CHANNEL_GAIN),
    Case("layer_norm far from zero", lambda *x: nn.layer_norm(*x, 1, scale=False),
         [X + 1000, GAIN, SHIFT], standardized(X, 1) + CHANNEL_SHIFT, tolerance=1e-3),
    Case("rms_norm", nn.rms_norm, [X, ROW[0]],
         X / np.sqrt((X * X).mean(-1, keepdims=True) + 1e-5) * ROW[0], ["n _ _ d", "d"]),
    Case("group_norm", lambda *x: nn.group_norm(*x, 2, 1, [2, 3]), [X, GAIN, SHIFT],
         standardized(X.reshape(2, 2, -1), 2).reshape(X.shape) * CHANNEL_GAIN + CHANNEL_SHIFT,
         ["n _ h w"]),
    Case("instance_norm", lambda *x: nn.instance_norm(*x, 1, [2, 3]), [X, GAIN, SHIFT],
         standardized(X, (2, 3)) * CHANNEL_GAIN + CHANNEL_SHIFT, ["n _ h"]),
])  # fmt: skip

WIDTHS = [(0, 0), (1, 0), (2, 3), (0, 2)]


def pad(mode, numpy_mode):
    build = partial(nn.pad, pad_width=np.ravel(WIDTHS).tolist(), pad_mode=mode)
    return Case(mode, build, [X], np.pad(X, WIDTHS, numpy_mode), ["n _ h"])


test_moves = checking([
    *map(pad, ["constant", "reflect", "replicate", "circular"],
         ["constant", "reflect", "edge", "wrap"]),
    Case("pad_value", lambda x: nn.pad(x, [1, 2], pad_value=relax.const(7.0)), [GAIN],
         np.pad(GAIN, (1, 2), constant_values=7)),
    Case("pixel_shuffle", lambda x: nn.pixel_shuffle(x, 2), [X],
         X.reshape(2, 2, 2, 5, 3).transpose(0, 3, 1, 4, 2).reshape(2, 1, 10, 6), ["n _ h"]),
    Case("batch_flatten", nn.batch_flatten, [X], X.reshape(2, -1), ["n c"]),
])  # fmt: skip

QKV = [normal(2, 3, 4, 8), normal(2, 5, 2, 8), normal(2, 5, 2, 6)]
BIAS, SCORES, TARGETS = normal(2, 1, 3, 5), normal(6, 4), np.array([0, 3, 1, 1, 2, 3])
PICKED = -SCORES[np.arange(6), TARGETS]
WEIGHTS = abs(GAIN)[TARGETS] * (TARGETS != 1)


def attention(name, *bias, **options):
    build, oracle = (partial(f, **options) for f in (nn.attention, layers.attention))
    return Case(name, build, [*QKV, *bias], oracle, ["b s", "b t", "b t"])


test_attention_and_losses = checking([
    attention("attention"),
    attention("top left", BIAS, causal_mask="TopLeft"),
    attention("window", causal_mask="BottomRight", window_size=2),
    Case("attention_bias", lambda *x: nn.attention_bias(*x, tir.FloatImm("float32", 0.5)),
         [*QKV, BIAS], layers.attention(*QKV, BIAS, 0.5)),
    Case("cross_entropy", nn.cross_entropy_with_logits, [SCORES, abs(SCORES)],
         -(SCORES * abs(SCORES)).sum() / 6, ["n", "n"]),
    Case("nll_loss", partial(nn.nll_loss, reduction="none"), [SCORES, TARGETS], PICKED),
    Case("weighted nll_loss", partial(nn.nll_loss, ignore_index=1), [SCORES, TARGETS, abs(GAIN)],
         (PICKED * WEIGHTS).sum() / WEIGHTS.sum(), ["n", "n"]),
])  # fmt: skip

test_refusals = refusing([
    (nn.gelu, [TARGETS], "int64"),
    (nn.prelu, [X, ROW[0]], r"\(2, 4, 5, 3\) and float32 \(3\)"),
    (partial(nn.softmax, axis=4), [X], "axis 4"),
    (partial(nn.dropout, rate=2), [X], "the rate"),
    (lambda *x: nn.batch_norm(*x, 2), STATISTICS, r"\(2, 4, 5, 3\) and float32 \(4\).*sizes"),
    (lambda *x: nn.layer_norm(*x, -1), [X, GAIN, SHIFT], r"\(2, 4, 5, 3\) and float32 \(4\)"),
    (lambda *x: nn.group_norm(*x, 3, 1, [2, 3]), [X, GAIN, SHIFT], "4 channels do not divide"),
    (lambda x: nn.pad(x, [1, 1]), [X], "two counts for each of the 4 axes"),
    (lambda x: nn.pad(x, [1, 1], "edge"), [GAIN], "pad_mode is one of"),
    (lambda x: nn.pad(x, [4, 0], "reflect"), [GAIN], "pad of float32"),
    (nn.attention, [QKV[0], QKV[2], QKV[2]], r"\(2, 3, 4, 8\) and float32 \(2, 5, 2, 6\).*depths"),
    (nn.attention, [*QKV, ROW], "broadcast"),
    (partial(nn.attention, causal_mask="Left"), QKV, "causal_mask is"),
])  # fmt: skip


@pytest.mark.parametrize("family", [nn, image])
def test_no_module_hides_an_operator(family):
    _, names = relax.operator.operator_functions(f"relax.{family.__name__.rpartition('.')[2]}.")
    assert not [name for name in names() if inspect.ismodule(getattr(family, name))]


@pytest.mark.parametrize("build", [nn.gelu, nn.softmax, partial(nn.pad, pad_width=[1, 1])])
def test_an_unknown_rank_keeps_its_dtype(build):
    vague = relax.TensorStructInfo(dtype="float32")
    assert inferred(build, vague) == vague


def test_an_unknown_rank_gets_that_of_the_layout():
    vague = relax.TensorStructInfo(dtype="float32")
    assert inferred(nn.conv2d, vague, X) == relax.TensorStructInfo(dtype="float32", ndim=4)
    assert inferred(lambda *x: nn.batch_norm(*x, 1)[0], vague, *STATISTICS[1:]) == vague

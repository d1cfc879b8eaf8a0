"""ONNX's random operators. One gives new numbers on each run, or with a seed always the same."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.frontend.onnx.node import Node, converts, rank_of, shape_of
from tensormill.frontend.onnx.steps import as_type, dtype_of, stated_type, widened
from tensormill.frontend.sampling import Sampler
from tensormill.relax import Constant, Expr
from tensormill.relax.op import elementwise as ew
from tensormill.relax.op import logic
from tensormill.relax.op.create import Ones
from tensormill.relax.op.statistical import Max
from tensormill.tir import PrimExpr, op


def _sampler(node: Node) -> Sampler:
    seed = node.attr("seed")
    return Sampler(node.builder, None if seed is None or not math.isfinite(seed) else int(seed))


def _shape_and_dtype(node: Node) -> tuple[Sequence[PrimExpr], DataType]:
    like = node.optional(0)
    dtype = stated_type(node, "dtype", "float32" if like is None else dtype_of(like))
    if not dtype.is_float:
        raise InvalidTypeError(f"{node.op_type} gives floats, not {dtype}")
    return list(map(op.int64, node.attr("shape"))) if like is None else shape_of(like), dtype


@converts("RandomUniform", "RandomUniformLike")
def random_uniform(node: Node) -> Expr:
    (shape, dtype), low, high = _shape_and_dtype(node), node.attr("low", 0), node.attr("high", 1)
    return _sampler(node).uniform(shape, low, high, dtype)


@converts("RandomNormal", "RandomNormalLike")
def random_normal(node: Node) -> Expr:
    shape, dtype = _shape_and_dtype(node)
    x = _sampler(node).normal(shape, dtype)
    x = node.emit(ew.Multiply(), x, node.scalar(node.attr("scale", 1), x))
    return as_type(node, node.emit(ew.Add(), x, node.scalar(node.attr("mean", 0), x)), dtype)


@converts("Bernoulli")
def bernoulli(node: Node) -> Expr:
    chances = as_type(node, node[0], "float64")
    hits = node.emit(logic.Less(), _sampler(node).fractions(shape_of(chances)), chances)
    return as_type(node, hits, stated_type(node, "dtype", dtype_of(node[0])))


@converts("Multinomial")
def multinomial(node: Node) -> Expr:
    dtype, count = stated_type(node, "dtype", "int32"), op.int64(node.attr("sample_size", 1))
    if rank_of(node[0]) != 2 or dtype not in ("int32", "int64"):
        raise InvalidValueError("Multinomial takes a matrix, and gives int32 or int64")
    logits = as_type(node, node[0], "float64")
    node.require(shape_of(logits)[1] > 0, "there is no class to draw")
    relative = node.emit(ew.Subtract(), logits, node.emit(Max((1,), True), logits))
    return _sampler(node).classes(node.emit(ew.Exp(), relative), count, dtype)


@converts("Dropout")
def dropout(node: Node) -> Sequence[Expr]:
    x, training = node[0], node.optional(2)
    if training is None or (isinstance(training, Constant) and not training.array.any()):
        node.ignore("ratio", "seed")
        mask = Ones("bool" if node.opset >= 10 else dtype_of(x))
        return [x, node.emit(mask, shape_of(x))] if node.output_count > 1 else [x]
    ratio = as_type(node, node.optional(1) or Constant(np.array(0.5)), "float64")
    ratio = node.emit(logic.Where(), training, ratio, node.scalar(0, ratio))
    ratio = node.reshape(ratio, ())
    is_kept = node.emit(logic.GreaterEqual(), _sampler(node).fractions(shape_of(x)), ratio)
    wide = widened(node, x) if dtype_of(x).bits >= 16 else as_type(node, x, "float32")
    share = as_type(node, node.emit(ew.Subtract(), node.scalar(1, ratio), ratio), dtype_of(wide))
    scale = node.emit(ew.Divide(), as_type(node, is_kept, dtype_of(wide)), share)
    return [as_type(node, node.emit(ew.Multiply(), wide, scale), dtype_of(x)), is_kept]

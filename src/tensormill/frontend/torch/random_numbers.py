"""ATen's random operators. They have PyTorch's distributions, and not its generator."""

from __future__ import annotations

import warnings
from typing import Any

from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.frontend.sampling import Sampler
from tensormill.frontend.torch.elementwise import add, multiply
from tensormill.frontend.torch.node import Node, converts, shape_of
from tensormill.frontend.torch.shapes import assert_tensor, cut
from tensormill.relax import Expr
from tensormill.relax import op as ops
from tensormill.tir import op

_MOST_INTEGERS = 2**53  # as many as there are fractions


def _sampler(node: Node, generator: Any = None) -> Sampler:
    if not node.may_draw:
        raise UnsupportedError("it is random, and must follow torch.manual_seed")
    if generator is not None:
        raise UnsupportedError("compiled code cannot draw from a generator of PyTorch")
    return Sampler(node.builder)


def _require_all(node: Node, truths: Expr, message: str) -> None:
    failures = ops.sum(node.tensor(ops.logical_not(truths), "int64"))
    assert_tensor(node, ops.equal(failures, node.tensor(0, "int64")), message)


@converts("uniform")
def uniform(node: Node, like: Any, low: float = 0, high: float = 1, generator: Any = None) -> Expr:
    if not low <= high:
        raise InvalidValueError(f"there is no number from {low} to {high}")
    return _sampler(node, generator).uniform(node.shape, low, high, node.dtype)


converts("rand", "rand_like")(uniform)


@converts("normal.Tensor_Tensor", "normal.Tensor_float", "normal.float_Tensor")
@converts("normal.float_float")
def normal(node: Node, mean: Any, deviation: Any, *size: Any, generator: Any = None) -> Expr:
    standard = _sampler(node, generator).normal(node.shape, node.dtype)
    message = "a standard deviation cannot be negative"
    if isinstance(deviation, Expr):
        _require_all(node, ops.greater_equal(node.tensor(deviation), node.tensor(0)), message)
    elif not deviation >= 0:
        raise InvalidValueError(message)
    return add(node, multiply(node, standard, deviation), mean)


@converts("randn", "randn_like", "normal_functional")
def normal_like(node: Node, like: Any, mean: float = 0, deviation: float = 1, **rest: Any) -> Expr:
    return normal(node, mean, deviation, **rest)


def _waits(node: Node, shape: Any, generator: Any) -> Expr:
    """Exponential numbers of mean 1. Half a step keeps both 0 and infinity out."""
    fractions = _sampler(node, generator).fractions(shape)
    return ops.negative(ops.log(ops.maximum(fractions, node.tensor(2.0**-54, "float64"))))


@converts("exponential")
def exponential(node: Node, like: Expr, rate: float, generator: Any) -> Expr:
    if not rate > 0:
        raise InvalidValueError(f"the rate must be positive, not {rate}")
    return _waits(node, node.shape, generator) / node.tensor(rate, "float64")


def _integers(node: Node, low: Any, high: Any, generator: Any = None) -> Expr:
    if isinstance(low, int) and isinstance(high, int) and high - low > _MOST_INTEGERS:
        raise UnsupportedError("cannot draw from more than 2⁵³ integers")
    low, high = op.int64(low), op.int64(high)
    fits = op.all(high > low, high - low <= _MOST_INTEGERS)
    node.require(fits, "cannot draw integers from {0} to {1}", low, high)
    steps = _sampler(node, generator).fractions(node.shape) * node.tensor(high - low, "float64")
    return node.tensor(steps, "int64") + node.tensor(low, "int64")


converts("randint")(lambda node, high, size: _integers(node, 0, high))
converts("randint.low")(lambda node, low, high, size: _integers(node, low, high))
converts("randint_like.default")(lambda node, like, high: _integers(node, 0, high))
converts("randint_like.low_dtype")(lambda node, like, low, high: _integers(node, low, high))


@converts("randperm")
def permutation(node: Node, count: Any) -> Expr:
    return ops.argsort(_sampler(node).fractions(node.shape), 0, False, "int64")


@converts("bernoulli", "bernoulli.p")
def bernoulli(node: Node, like: Expr, chances: Any = None, generator: Any = None) -> Expr:
    fractions = _sampler(node, generator).fractions(node.shape)
    chances = node.tensor(like if chances is None else chances, "float64")
    is_chance = ops.equal(ops.clip(chances, 0, 1), chances)
    _require_all(node, is_chance, "a probability must lie between 0 and 1")
    return ops.less(fractions, chances)


@converts("multinomial")
def multinomial(node: Node, weights: Expr, count: Any, replaces: bool, generator: Any) -> Expr:
    sampler, (*rows, classes) = _sampler(node, generator), shape_of(weights)
    weights = node.reshape(node.tensor(weights, "float64"), [op.product(rows), classes])
    totals, zero = node.emit(ops.sum(weights, 1, True)), node.tensor(0, "float64")
    has_total = ops.logical_and(ops.greater(totals, zero), ops.isfinite(totals))
    _require_all(node, has_total, "the weights of the classes must have a finite, positive sum")
    _require_all(node, ops.greater_equal(weights, zero), "a class cannot have a negative weight")
    if replaces:
        return node.reshape(sampler.classes(weights, op.int64(count), node.dtype), node.shape)
    # The classes race, each at the speed of its weight.
    order = ops.argsort(weights / _waits(node, shape_of(weights), None), 1, True, "int64")
    return node.reshape(cut(node, order, 1, 0, count), node.shape)


@converts("native_dropout")
def dropout(node: Node, x: Expr, rate: float, is_training: bool | None) -> list[Expr]:
    if not rate or is_training is False:
        return [x, node.broadcast(node.tensor(True, "bool"), node.shape)]
    fractions = _sampler(node).fractions(node.shape)
    message = "the model has dropout in training mode, so its results are random; eval() ends that"
    warnings.warn(message, stacklevel=1)
    is_kept = node.emit(ops.greater_equal(fractions, node.tensor(rate, "float64")))
    scale = 1 / (1 - rate) if rate < 1 else 0
    return [multiply(node, x, multiply(node, is_kept, scale)), is_kept]

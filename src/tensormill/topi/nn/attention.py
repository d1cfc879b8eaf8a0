"""Scaled dot-product attention."""

from __future__ import annotations

from tensormill import te
from tensormill.base.errors import InvalidValueError
from tensormill.tir import PrimExpr, op
from tensormill.topi.broadcast import broadcast_to
from tensormill.topi.checks import (
    operator,
    require,
    require_equal,
    require_float,
    require_one_dtype,
    require_rank,
)
from tensormill.topi.nn.normalization import softmax
from tensormill.topi.nn.precision import as_dtype
from tensormill.topi.utils import accumulator_dtype


@operator("attention")
def attention(
    query: te.Tensor,
    key: te.Tensor,
    value: te.Tensor,
    bias: te.Tensor | None = None,
    scale: float | None = None,
    causal_mask: str | None = None,
    window_size: int | None = None,
) -> te.Tensor:
    """Operands and result are (batch, length, heads, depth), and `bias` is like the scores.

    The scores are (batch, heads, queries, keys). Neighbouring heads may share a key and a value.
    """
    _check_operands(query, key, value)
    _check_mask(causal_mask, window_size, query.shape[1], key.shape[1])
    (batch, queries, heads, depth), keys = query.shape, key.shape[1]
    sharing, wide = sharing_heads(heads, key.shape[2]), accumulator_dtype(query.dtype)
    d, k = te.reduce_axis((0, depth), "d"), te.reduce_axis((0, keys), "k")
    shape = batch, heads, queries, keys
    factor = score_factor(depth, scale, wide)
    added = None if bias is None else broadcast_to(bias, shape)

    def product(b: PrimExpr, h: PrimExpr, i: PrimExpr, j: PrimExpr) -> PrimExpr:
        return te.sum(query[b, i, h, d].astype(wide) * key[b, j, h // sharing, d].astype(wide), d)

    def score(b: PrimExpr, h: PrimExpr, i: PrimExpr, j: PrimExpr) -> PrimExpr:
        scaled = products[b, h, i, j] * factor
        scaled = scaled if added is None else scaled + added[b, h, i, j].astype(wide)
        if causal_mask is None:
            return scaled
        return causal_score(scaled, j, i + keys_ahead(causal_mask, queries, keys), window_size)

    def mixed(b: PrimExpr, i: PrimExpr, h: PrimExpr, c: PrimExpr) -> PrimExpr:
        return te.sum(weights[b, h, i, k] * value[b, k, h // sharing, c].astype(wide), k)

    products = te.compute(shape, product, "products")
    weights = softmax(te.compute(shape, score, "scores"))
    result = te.compute((batch, queries, heads, value.shape[3]), mixed, "attention")
    return as_dtype(result, query.dtype)


def causal_score(score: PrimExpr, key: PrimExpr, last: PrimExpr, window: int | None) -> PrimExpr:
    """`score` if `key` is among the `window` keys that end with `last`, or else minus infinity."""
    is_seen = op.all(key <= last, True if window is None else key > last - window)
    return op.select(is_seen, score, op.identity_of_max(score.dtype))


def sharing_heads(heads: PrimExpr, shared: PrimExpr) -> PrimExpr:
    """How many of the query's `heads` use each of the `shared` ones of the key."""
    return op.max(heads // op.max(shared, 1), 1)


def score_factor(depth: PrimExpr, scale: float | None, dtype: str) -> PrimExpr:
    return 1 / op.sqrt(depth.astype(dtype)) if scale is None else op.const(scale, dtype)


def keys_ahead(causal_mask: str | None, queries: PrimExpr, keys: PrimExpr) -> PrimExpr:
    """How far the last key that a query sees lies after the query's own position."""
    return op.int64(0) if causal_mask == "TopLeft" else op.max(keys - queries, queries - keys)


def _check_operands(query: te.Tensor, key: te.Tensor, value: te.Tensor) -> None:
    require_one_dtype(query, key, value)
    require_float(query)
    for tensor, what in ((query, "the query"), (key, "the key"), (value, "the value")):
        require_rank(tensor, 4, 4, what)
        require_equal(tensor.shape[0], query.shape[0], "the batches")
    require_equal(query.shape[3], key.shape[3], "the depths of the query and of the key")
    require_equal(key.shape[1], value.shape[1], "the lengths of the key and of the value")
    require_equal(key.shape[2], value.shape[2], "the heads of the key and of the value")
    heads, shared = query.shape[2], key.shape[2]
    divides = op.any(heads == shared, op.all(shared > 0, heads % op.max(shared, 1) == 0))
    require(divides, "{0} heads of the query do not divide among {1} of the key", heads, shared)


def _check_mask(mask: str | None, window: int | None, queries: PrimExpr, keys: PrimExpr) -> None:
    if mask not in (None, "TopLeft", "BottomRight"):
        raise InvalidValueError(f'causal_mask is "TopLeft" or "BottomRight", not {mask!r}')
    if window is not None:
        if mask is None or window < 1:
            raise InvalidValueError("window_size must be positive, and needs a causal_mask")
        message = "with a window, {0} queries need as many keys, but there are {1}"
        require(queries <= keys, message, queries, keys)

"""What a decoder needs to go on from a position: rotary embedding, and attention over a cache."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensormill import relax, te, tir
from tensormill.base.dtype import INT64
from tensormill.base.errors import InvalidValueError, located
from tensormill.frontend.nn.op import basic
from tensormill.frontend.nn.op.calls import tensor_expr_op, tensor_ir_inplace_op
from tensormill.frontend.nn.tensor import Extent, Tensor, apply, current_builder
from tensormill.ir import Span
from tensormill.relax.op.index import SliceAxis
from tensormill.tir import PrimExpr, op
from tensormill.tir.stmt import make_prim_func, sequence, serial_loop
from tensormill.topi.checks import (
    as_extent,
    collecting_requirements,
    require,
    require_equal,
    require_one_dtype,
    require_rank,
)


def rotary_angles(
    position: Extent, count: Extent, frequencies: Sequence[float] | np.ndarray, scale: float = 1.0
) -> tuple[Tensor, Tensor]:
    """The cosines and the sines, times `scale`, for `count` rows from `position` on.

    Each is float32 [count, frequencies]. An angle is rounded to float32, as PyTorch's models do.
    """
    steps = Tensor.from_const(np.asarray(frequencies, "float32"))

    def wave(function: str) -> Tensor:
        def table(step: te.Tensor) -> te.Tensor:
            def element(row: PrimExpr, pair: PrimExpr) -> PrimExpr:
                return getattr(op, function)((row + position).astype("float32") * step[pair])

            require_rank(step, 1, 1, "the frequencies")
            return te.compute((op.int64(count), step.shape[0]), element, function)

        plain = tensor_expr_op(table, function, [steps])
        return plain if scale == 1 else plain * scale

    return wave("cos"), wave("sin")


def rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turn `x`, of [rows, heads, depth]. Element `i` of a head pairs with `i + depth // 2`."""
    return basic.reshape(tensor_expr_op(_turned, "rotary", [x, cos, sin]), x.shape)


def _turned(x: te.Tensor, cos: te.Tensor, sin: te.Tensor) -> te.Tensor:
    require_rank(x, 3, 3, "what a rotary embedding turns")
    require_one_dtype(x, cos, sin)
    rows, heads, depth = x.shape
    for table in (cos, sin):
        require_rank(table, 2, 2, "the cosines and the sines")
        require_equal(table.shape[0], rows, "the rows of the angles and of what they turn")
        require_equal(2 * table.shape[1], depth, "twice the angles of a row and the depth")
    pairs = cos.shape[1]

    def element(row: PrimExpr, head: PrimExpr, half: PrimExpr, pair: PrimExpr) -> PrimExpr:
        own, partner = (x[row, head, side * pairs + pair] for side in (half, 1 - half))
        return own * cos[row, pair] + partner * (sin[row, pair] * (2 * half - 1).astype(x.dtype))

    return te.compute((rows, heads, op.int64(2), pairs), element, "rotary")


def cached_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cache: Tensor,
    position: Extent,
    scale: float | None = None,
    window: int | None = None,
) -> Tensor:
    """Write `key` and `value` into `cache` from row `position` on, and attend to all rows so far.

    The operands and the result are [rows, heads, depth], and neighbouring heads of the query may
    share one of the key. `cache` is [2, heads of the key, capacity, depth]. A query sees its own
    row and those before it; with `window`, only so many of them.
    """
    _require_room(query, key, value, cache, op.int64(position))
    if window is not None and window < 1:
        raise InvalidValueError(f"a window has at least 1 row, not {window}", at=Span.of_caller())
    rows, start = op.int64(key.shape[0]), as_extent(op.int64(position))
    kernel = _write_kernel(key, cache)
    cache = tensor_ir_inplace_op(kernel, "write_cache", [key, value, cache, start], 2, cache)
    before = start if window is None else op.min(start, window - 1)

    def seen(half: int) -> Tensor:
        own = apply(SliceAxis(0, op.int64(half), op.int64(1)), "half", cache)
        filled = apply(SliceAxis(2, start - before, before + rows), "filled", own)
        return basic.permute_dims(filled, [0, 2, 1, 3])

    mask = (None, None) if op.is_const(rows, 1) else ("BottomRight", window)
    operands = basic.unsqueeze(query, 0), seen(0), seen(1)
    mixed = apply(relax.op.nn.attention, "attention", *operands, None, scale, *mask)
    return basic.squeeze(mixed, 0)


def _require_room(
    query: Tensor, key: Tensor, value: Tensor, cache: Tensor, position: PrimExpr
) -> None:
    q, k, v, held = (te.placeholder(x.shape, x.dtype) for x in (query, key, value, cache))
    with located(Span.of_caller()), collecting_requirements([q, k, v, held]) as requirements:
        require_one_dtype(q, k, v, held)
        require_rank(held, 4, 4, "the cache")
        halves, heads, capacity, depth = held.shape
        require(halves == 2, "a cache has 2 halves, for keys and for values, not {0}", halves)
        for tensor, what in ((q, "the query"), (k, "the key"), (v, "the value")):
            require_rank(tensor, 3, 3, what)
            require_equal(tensor.shape[0], q.shape[0], f"the rows of {what} and of the query")
            require_equal(tensor.shape[2], depth, f"the depths of {what} and of the cache")
            if tensor is not q:
                require_equal(tensor.shape[1], heads, f"the heads of {what} and of the cache")
        fits = op.all(position >= 0, position <= capacity - q.shape[0])
        problem = "a cache of {0} rows cannot take {1} at position {2}"
        require(fits, problem, capacity, q.shape[0], position)
        current_builder().require(requirements)


def _write_kernel(new: Tensor, cache: Tensor) -> tir.PrimFunc:
    def own(size: Extent, name: str) -> PrimExpr:
        return op.int64(size) if isinstance(size, int) else tir.SizeVar(name, INT64)

    rows, heads, depth = shape = list(map(own, new.shape, ("rows", "heads", "depth")))
    given = [op.decl_buffer(shape, new.dtype, name) for name in ("key", "value")]
    room = (op.int64(2), heads, own(cache.shape[2], "capacity"), depth)
    held, position = op.decl_buffer(room, cache.dtype, "cache"), tir.SizeVar("position", INT64)
    head, row, at = (tir.Var(name, INT64) for name in ("head", "row", "at"))
    body = sequence(
        tir.BufferStore(held, source[row, head, at], (op.int64(half), head, position + row, at))
        for half, source in enumerate(given)
    )
    for var, extent in ((at, depth), (row, rows), (head, heads)):
        body = serial_loop(var, extent, body)
    func = make_prim_func([*given, held], body)
    return func.replace(params=(*func.params, position))

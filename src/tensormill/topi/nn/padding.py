"""Padding with a constant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensormill import te
from tensormill.base.errors import InvalidValueError
from tensormill.tir import PrimExpr, op
from tensormill.tir.arith import Analyzer
from tensormill.topi.checks import as_extent, require


def pad(
    data: te.Tensor, pad_before: Sequence[Any], pad_after: Sequence[Any], pad_value: Any = 0
) -> te.Tensor:
    """Add elements at both ends of each axis. A negative count removes them."""
    if not len(pad_before) == len(pad_after) == data.ndim:
        raise InvalidValueError(f"padding needs one count for each of the {data.ndim} axes")
    before, after = ([op.int64(count) for count in side] for side in (pad_before, pad_after))
    shape = [extent + low + high for extent, low, high in zip(data.shape, before, after)]
    for extent in shape:
        require(extent >= 0, "padding leaves an axis of size {0}", extent)
    is_zero = Analyzer().can_prove_equal

    def element(*at: PrimExpr) -> PrimExpr:
        source = [index - low for index, low in zip(at, before)]
        inside = [index >= 0 for index, low in zip(source, before) if not is_zero(low, 0)]
        inside += [i < n for i, n, high in zip(source, data.shape, after) if not is_zero(high, 0)]
        return op.if_then_else(op.all(*inside), data[source], op.cast(pad_value, data.dtype))

    return te.compute(map(as_extent, shape), element, "pad")

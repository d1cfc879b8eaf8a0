"""Matrix products."""

from __future__ import annotations

from tensormill import te
from tensormill.tir import PrimExpr, op
from tensormill.topi.broadcast import broadcast_index, broadcast_shape
from tensormill.topi.checks import require_equal, require_one_dtype, require_rank, shape_text


def matmul(a: te.Tensor, b: te.Tensor) -> te.Tensor:
    """NumPy's `matmul`: leading axes broadcast, and a vector is a matrix with one axis left out."""
    require_one_dtype(a, b)
    for operand in (a, b):
        require_rank(operand, 1, None, "an operand of matmul")
    depth = b.shape[-2] if b.ndim > 1 else b.shape[0]
    what = f"the inner dimensions of {shape_text(a.shape)} and {shape_text(b.shape)}"
    require_equal(a.shape[-1], depth, op.literal(what))
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    k = te.reduce_axis((0, depth), "k")

    def element(*at: PrimExpr) -> PrimExpr:
        outer, inner = at[: len(batch)], at[len(batch) :]
        left = a(*broadcast_index(outer, a.shape[:-2], batch), *inner[: len(rows)], k)
        right = b(*broadcast_index(outer, b.shape[:-2], batch), k, *inner[len(rows) :])
        return te.sum(left * right, k)

    return te.compute([*batch, *rows, *columns], element, "matmul")

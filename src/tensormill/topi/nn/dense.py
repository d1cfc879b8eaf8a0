"""Fully connected layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensormill import te
from tensormill.base.errors import UnsupportedError
from tensormill.tir import op
from tensormill.topi.checks import operator, require_equal, require_rank
from tensormill.topi.linear_algebra import matrix_product
from tensormill.topi.nn.elemwise import along_axes


def require_plain_weights(rewritten_layout: str, original_shape: Any) -> None:
    if rewritten_layout or original_shape:
        raise UnsupportedError(
            "weights in a layout that a tuner rewrote are not supported",
            hint="pass the weights as they were; the compiler packs them itself",
        )


def _flags(*transposed: bool) -> str:
    return "".join("T" if each else "N" for each in transposed)


def matmul(
    tensor_a: te.Tensor,
    tensor_b: te.Tensor,
    bias: te.Tensor | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    auto_scheduler_rewritten_layout: str = "",
    meta_schedule_original_shape: Any = None,
) -> te.Tensor:
    require_plain_weights(auto_scheduler_rewritten_layout, meta_schedule_original_shape)
    dtype, name = out_dtype or tensor_a.dtype, f"T_matmul_{_flags(transpose_a, transpose_b)}"
    product = matrix_product(tensor_a, tensor_b, transpose_a, transpose_b, dtype, name)
    if bias is None:
        return product
    return along_axes(lambda x, b: x + b.astype(dtype), product, [-1], bias, name="compute")


def dense(
    data: te.Tensor,
    weight: te.Tensor,
    bias: te.Tensor | None = None,
    out_dtype: str | None = None,
    auto_scheduler_rewritten_layout: str = "",
    meta_schedule_original_shape: Any = None,
) -> te.Tensor:
    """`weight` has the axes (outputs, inputs)."""
    require_plain_weights(auto_scheduler_rewritten_layout, meta_schedule_original_shape)
    return matmul(data, weight, bias, out_dtype, transpose_b=True)


@operator("batch_matmul")
def batch_matmul(
    tensor_a: te.Tensor,
    tensor_b: te.Tensor,
    oshape: Sequence[Any] | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
    auto_scheduler_rewritten_layout: str = "",
    meta_schedule_original_shape: Any = None,
) -> te.Tensor:
    require_plain_weights(auto_scheduler_rewritten_layout, meta_schedule_original_shape)
    for operand in (tensor_a, tensor_b):
        require_rank(operand, 3, 3, "an operand of batch_matmul")
    dtype, name = out_dtype or tensor_a.dtype, f"T_batch_matmul_{_flags(transpose_a, transpose_b)}"
    product = matrix_product(tensor_a, tensor_b, transpose_a, transpose_b, dtype, name)
    if oshape is not None:
        require_rank(product, len(oshape), len(oshape), "a product of shape `oshape`")
        for wanted, extent in zip(oshape, product.shape):
            require_equal(op.convert(wanted), extent, "`oshape` and the shape of the product")
    return product

"""The operations of tensor cores, on the fragments of matrices that a warp holds.

A fragment is named by the `data` of a buffer in a scope "wmma.…" and by an `index`, which counts
the buffer's tiles row by row. `m`, `n` and `k` are the sizes of the product that it takes part in.
A `layout` is "row_major" or "col_major", and `stride` counts elements from one row to the next.
"""

from __future__ import annotations

from typing import Any

from tensormill.base.dtype import HANDLE
from tensormill.tir import builtin
from tensormill.tir import expr as e
from tensormill.tir.op.calls import call


def tvm_fill_fragment(fragment: Any, m: Any, n: Any, k: Any, index: Any, value: Any) -> e.PrimExpr:
    return call(HANDLE, builtin.FILL_FRAGMENT, fragment, m, n, k, index, value)


def tvm_load_matrix_sync(
    fragment: Any, m: Any, n: Any, k: Any, index: Any, buffer_ptr: Any, stride: Any, layout: Any
) -> e.PrimExpr:
    return call(HANDLE, builtin.LOAD_MATRIX, fragment, m, n, k, index, buffer_ptr, stride, layout)


def tvm_store_matrix_sync(
    fragment: Any, m: Any, n: Any, k: Any, index: Any, buffer_ptr: Any, stride: Any, layout: Any
) -> e.PrimExpr:
    return call(HANDLE, builtin.STORE_MATRIX, fragment, m, n, k, index, buffer_ptr, stride, layout)


def tvm_mma_sync(
    fragment_d: Any, index_d: Any, fragment_a: Any, index_a: Any,
    fragment_b: Any, index_b: Any, fragment_c: Any, index_c: Any,
) -> e.PrimExpr:  # fmt: skip
    """d = a @ b + c"""
    operands = fragment_a, index_a, fragment_b, index_b, fragment_c, index_c
    return call(HANDLE, builtin.MMA_SYNC, fragment_d, index_d, *operands)

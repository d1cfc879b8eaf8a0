"""NVIDIA's tensor cores, through the warp-wide matrix operations ("wmma"), under TVM's names.

A tile goes from "shared" to "wmma.matrix_a" or "wmma.matrix_b", is multiplied into
"wmma.accumulator", and is stored from there. The kernel must bind 32 threads to "threadIdx.x".

Each intrinsic has a constant here that holds its name, such as `WMMA_LOAD_16x16x16_F16_A_INTRIN`,
`WMMA_SYNC_16x16x16_f16f16f32_TRANS_INTRIN` or `WMMA_STORE_16x16x16_F32_GLOBAL_INTRIN`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

from tensormill.base.dtype import INT32
from tensormill.base.errors import InvalidValueError
from tensormill.schedule.tensor_intrin import TensorIntrin
from tensormill.target.tensor_cores import FACTORS, SIDE
from tensormill.tir import (
    Block,
    Buffer,
    BufferStore,
    Evaluate,
    IterVar,
    PrimExpr,
    PrimFunc,
    Range,
    Var,
    builtin,
    op,
)
from tensormill.tir.stmt import loop_nest, make_prim_func, root_block

__all__ = [
    "get_wmma_fill_intrin", "get_wmma_fragment_index", "get_wmma_intrin_group",
    "get_wmma_load_intrin", "get_wmma_store_intrin", "get_wmma_sync_intrin",
]  # fmt: skip

Pair = tuple[PrimFunc, PrimFunc]  # a description and its implementation

_SHORT = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "int8": "s8", "int32": "s32"}
_SHAPE = f"{SIDE}x{SIDE}x{SIDE}"
_ACCUMULATOR = "wmma.accumulator"
_LOAD_SCOPES = ("shared", "shared.dyn")
_STORE_SCOPES = ("global", *_LOAD_SCOPES)
_T = TypeVar("_T")


def get_wmma_fragment_index(buffer: Buffer, stride: PrimExpr, m_dim: int, n_dim: int) -> PrimExpr:
    """Which tile of its source `buffer` is a view of."""
    assert buffer.elem_offset is not None
    row, column = buffer.elem_offset // stride, buffer.elem_offset % stride
    return row // m_dim * (stride // n_dim) + column // n_dim


def get_wmma_load_intrin(
    m_dim: int, n_dim: int, k_dim: int, dtype: str, shared_scope: str, is_b: bool,
    is_col_major: bool,
) -> Pair:  # fmt: skip
    shape = _in_order((k_dim, n_dim) if is_b else (m_dim, k_dim), is_col_major)
    scopes = shared_scope, "wmma.matrix_b" if is_b else "wmma.matrix_a"
    source, fragment = tiles = [_tile(*each, shape, dtype) for each in zip("AC", scopes)]
    load = op.tvm_load_matrix_sync(
        fragment.data, m_dim, n_dim, k_dim, _index(fragment),
        source.access_ptr("r"), source.strides[0], _layout(is_col_major),
    )  # fmt: skip
    return _described(tiles, shape, lambda i, j: source[i, j]), _implemented(tiles, load)


def get_wmma_fill_intrin(m_dim: int, n_dim: int, k_dim: int, dtype: str) -> Pair:
    sums, zero = _tile("C", _ACCUMULATOR, (m_dim, n_dim), dtype), op.const(0, dtype)
    fill = op.tvm_fill_fragment(sums.data, m_dim, n_dim, k_dim, _index(sums), zero)
    return _described([sums], (m_dim, n_dim), lambda i, j: zero), _implemented([sums], fill)


def get_wmma_store_intrin(m_dim: int, n_dim: int, k_dim: int, dtype: str, scope: str) -> Pair:
    shape = m_dim, n_dim
    sums, out = tiles = [_tile(*each, shape, dtype) for each in zip("AC", (_ACCUMULATOR, scope))]
    store = op.tvm_store_matrix_sync(
        sums.data, *shape, k_dim, _index(sums), out.access_ptr("w"), out.strides[0], "row_major"
    )
    return _described(tiles, shape, lambda i, j: sums[i, j]), _implemented(tiles, store)


def get_wmma_sync_intrin(
    m_dim: int, n_dim: int, k_dim: int, in_dtype: str, out_dtype: str, b_transposed: bool,
    a_transposed: bool = False, b_first: bool = False,
) -> Pair:  # fmt: skip
    """With `b_first`, it matches `C += B * A`."""
    a = _tile("A", "wmma.matrix_a", _in_order((m_dim, k_dim), a_transposed), in_dtype)
    b = _tile("B", "wmma.matrix_b", _in_order((k_dim, n_dim), b_transposed), in_dtype)
    c = _tile("C", _ACCUMULATOR, (m_dim, n_dim), out_dtype)

    def step(i: Var, j: Var, k: Var) -> PrimExpr:
        factors = a[_in_order((i, k), a_transposed)], b[_in_order((k, j), b_transposed)]
        left, right = (op.cast(each, out_dtype) for each in _in_order(factors, b_first))
        return c[i, j] + left * right

    mma = op.tvm_mma_sync(*(part for tile in (c, a, b, c) for part in (tile.data, _index(tile))))
    layouts = {builtin.FACTOR_LAYOUTS: f"{_layout(a_transposed)} {_layout(b_transposed)}"}
    return _described([a, b, c], (m_dim, n_dim, k_dim), step), _implemented([a, b, c], mma, layouts)


def get_wmma_intrin_group(
    load_scope: str, store_scope: str, in_dtype: str, out_dtype: str, trans_b: bool,
    trans_a: bool = False, b_first: bool = False,
) -> dict[str, str]:  # fmt: skip
    """The names of those that make one product: "init", "load_a", "load_b", "compute", "store"."""
    for what, given, allowed in (
        ("load_scope", load_scope, _LOAD_SCOPES),
        ("store_scope", store_scope, _STORE_SCOPES),
        ("in_dtype", in_dtype, tuple(FACTORS)),
        ("out_dtype", out_dtype, FACTORS[in_dtype].sums if in_dtype in FACTORS else ()),
    ):
        if given not in allowed:
            raise InvalidValueError(f"{what} must be one of {', '.join(allowed)}, not {given!r}")
    return {
        "init": _fill(out_dtype),
        "load_a": _load(in_dtype, "a", trans_a, load_scope),
        "load_b": _load(in_dtype, "b", trans_b, load_scope),
        "compute": _sync(in_dtype, out_dtype, trans_b, trans_a, b_first),
        "store": _store(out_dtype, store_scope),
    }


def _in_order(pair: tuple[_T, _T], is_swapped: bool) -> tuple[_T, _T]:
    return pair[::-1] if is_swapped else pair


def _layout(is_col_major: bool) -> str:
    return "col_major" if is_col_major else "row_major"


def _tile(name: str, scope: str, shape: Sequence[int], dtype: str) -> Buffer:
    strides = [Var(f"{name}_stride", INT32), 1]
    return op.decl_buffer(shape, dtype, name, strides=strides, scope=scope, offset_factor=shape[1])


def _index(tile: Buffer) -> PrimExpr:
    rows, columns = (op.const_int(extent) or 1 for extent in tile.shape)
    return get_wmma_fragment_index(tile, tile.strides[0], rows, columns)


def _described(
    tiles: Sequence[Buffer], extents: Sequence[int], element: Callable[..., PrimExpr]
) -> PrimFunc:
    """The last of `tiles` gets `element(i, j)`; or `element(i, j, k)`, for each `k` in turn."""
    kinds = IterVar.DataPar, IterVar.DataPar, IterVar.CommReduce
    axes = tuple(
        IterVar(Range.of(op.const(extent)), Var(f"v_{name}", INT32), kind)
        for name, extent, kind in zip("ijk", extents, kinds)
    )
    at = [axis.var for axis in axes]
    block = Block(axes, (), (), "tile", BufferStore(tiles[-1], element(*at), tuple(at[:2])))
    return make_prim_func(tiles, root_block(loop_nest(block)))


def _implemented(
    tiles: Sequence[Buffer], call: PrimExpr, notes: dict[str, str] | None = None
) -> PrimFunc:
    root = root_block(Evaluate(call))
    return make_prim_func(tiles, root.replace(block=root.block.replace(annotations=notes or {})))


def _registered(name: str, constant: str, make: Callable[..., Pair], *args: object) -> str:
    name = f"wmma_{name}".replace(".", "_")
    if TensorIntrin.get(name, allow_missing=True) is None:
        TensorIntrin.register(name, *make(SIDE, SIDE, SIDE, *args))
    globals()[f"WMMA_{constant.replace('.', '_')}_INTRIN"] = name
    return name


def _fill(dtype: str) -> str:
    short = _SHORT[dtype]
    names = f"fill_{_SHAPE}_{short}", f"FILL_{_SHAPE}_{short.upper()}"
    return _registered(*names, get_wmma_fill_intrin, dtype)


def _load(dtype: str, side: str, is_transposed: bool, scope: str) -> str:
    what = f"{_SHORT[dtype]}_{side}{'_trans' * is_transposed}"
    constant = (what + scope.removeprefix("shared")).upper()
    names = f"load_{_SHAPE}_{what}_{scope}", f"LOAD_{_SHAPE}_{constant}"
    return _registered(*names, get_wmma_load_intrin, dtype, scope, side == "b", is_transposed)


def _sync(factors: str, sums: str, *variants: bool) -> str:
    types = f"{_SHAPE}_{_SHORT[factors] * 2}{_SHORT[sums]}"
    variant = "".join(itertools.compress(("_trans", "_trans_a", "_b_first"), variants))
    names = f"sync_{types}{variant}", f"SYNC_{types}{variant.upper()}"
    return _registered(*names, get_wmma_sync_intrin, factors, sums, *variants)


def _store(dtype: str, scope: str) -> str:
    what = f"{_SHORT[dtype]}_{scope}"
    names = f"store_{_SHAPE}_{what}", f"STORE_{_SHAPE}_{what.upper()}"
    return _registered(*names, get_wmma_store_intrin, dtype, scope)


def _register_all() -> None:
    for load, store, factors in itertools.product(_LOAD_SCOPES, _STORE_SCOPES, FACTORS):
        for sums in FACTORS[factors].sums:
            for variant in itertools.product((False, True), repeat=3):
                get_wmma_intrin_group(load, store, factors, sums, *variant)


_register_all()

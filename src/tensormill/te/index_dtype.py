"""One integer type for all the sizes, loops and indices of a function. Values keep theirs."""

from __future__ import annotations

from typing import Any

from tensormill import tir
from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError
from tensormill.ir import Node, rewrite, rule, walk
from tensormill.tir import PrimExpr, PrimFunc, op


def with_index_dtype(func: PrimFunc, dtype: DataType) -> PrimFunc:
    if dtype not in ("int32", "int64"):
        raise InvalidTypeError(f"indices must be int32 or int64, not {dtype}")
    old = [*func.shape_vars, *(loop.loop_var for loop in walk(func, tir.For))]
    old += [axis.var for axis in walk(func, tir.IterVar)]
    # Each use first becomes a cast to the old type, which `index` takes off again.
    uses = {var: tir.Cast(var.dtype, var.replace(dtype=dtype)) for var in old if var.dtype != dtype}
    added = set(uses.values())

    def index(expr: PrimExpr) -> Any:
        if isinstance(expr, tir.Cast) and expr in added:
            return expr.value
        if isinstance(expr, tir.BinaryOp) and expr.dtype in ("int32", "int64"):
            return type(expr)(index(expr.a), index(expr.b))
        return op.const(expr.value, dtype) if isinstance(expr, tir.IntImm) else op.cast(expr, dtype)

    @rule
    def retype(part: Node) -> Node | None:
        match part:
            case tir.Buffer():
                return part.replace(shape=tuple(map(index, part.shape)))
            case tir.BufferLoad() | tir.BufferStore():
                return part.replace(indices=tuple(map(index, part.indices)))
            case tir.Range():
                return tir.Range(index(part.min), index(part.extent))
            case tir.IterVar():
                return part.replace(var=index(part.var))
            case tir.BlockRealize():
                return part.replace(iter_values=tuple(map(index, part.iter_values)))
            case tir.For(var, start, extent):
                step = None if part.step is None else index(part.step)
                bounds = {"min": index(start), "extent": index(extent), "step": step}
                return part.replace(loop_var=index(var), **bounds)
        return None

    return rewrite(func, [retype], uses)

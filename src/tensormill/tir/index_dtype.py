"""One integer type for all the sizes, loops and indices of a function. Values keep theirs."""

from __future__ import annotations

import functools
from typing import Any

from tensormill import tir
from tensormill.base.dtype import INT64, DataType
from tensormill.base.errors import InvalidTypeError
from tensormill.ir import Node, walk
from tensormill.ir.nodes import Holds
from tensormill.tir import PrimFunc, op
from tensormill.tir.arith.analyzer import is_index
from tensormill.tir.expr import Comparison

_INDEX_FIELDS: dict[type, tuple[str, ...]] = {
    tir.Buffer: ("shape",),
    tir.BufferLoad: ("indices",),
    tir.BufferStore: ("indices",),
    tir.Allocate: ("extents",),
    tir.Range: ("min", "extent"),
    tir.IterVar: ("var",),
    tir.BlockRealize: ("iter_values",),
    tir.For: ("loop_var", "min", "extent", "step"),
}


def with_index_dtype(func: PrimFunc, dtype: DataType, keeps_signature: bool = False) -> PrimFunc:
    """With `keeps_signature`, the arguments and their open dimensions stay as they are."""
    if dtype not in ("int32", "int64"):
        raise InvalidTypeError(f"indices must be int32 or int64, not {dtype}")
    kept, old = (set(func.buffers), []) if keeps_signature else (set(), [*func.shape_vars])
    old += [loop.loop_var for loop in walk(func, tir.For)]
    old += [axis.var for axis in walk(func, tir.IterVar)]
    new = {var: var.replace(dtype=dtype) for var in old}

    counted = {*old, *func.params, *func.shape_vars}

    @functools.cache
    def is_counted(expr: Any) -> bool:
        """Whether it is index arithmetic. What is done with data may wrap, and keeps its width."""
        is_arithmetic = isinstance(expr, tir.BinaryOp | tir.Cast | tir.IntImm) or expr in counted
        return is_arithmetic and is_index(expr) and all(map(is_counted, expr.children()))

    def index(expr: Any) -> Any:
        match expr:
            case _ if expr.dtype.lanes > 1:
                return visit(expr)
            case tir.IntImm():
                return op.const(expr.value, dtype)
            case tir.Cast() if expr.dtype is INT64 and is_counted(expr):
                return index(expr.value)
            case tir.Add() | tir.Sub() | tir.Mul() if is_index(expr):
                return type(expr)(index(expr.a), index(expr.b))
            case tir.BinaryOp() if is_counted(expr):
                return type(expr)(index(expr.a), index(expr.b))
        return new[expr] if expr in new else op.cast(visit(expr), dtype)

    @functools.cache
    def visit(part: Node) -> Any:
        if part in kept:
            return part
        if isinstance(part, tir.Var):
            return op.cast(new.get(part, part), part.dtype)
        if dtype is INT64 and isinstance(part, Comparison | tir.Cast):
            if isinstance(part, Comparison) and is_counted(part.a) and is_counted(part.b):
                return type(part)(index(part.a), index(part.b))
            if part.dtype is INT64 and is_counted(part):
                return index(part)
        if type(part) not in _INDEX_FIELDS:
            return part.map_children(visit)
        changes: dict[str, Any] = {}
        for field in part.node_fields:
            held = getattr(part, field.name)
            change = index if field.name in _INDEX_FIELDS[type(part)] else visit
            if field.holds is Holds.NODES:
                changes[field.name] = tuple(map(change, held))
            elif field.holds is Holds.MAPPING:
                changes[field.name] = {
                    key: visit(note) if isinstance(note, Node) else note
                    for key, note in held.items()
                }
            elif isinstance(held, Node):
                changes[field.name] = change(held)
        return part.replace(**changes)

    return visit(func)

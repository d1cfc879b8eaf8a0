"""What the parser makes of the short forms, which the printer must know in order to use them."""

from __future__ import annotations

from tensormill.base.dtype import INT32, DataType
from tensormill.ir import structural_equal, walk
from tensormill.tir import expr as e
from tensormill.tir import op
from tensormill.tir import stmt as s
from tensormill.tir.arith import Analyzer

ITER_TYPES = ("DataPar", "ThreadIndex", "CommReduce", "Ordered", "Opaque")


def needs_root_block(body: s.Stmt) -> bool:
    """Whether the body of a function is put in a block named "root"."""
    if isinstance(body, s.BlockRealize):
        return bool(body.block.iter_vars)
    return any(True for _ in walk(body, s.BlockRealize))


def call_dtype(callee: s.PrimFunc) -> DataType:
    """The dtype of a call of `callee`."""
    return DataType(callee.ret_type or INT32)


def range_between(start: e.PrimExpr, stop: e.PrimExpr) -> e.Range:
    """[start, stop), under the wider of their dtypes."""
    start, stop = op.matched(start, stop)
    if op.is_const(start, 0):
        return e.Range(start, stop)
    if isinstance(stop, e.Add) and structural_equal(stop.a, start):
        return e.Range(start, stop.b)
    return e.Range(start, Analyzer().simplify(stop - start))


def end_of(start: e.PrimExpr, extent: e.PrimExpr) -> e.PrimExpr | None:
    """The end from which `range_between` gets `extent` back; None if there is none."""
    if start.dtype is not extent.dtype:
        return None
    if op.is_const(start, 0):
        return extent
    ends = (Analyzer().simplify(start + extent), e.Add(start, extent))
    return next(end for end in ends if structural_equal(range_between(start, end).extent, extent))

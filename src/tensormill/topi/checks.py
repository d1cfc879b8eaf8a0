"""What an operator needs of its operands.

A requirement that is provably false is an error at once. One that depends on open dimensions is
collected, and is checked each time the compiled function runs.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.te import Tensor
from tensormill.tir import AssertStmt, PrimExpr, op
from tensormill.tir.arith import Analyzer

_collected: ContextVar[list[AssertStmt] | None] = ContextVar("requirements", default=None)


@contextmanager
def collecting_requirements() -> Iterator[list[AssertStmt]]:
    collected: list[AssertStmt] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)


def require(condition: PrimExpr, message: str, *shown: Any) -> None:
    """`message` is a format string over the integers `shown`."""
    analyzer = Analyzer()
    condition = analyzer.simplify(condition)
    values = tuple(analyzer.simplify(op.int64(value)) for value in shown)
    if op.is_const(condition, 0):
        raise InvalidValueError(message.format(*map(extent_text, values)))
    if not op.is_const(condition, 1) and (collected := _collected.get()) is not None:
        collected.append(AssertStmt(condition, message, shown=values))


def as_extent(size: PrimExpr) -> PrimExpr:
    """`size`, which has been required not to be negative, in a form that shows it.

    A kernel is scheduled without the requirements, and `n - 2` alone has no known sign.
    """
    analyzer = Analyzer()
    return size if analyzer.can_prove(size >= 0) else op.max(analyzer.simplify(size), 0)


def require_equal(a: PrimExpr, b: PrimExpr, what: str) -> None:
    require(a == b, what + " must be equal, but are {0} and {1}", a, b)


def require_rank(tensor: Tensor, least: int, most: int | None, what: str) -> None:
    if tensor.ndim < least or (most is not None and tensor.ndim > most):
        wanted = least if least == most else f"at least {least}"
        raise InvalidValueError(
            f"{what} must have rank {wanted}, but has shape {shape_text(tensor.shape)}"
        )


def require_one_dtype(*tensors: Tensor) -> None:
    dtypes = dict.fromkeys(tensor.dtype for tensor in tensors)
    if len(dtypes) > 1:
        raise InvalidTypeError(f"the operands must have one dtype, but have {' and '.join(dtypes)}")


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def extent_text(extent: PrimExpr) -> str:
    known = op.const_int(extent)
    return str(extent if known is None else known)


def shape_text(shape: Iterable[PrimExpr]) -> str:
    return f"({', '.join(map(extent_text, shape))})"

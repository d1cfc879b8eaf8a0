"""What an operator needs of its operands.

A requirement that is provably false is an error at once. One that depends on open dimensions is
collected, and is checked each time the compiled function runs: by the graph that collects it, or
else by the function that `te.create_prim_func` makes from the operator's result.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, ParamSpec, SupportsIndex, TypeVar

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.ir import walk
from tensormill.te import Tensor, tag_scope
from tensormill.tir import AssertStmt, PrimExpr, Var, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.arith.sizes import flattened

P = ParamSpec("P")
R = TypeVar("R")

_given_extents: ContextVar[tuple[PrimExpr, ...]] = ContextVar("extents", default=())
_collected: ContextVar[list[AssertStmt] | None] = ContextVar("requirements", default=None)


@contextmanager
def collecting_requirements(operands: Iterable[Tensor] = ()) -> Iterator[list[AssertStmt]]:
    """The sizes of `operands` are known not to be negative."""
    collected: list[AssertStmt] = []
    extents = (n for tensor in operands for n in tensor.shape if op.const_int(n) is None)
    given = _given_extents.set(tuple(dict.fromkeys(extents)))
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
        _given_extents.reset(given)


def operator(tag: str = "") -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Mark a function that makes new tensors. They get `tag`, if any, and keep what it requires."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def tagged(*args: P.args, **kwargs: P.kwargs) -> R:
            with tag_scope(tag) if tag else nullcontext():
                if _collected.get() is not None:
                    return function(*args, **kwargs)
                with _kept_requirements(_tensors_in([*args, *kwargs.values()])) as results:
                    result = function(*args, **kwargs)
                    results += _tensors_in([result])
                return result

        return tagged

    return decorate


def _tensors_in(values: Iterable[Any]) -> list[Tensor]:
    lists = (value if isinstance(value, list | tuple) else [value] for value in values)
    return [item for items in lists for item in items if isinstance(item, Tensor)]


@contextmanager
def _kept_requirements(operands: Iterable[Tensor]) -> Iterator[list[Tensor]]:
    """Give what is required in the body to the tensors that it adds to the list."""
    results: list[Tensor] = []
    with collecting_requirements(operands) as collected:
        yield results
    for tensor in results:
        tensor.op.requirements.extend(collected)


def _analyzer() -> Analyzer:
    """It knows that the operands' sizes are not negative, even those that are a plain `te.var`."""
    analyzer = Analyzer()
    for extent in _given_extents.get():
        analyzer.assume_nonnegative(analyzer.poly(extent))
    return analyzer


def is_proved(condition: PrimExpr) -> bool:
    return _analyzer().can_prove(condition)


def simplified(size: PrimExpr) -> PrimExpr:
    """`size` in the simplest form that the operands' sizes allow."""
    return _analyzer().simplify(size)


def require(condition: PrimExpr, message: str, *shown: Any) -> None:
    """`message` is a format string over the integers `shown`."""
    analyzer = _analyzer()
    condition = analyzer.simplify(condition)
    values = tuple(analyzer.simplify(op.int64(value)) for value in shown)
    if op.is_const(condition, 0):
        raise InvalidValueError(message.format(*map(extent_text, values)))
    if not op.is_const(condition, 1):
        if (collected := _collected.get()) is None:
            raise InvalidValueError(f"outside an operator, nothing can check that {condition}")
        collected.append(AssertStmt(condition, message, shown=values))


def as_extent(size: PrimExpr) -> PrimExpr:
    """`size`, which has been required not to be negative, in a form that shows it.

    A kernel is scheduled without the requirements, and `n - 2` alone has no known sign.
    """
    analyzer = _analyzer()
    return flattened(size if analyzer.can_prove(size >= 0) else op.max(analyzer.simplify(size), 0))


def is_natural(size: PrimExpr) -> bool:
    """Whether `size` is not negative if its variables are not, as dimensions seldom can be."""
    analyzer = _analyzer()
    for var in walk(size, Var):
        analyzer.assume_nonnegative(analyzer.poly(var))
    return analyzer.can_prove(size >= 0)


def required_shape(shape: Iterable[Any], problem: str = "cannot make a tensor") -> list[PrimExpr]:
    """The extents of a new tensor, none of which may be negative."""
    extents = list(map(op.convert, shape))
    for extent in extents:
        require(extent >= 0, problem + ": a dimension is {0}", extent)
    return [extent if is_natural(extent) else as_extent(extent) for extent in extents]


def require_equal(a: PrimExpr, b: PrimExpr, what: str) -> None:
    require(a == b, what + " must be equal, but are {0} and {1}", a, b)


def require_rank(tensor: Tensor, least: int, most: int | None, what: str) -> None:
    if tensor.ndim < least or (most is not None and tensor.ndim > most):
        wanted = f"at least {least}" if most is None else f"{least} to {most}"
        wanted = str(least) if least == most else wanted
        raise InvalidValueError(
            f"{what} must have rank {wanted}, but has shape {shape_text(tensor.shape)}"
        )


def require_one_dtype(*tensors: Tensor) -> None:
    dtypes = dict.fromkeys(tensor.dtype for tensor in tensors)
    if len(dtypes) > 1:
        raise InvalidTypeError(f"the operands must have one dtype, but have {' and '.join(dtypes)}")


def require_float(tensor: Tensor) -> None:
    if not tensor.dtype.is_float:
        raise InvalidTypeError(f"the operand must have a float dtype, not {tensor.dtype}")


def normalize_axis(axis: int, rank: int) -> int:
    if not isinstance(axis, SupportsIndex):
        raise InvalidTypeError(f"an axis must be an integer, not {axis!r}")
    axis = int(axis)
    if not -rank <= axis < rank:
        raise InvalidValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def extent_text(extent: PrimExpr) -> str:
    known = op.const_int(extent)
    return str(extent if known is None else known)


def shape_text(shape: Iterable[PrimExpr]) -> str:
    return f"({', '.join(map(extent_text, shape))})"

"""Types, variables and ranges, and the way from `T.name` to the builders of `tensormill.tir`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensormill import tir
from tensormill.base.dtype import BOOL, HANDLE, DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError, TVMError
from tensormill.ir import Op
from tensormill.target import Target
from tensormill.te.reduction import CommReducer
from tensormill.tir import op
from tensormill.tir.expr import Range
from tensormill.tir.printer import conventions
from tensormill.tir.printer.conventions import ITER_TYPES

_DTYPE = re.compile(r"(bool|u?int\d+|b?float\d+)(x\d+)?")
_NOT_BUILDERS = {"interpret", "verify_well_formed"}
_COMMON_DTYPES = ["bool", "int8", "int32", "int64", "uint8", "float16", "float32", "float64"]


@dataclass(frozen=True)
class ScalarType:
    """`T.int32` is a type, `T.int32()` a new variable, and `T.int32(x)` is `x` as that type."""

    dtype: DataType

    def __call__(self, expr: Any = None, *, is_size_var: bool = False) -> tir.PrimExpr:
        if expr is None:
            return (tir.SizeVar if is_size_var else tir.Var)("", self.dtype)
        if isinstance(expr, str) and self.dtype.is_float:
            expr = float(expr)  # "inf", "-inf" or "nan"
        return as_dtype(expr, self.dtype)


class _HandleType(ScalarType):
    def __call__(self, dtype: Any = None, storage_scope: str = "global") -> tir.Var:  # type: ignore[override]
        """An address. What it points at is a hint: the buffer over it says that."""
        return tir.Var("", HANDLE)


handle = _HandleType(HANDLE)


def as_dtype(value: Any, dtype: DataType) -> tir.PrimExpr:
    """`value` cast to `dtype`. A Python number must fit, and is rounded only once."""
    if isinstance(value, int | float):
        return op.const(value, dtype)
    return op.cast(operand(value), dtype)


def operand(value: Any) -> tir.PrimExpr:
    if isinstance(value, tir.BufferRegion):
        raise InvalidTypeError(
            f"this region of {value.buffer.name!r} is not a value",
            hint="only the last index of a vector may be a slice, and of constant length",
        )
    return op.convert(value)


def integer(value: Any, what: str) -> tir.PrimExpr:
    expr = operand(value)
    if not expr.dtype.is_integer or expr.dtype.lanes > 1:
        raise InvalidTypeError(f"{what} must be an integer, not {expr.dtype}")
    return expr


def condition(value: Any) -> tir.PrimExpr:
    expr = operand(value)
    if expr.dtype is not BOOL:
        hint = "compare it, as in `x != 0`" if expr.dtype.lanes == 1 else None
        raise InvalidTypeError(f"a condition must be bool, not {expr.dtype}", hint=hint)
    return expr


def dtype_of(dtype: Any) -> DataType:
    return dtype.dtype if isinstance(dtype, ScalarType) else DataType(dtype)


def range_between(start: Any, stop: Any) -> Range:
    return conventions.range_between(integer(start, "a bound"), integer(stop, "a bound"))


def domain(dom: Any) -> Range:
    """A range that is given as itself, as an extent, or as (start, stop)."""
    if isinstance(dom, Range):
        return dom
    if not isinstance(dom, tuple | list):
        return Range.of(integer(dom, "an extent"))
    if len(dom) != 2:
        raise InvalidValueError(f"a range is an extent or (start, stop), not {len(dom)} values")
    return range_between(*dom)


def extent_from(start: Any, extent: Any) -> Range:
    """The range [start, start + extent), with neither converted to the other's dtype."""
    return Range(integer(start, "a bound"), integer(extent, "an extent"))


def var(dtype: str, name: str = "") -> tir.Var:
    return tir.Var(name, dtype_of(dtype))


def iter_var(v: tir.Var | str, dom: Any, iter_type: str, thread_tag: str = "") -> tir.IterVar:
    if iter_type not in ITER_TYPES:
        raise InvalidValueError(f"iter_type is one of {', '.join(ITER_TYPES)}, not {iter_type!r}")
    extent: Any = None if dom is None else domain(dom)
    variable = tir.Var(v) if isinstance(v, str) else v
    return tir.IterVar(extent, variable, ITER_TYPES.index(iter_type), thread_tag)


def target(target_config: Any) -> Target:
    return Target(target_config)


def comm_reducer(combiner: Callable[..., Any], identity: Sequence[Any]) -> CommReducer:
    """For `T.tvm_thread_allreduce`. `combiner` takes one thread's values, and then another's."""
    identities = tuple(map(operand, identity))
    lhs, rhs = (
        tuple(tir.Var(f"{name}{at}", each.dtype) for at, each in enumerate(identities))
        for name in "xy"
    )
    result = combiner(*lhs, *rhs)
    results = tuple(map(operand, result if isinstance(result, tuple | list) else [result]))
    if [each.dtype for each in results] != [each.dtype for each in identities]:
        raise InvalidTypeError("a combiner must give one value for each identity, of its dtype")
    return CommReducer(lhs, rhs, results, identities)


def Let(expr: Any, where: Mapping[tir.Var, Any]) -> tir.PrimExpr:
    """`expr`, with each variable of `where` bound to its value."""
    result = operand(expr)
    for variable, value in reversed(list(where.items())):
        result = tir.Let(variable, as_dtype(value, variable.dtype), result)
    return result


def Call(dtype: str, op: Op | str, args: Sequence[Any]) -> tir.Call:
    callee = Op.get(op) if isinstance(op, str) else op
    return tir.Call(dtype_of(dtype), callee, tuple(map(operand, args)))


@functools.cache
def _with_dtype_keyword(builder: Callable[..., Any]) -> Callable[..., Any]:
    """A script may give any builder `dtype=`, whether its dtype comes first or is implied."""
    parameters = list(inspect.signature(builder).parameters)

    @functools.wraps(builder)
    def build(*args: Any, **options: Any) -> Any:
        if "dtype" not in options or "dtype" in parameters[1:]:
            return builder(*args, **options)
        dtype = dtype_of(options.pop("dtype"))
        if parameters[:1] == ["dtype"]:
            return builder(dtype, *args, **options)
        result = builder(*args, **options)
        if result.dtype != dtype:
            raise InvalidTypeError(f"this gives {result.dtype}, not {dtype}", hint="use T.cast")
        return result

    return build


def find(name: str) -> Any:
    """A dtype, a name of `tensormill.tir`, or an intrinsic that has no builder; otherwise None."""
    if _DTYPE.fullmatch(name):
        return ScalarType(DataType(name))
    if name not in vars(tir):
        with contextlib.suppress(TVMError):
            intrinsic = Op.get(f"tir.{name}")
            return lambda *args, dtype: Call(dtype, intrinsic, args)
    found = getattr(tir, name, None)
    return _with_dtype_keyword(found) if inspect.isfunction(found) else found


def names() -> Iterable[str]:
    builders = (name for name in vars(tir).keys() & dir(tir) if callable(getattr(tir, name)))
    return {*builders, "max", "min", *_COMMON_DTYPES} - _NOT_BUILDERS

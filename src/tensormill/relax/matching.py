"""How one StructInfo relates to another: fitting, binding dimensions, forgetting, merging."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from enum import IntEnum
from typing import Any

from tensormill import tir
from tensormill.base.dtype import INT64
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.base.memo import until_built
from tensormill.ir import Node, substitute, walk
from tensormill.ir.nodes import set_slot
from tensormill.relax.base import StructInfo
from tensormill.relax.struct_info import (
    UNKNOWN_DTYPE,
    UNKNOWN_RANK,
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from tensormill.tir import PrimExpr
from tensormill.tir.arith import Analyzer


class Fit(IntEnum):
    """Whether the values of one StructInfo are values of another."""

    NEVER = 0
    MAYBE = 1  # it takes a check at run time
    ALWAYS = 2


def canonical(value: object) -> Hashable:
    """A key that is equal for two nodes whose fields are, however their arithmetic is written."""
    if (known := getattr(value, "_canonical", None)) is not None:
        return known
    if isinstance(value, (tir.IntImm, tir.FloatImm)):
        return value.dtype, repr(value.value)
    if isinstance(value, PrimExpr):
        return value.dtype, _polynomial(value)
    if isinstance(value, Node):
        key = type(value), *[canonical(getattr(value, each.name)) for each in value.node_fields]
        if isinstance(value, TensorStructInfo):
            set_slot(value, "_canonical", key)
        return key
    return tuple(map(canonical, value)) if isinstance(value, tuple) else repr(value)


@until_built(maxsize=1024)  # the layers of a model share their extents
def _polynomial(value: PrimExpr) -> Hashable:
    return Analyzer().poly(value)


def is_same(a: StructInfo, b: StructInfo) -> bool:
    return a is b or (type(a) is type(b) and is_base_of(a, b) and is_base_of(b, a))


def is_base_of(base: StructInfo, derived: StructInfo) -> bool:
    return fit(base, derived) is Fit.ALWAYS


def extents_of(info: StructInfo) -> Sequence[PrimExpr] | None:
    """The expressions that a tensor, a shape or a scalar is described by, if they are known."""
    match info:
        case TensorStructInfo():
            return None if info.shape is None else info.shape.values
        case ShapeStructInfo():
            return info.values
        case PrimStructInfo(value=value) if value is not None:
            return (value,)
    return None


def leaves_of(info: StructInfo) -> Iterator[StructInfo]:
    """What is not a tuple, in order."""
    if isinstance(info, TupleStructInfo):
        for field in info.fields:
            yield from leaves_of(field)
    else:
        yield info


def nested_like(info: StructInfo, leaves: Iterator[Any], pack: Callable[[Any], Any]) -> Any:
    """The inverse of `leaves_of`: one value of `leaves`, in tuples that `pack` makes of a list."""
    if isinstance(info, TupleStructInfo):
        return pack([nested_like(field, leaves, pack) for field in info.fields])
    return next(leaves)


def dimensions_defined_by(*infos: StructInfo) -> list[tir.Var]:
    """The variables that stand alone in `infos`, so that matching a value gives them one."""
    extents = (n for info in infos for leaf in leaves_of(info) for n in extents_of(leaf) or ())
    return list(dict.fromkeys(n for n in extents if isinstance(n, tir.Var)))


def fit(wanted: StructInfo, given: StructInfo) -> Fit:
    if wanted is given or isinstance(wanted, ObjectStructInfo):
        return Fit.ALWAYS
    if isinstance(given, ObjectStructInfo):
        return Fit.MAYBE
    if type(wanted) is not type(given):
        return Fit.NEVER
    if type(given) is TensorStructInfo and canonical(wanted) == canonical(given):
        return Fit.ALWAYS
    return min(_fits_of_parts(wanted, given), default=Fit.ALWAYS)


def _fits_of_parts(wanted: Any, given: Any) -> Iterator[Fit]:
    if isinstance(wanted, TupleStructInfo):
        yield Fit.ALWAYS if len(wanted.fields) == len(given.fields) else Fit.NEVER
        yield from map(fit, wanted.fields, given.fields)
    elif isinstance(wanted, FuncStructInfo):
        yield from _fits_of_functions(wanted, given)
    else:
        for name, unknown in (("dtype", UNKNOWN_DTYPE), ("ndim", UNKNOWN_RANK)):
            if getattr(wanted, name, unknown) not in (unknown, getattr(given, name, unknown)):
                yield Fit.MAYBE if getattr(given, name) == unknown else Fit.NEVER
        if extents := extents_of(wanted):
            others = extents_of(given)
            yield from [Fit.MAYBE] if others is None else map(_fit_of_extent, extents, others)


def _fit_of_extent(wanted: PrimExpr, given: PrimExpr) -> Fit:
    if wanted is given or canonical(wanted) == canonical(given):
        return Fit.ALWAYS
    if wanted.dtype is not given.dtype:
        return Fit.NEVER
    analyzer = Analyzer()
    if analyzer.can_prove(wanted == given):
        return Fit.ALWAYS
    return Fit.NEVER if analyzer.can_prove(wanted != given) else Fit.MAYBE


def _fits_of_functions(wanted: FuncStructInfo, given: FuncStructInfo) -> Iterator[Fit]:
    if wanted.purity and not given.purity:
        yield Fit.NEVER
    if wanted.params is None or given.params is None:
        yield Fit.ALWAYS if wanted.params is None else Fit.MAYBE
        yield max(fit(wanted.ret, given.ret), Fit.MAYBE)
        return
    values = bind_dimensions(given.params, wanted.params)
    yield Fit.ALWAYS if len(wanted.params) == len(given.params) else Fit.NEVER
    yield from (fit(substitute(own, values), arg) for own, arg in zip(given.params, wanted.params))
    yield fit(wanted.ret, substitute(given.ret, values))


def bind_dimensions(
    patterns: Sequence[StructInfo], given: Sequence[StructInfo]
) -> dict[tir.Var, PrimExpr]:
    """What each variable that stands alone in `patterns` is in `given`, where that is known."""
    values: dict[tir.Var, PrimExpr] = {}
    pending = list(zip(patterns, given))[::-1]
    while pending:
        pattern, info = pending.pop()
        if isinstance(pattern, TupleStructInfo) and isinstance(info, TupleStructInfo):
            pending += list(zip(pattern.fields, info.fields))[::-1]
        elif type(pattern) is type(info):
            for extent, value in zip(extents_of(pattern) or (), extents_of(info) or ()):
                if isinstance(extent, tir.Var) and extent.dtype is value.dtype:
                    values.setdefault(extent, value)
    return values


def forget(info: Any, is_lost: Callable[[tir.Var], bool]) -> Any:
    """`info` without the shapes that mention a variable which `is_lost`."""
    if isinstance(info, TupleStructInfo):
        return info.map_children(lambda field: forget(field, is_lost))
    if isinstance(info, FuncStructInfo):
        own = set(dimensions_defined_by(*info.params or ()))
        return info.map_children(lambda part: forget(part, lambda v: v not in own and is_lost(v)))
    return without_extents(info) if any(map(is_lost, walk(info, tir.Var))) else info


def without_extents(info: Any) -> StructInfo:
    match info:
        case TensorStructInfo():
            return TensorStructInfo(None, info.dtype, ndim=info.ndim)
        case ShapeStructInfo():
            return ShapeStructInfo(None, info.ndim)
    return PrimStructInfo(info.dtype)


def merge(a: Any, b: Any) -> StructInfo:
    """The most that can be said of a value that is described by `a` or else by `b`."""
    if is_base_of(a, b) or is_base_of(b, a):
        return a if is_base_of(a, b) else b
    if type(a) is type(b):
        ndim = a.ndim if getattr(a, "ndim", None) == getattr(b, "ndim", 0) else UNKNOWN_RANK
        match a:
            case TupleStructInfo() if len(a.fields) == len(b.fields):
                return TupleStructInfo(tuple(map(merge, a.fields, b.fields)))
            case TensorStructInfo():
                shape = a.shape if is_base_of(a.replace(dtype=None), b) else None
                return TensorStructInfo(shape, a.dtype if a.dtype == b.dtype else None, ndim=ndim)
            case ShapeStructInfo():
                return ShapeStructInfo(None, ndim)
            case PrimStructInfo() if a.dtype is b.dtype:
                return PrimStructInfo(a.dtype)
            case FuncStructInfo():
                return FuncStructInfo.opaque_func(purity=a.purity and b.purity)
    return ObjectStructInfo()


def result_of_call(callee: FuncStructInfo, args: Sequence[StructInfo], name: str) -> StructInfo:
    """What a function gives for `args`, in terms of the caller's dimensions."""
    if callee.params is None:
        return callee.ret
    if len(args) != len(callee.params):
        raise InvalidTypeError(f"{name} takes {len(callee.params)} arguments, not {len(args)}")
    values = bind_dimensions(callee.params, args)
    unbound = set(dimensions_defined_by(*callee.params)) - values.keys()

    def translated(info: StructInfo) -> StructInfo:
        return simplified(substitute(forget(info, unbound.__contains__), values))

    for position, (param, arg) in enumerate(zip(callee.params, args)):
        if fit(translated(param), arg) is Fit.NEVER:
            raise InvalidValueError(
                f"argument {position} of {name} must be {translated(param)}, but is {arg}"
            )
    return translated(callee.ret)


def simplified(part: Any) -> Any:
    if isinstance(part, PrimExpr):
        return part if isinstance(part, tir.Var | tir.IntImm) else Analyzer().simplify(part)
    return part.map_children(simplified)


def with_named_dimensions(info: Any) -> Any:
    """`info` with a new variable for each extent that is not known, where the rank is."""
    match info:
        case TupleStructInfo():
            return info.map_children(with_named_dimensions)
        case TensorStructInfo(shape=None) if info.ndim != UNKNOWN_RANK:
            return TensorStructInfo(_new_dimensions(info.ndim), info.dtype)
        case ShapeStructInfo(values=None) if info.ndim != UNKNOWN_RANK:
            return ShapeStructInfo(_new_dimensions(info.ndim))
        case PrimStructInfo(value=None):
            return PrimStructInfo(value=tir.Var("value", info.dtype))
    return info


def _new_dimensions(rank: int) -> tuple[PrimExpr, ...]:
    return tuple(tir.SizeVar(f"d{axis}", INT64) for axis in range(rank))

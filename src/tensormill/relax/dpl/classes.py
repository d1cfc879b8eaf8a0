"""The kinds of pattern. One pattern that appears twice stands for the same value twice."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError
from tensormill.base.surface import internal
from tensormill.ir import Op
from tensormill.relax.base import Expr, StructInfo, later_module
from tensormill.relax.dpl.context import ANY_INDEX, Link, PatternContext, add_link
from tensormill.relax.expr import NoSuchField, Var
from tensormill.relax.struct_info import as_extents


class _Linkable:
    """A pattern, or a chain of them. Links are kept by the `PatternContext` that is open."""

    def used_by(self, other: DFPattern | PatternSeq, index: int = ANY_INDEX) -> PatternSeq:
        return _as_chain(self).joined(_as_chain(other), index, is_only_use=False)

    def only_used_by(self, other: DFPattern | PatternSeq, index: int = ANY_INDEX) -> PatternSeq:
        return _as_chain(self).joined(_as_chain(other), index, is_only_use=True)

    __xor__, __rshift__ = used_by, only_used_by


def _arithmetic(name: str) -> Any:
    return lambda *operands: ExprPattern(Op.get(f"relax.{name}"))(*operands)


@internal("alternatives parts")
class DFPattern(_Linkable):
    __add__, __sub__ = _arithmetic("add"), _arithmetic("subtract")
    __mul__, __truediv__ = _arithmetic("multiply"), _arithmetic("divide")
    __neg__ = _arithmetic("negative")

    def __post_init__(self) -> None:
        for part in self.parts():
            require_pattern(part)

    def parts(self) -> Sequence[DFPattern]:
        """The patterns directly below this one."""
        return self.alternatives()

    def alternatives(self) -> Sequence[DFPattern]:
        """Those of its parts that describe the very value that it does."""
        return ()

    def __call__(
        self, *args: DFPattern, varg_default_wildcard: bool = False, add_constraint: bool = True
    ) -> CallPattern:
        return CallPattern(self, args, varg_default_wildcard, add_constraint)

    def __or__(self, other: DFPattern) -> OrPattern:
        return OrPattern(self, other)

    def __and__(self, other: DFPattern) -> AndPattern:
        return AndPattern(self, other)

    def __invert__(self) -> NotPattern:
        return NotPattern(self)

    def has_attr(self, attrs: Mapping[str, Any]) -> AttrPattern:
        return AttrPattern(self, attrs)

    def has_struct_info(self, struct_info: Any) -> StructInfoPattern:
        return StructInfoPattern(self, struct_info)

    def has_dtype(self, dtype: str) -> DataTypePattern:
        return DataTypePattern(self, dtype)

    def has_shape(self, shape: Sequence[Any]) -> ShapePattern:
        return ShapePattern(self, shape)

    def match(self, expr: Any, var2val: Mapping[Var, Expr] | None = None) -> bool:
        """`var2val` gives the values of variables, so that matching can look through them."""
        return self.extract_matched_expr(expr, var2val) is not None

    def extract_matched_expr(
        self, expr: Any, var2val: Mapping[Var, Expr] | None = None
    ) -> dict[DFPattern, Expr] | None:
        found = later_module("dpl.matcher").Matcher((var2val or {}).get).first(self, expr)
        return None if found is None else found.values

    def dup(self) -> Self:
        """The same description, of a value that may be another."""
        return copy.copy(self)

    def fork_to(self, *args: DFPattern | PatternSeq) -> None:
        for branch in args:
            self.used_by(branch)

    def same_shape_as(self, *args: DFPattern) -> SameShapeConstraint:
        return SameShapeConstraint(self, *args)


def require_pattern(value: object) -> DFPattern:
    if not isinstance(value, DFPattern):
        raise InvalidTypeError(
            f"expected a pattern, not a {type(value).__name__}",
            hint="is_expr makes a pattern of an expression, and wildcard() matches anything",
        )
    return value


@dataclass(eq=False)
class WildcardPattern(DFPattern):
    pass


@dataclass(eq=False)
class ConstantPattern(DFPattern):
    pass


@dataclass(eq=False)
class ExprPattern(DFPattern):
    expr: Any


@dataclass(eq=False)
class VarPattern(DFPattern):
    """An empty name, here and in the three classes below, stands for any."""

    name_hint: str = ""


class DataflowVarPattern(VarPattern):
    pass


@dataclass(eq=False)
class GlobalVarPattern(DFPattern):
    name_hint: str = ""


@dataclass(eq=False)
class ExternFuncPattern(DFPattern):
    global_symbol: str = ""


@dataclass(eq=False)
class CallPattern(DFPattern):
    """With `args` None any arguments match, and with `varg_default_wildcard` any further ones."""

    op: DFPattern
    args: Sequence[DFPattern] | None
    varg_default_wildcard: bool = False
    add_constraint: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.add_constraint:
            for index, arg in enumerate(self.args or ()):
                add_link(Link(arg, self, index, is_implied=True))

    def parts(self) -> Sequence[DFPattern]:
        return (self.op, *(self.args or ()))


@dataclass(eq=False)
class FunctionPattern(DFPattern):
    params: Sequence[DFPattern] | None
    body: DFPattern

    def parts(self) -> Sequence[DFPattern]:
        return (*(self.params or ()), self.body)


@dataclass(eq=False)
class _FieldsPattern(DFPattern):
    fields: Sequence[DFPattern]

    def parts(self) -> Sequence[DFPattern]:
        return self.fields

    def __len__(self) -> int:
        return len(self.fields)


class TuplePattern(_FieldsPattern):
    def __getitem__(self, index: int | None) -> TupleGetItemPattern:
        if index is not None and not -len(self) <= index < len(self):
            raise NoSuchField(f"a pattern of {len(self)} fields has no field {index}")
        return TupleGetItemPattern(self, None if index is None else index % len(self))


class UnorderedTuplePattern(_FieldsPattern):
    pass


@dataclass(eq=False)
class TupleGetItemPattern(DFPattern):
    tuple_value: DFPattern
    index: int | None = None

    def parts(self) -> Sequence[DFPattern]:
        return (self.tuple_value,)


@dataclass(eq=False)
class PrimArrPattern(DFPattern):
    """A shape as a value, where `ShapePattern` is about the shape of a tensor."""

    shape: Sequence[Any]

    def __post_init__(self) -> None:
        self.shape = self.fields = as_extents(self.shape)

    def __getitem__(self, index: int) -> Any:
        return self.fields[index]

    def __len__(self) -> int:
        return len(self.fields)


@dataclass(eq=False)
class _Pair(DFPattern):
    left: DFPattern
    right: DFPattern

    def alternatives(self) -> Sequence[DFPattern]:
        return self.left, self.right


class OrPattern(_Pair):
    pass


class AndPattern(_Pair):
    pass


@dataclass(eq=False)
class NotPattern(DFPattern):
    to_reject: DFPattern

    def parts(self) -> Sequence[DFPattern]:
        return (self.to_reject,)


@dataclass(eq=False)
class Refinement(DFPattern):
    """`pattern`, and one more condition on its value."""

    pattern: DFPattern

    def alternatives(self) -> Sequence[DFPattern]:
        return (self.pattern,)


@dataclass(eq=False)
class StructInfoPattern(Refinement):
    """A symbolic dimension stands for any extent, which is the same all through one match."""

    struct_info: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        self.struct_info = StructInfo.coerce(self.struct_info)


@dataclass(eq=False)
class DataTypePattern(Refinement):
    dtype: str

    def __post_init__(self) -> None:
        super().__post_init__()
        self.dtype = DataType(self.dtype)


@dataclass(eq=False)
class ShapePattern(Refinement):
    """A symbolic dimension is the function's own, and stands for itself."""

    shape: Sequence[Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.shape = as_extents(self.shape)


@dataclass(eq=False)
class AttrPattern(Refinement):
    """The attributes are those of a call, an operator or a function."""

    attrs: Mapping[str, Any]


class DFConstraint:
    """A condition on several patterns of the `PatternContext` that is open."""


class SameShapeConstraint(DFConstraint):
    def __init__(self, *args: DFPattern) -> None:
        self.args = tuple(map(require_pattern, args))
        if context := PatternContext.current():
            context.same_shapes.append(self.args)


@internal("joined")
class PatternSeq(_Linkable):
    """A chain of patterns, each used by the next."""

    def __init__(self, patterns: Sequence[DFPattern], only_use: bool = False) -> None:
        self.patterns = tuple(map(require_pattern, patterns))
        if not self.patterns:
            raise InvalidTypeError("a chain needs at least one pattern")
        self._links: list[Link] = []
        for producer, consumer in pairwise(self.patterns):
            self._add(Link(producer, consumer, is_only_use=only_use))

    def _add(self, link: Link) -> None:
        self._links.append(link)
        add_link(link)

    def joined(self, other: PatternSeq, index: int, is_only_use: bool) -> PatternSeq:
        chain = copy.copy(self)
        chain.patterns, chain._links = self.patterns + other.patterns, self._links + other._links
        chain._add(Link(self[-1], other[0], index, is_only_use))
        return chain

    def dup(self) -> PatternSeq:
        twins = {pattern: pattern.dup() for pattern in self.patterns}
        chain = copy.copy(self)
        chain.patterns, chain._links = tuple(twins[each] for each in self.patterns), []
        for link in self._links:
            chain._add(link._replace(producer=twins[link.producer], consumer=twins[link.consumer]))
        return chain

    def __getitem__(self, index: int) -> DFPattern:
        return self.patterns[index]

    def __iter__(self) -> Iterator[DFPattern]:
        return iter(self.patterns)

    def __len__(self) -> int:
        return len(self.patterns)


def _as_chain(value: object) -> PatternSeq:
    return value if isinstance(value, PatternSeq) else PatternSeq([require_pattern(value)])

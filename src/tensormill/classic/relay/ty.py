"""Relay's types. `==` compares their structure."""

from __future__ import annotations

import typing
from collections.abc import Iterable

from tensormill import tir
from tensormill.base.dtype import INT64, DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.classic.absent import absent
from tensormill.ir import Hint, Node, node, structural_equal
from tensormill.ir.nodes import AnyNode, set_slot
from tensormill.ir.printer import Printer, expression
from tensormill.tir import PrimExpr

__all__ = [
    "Any", "FuncType", "IncompleteType", "TensorType", "TupleType", "Type", "is_dynamic",
    "scalar_type",
]  # fmt: skip


@node
class Any(PrimExpr):
    """An extent that is known only when the program runs. No two are taken to be equal.

    But in the signature of an imported model, each remembers what it `stands_for`.
    """

    stands_for: Hint[AnyNode | None] = None

    def result_type(self) -> DataType:
        return INT64


@expression.register
def _(extent: Any, printer: Printer) -> str:
    return "?"


class Type(Node):
    __slots__ = ()

    @staticmethod
    def coerce(value: typing.Any) -> Type:
        raise InvalidTypeError(f"expected a type, such as relay.TensorType(shape), not {value!r}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Type) and structural_equal(self, other)

    def __hash__(self) -> int:
        return hash(type(self))


@node
class TensorType(Type):
    shape: tuple[PrimExpr, ...]
    dtype: typing.Any = "float32"

    def __post_init__(self) -> None:
        set_slot(self, "shape", tuple(map(_extent, self.shape)))
        set_slot(self, "dtype", DataType(self.dtype))

    @property
    def concrete_shape(self) -> tuple[int, ...]:
        if is_dynamic(self):
            raise InvalidTypeError(f"{self} has no concrete shape, since an extent is open")
        return tuple(extent.value for extent in self.shape if isinstance(extent, tir.IntImm))

    def __repr__(self) -> str:
        return f"Tensor[({', '.join(map(str, self.shape))}), {self.dtype}]"


def _extent(extent: PrimExpr) -> PrimExpr:
    size = tir.op.const_int(extent)
    if not extent.dtype.is_integer or (size or 0) < 0:
        raise InvalidValueError(
            f"a tensor cannot have the extent {extent}",
            hint="relay.Any() stands for one that is known only when the program runs",
        )
    return extent if size is None else tir.const(size, "int32" if size < 2**31 else "int64")


@node
class TupleType(Type):
    fields: tuple[Type, ...]

    def __repr__(self) -> str:
        return f"({', '.join(map(str, self.fields))}{',' * (len(self.fields) == 1)})"


@node
class FuncType(Type):
    arg_types: tuple[Type, ...]
    ret_type: Type
    type_params: tuple[Type, ...] = ()
    type_constraints: tuple[Type, ...] = ()

    def __repr__(self) -> str:
        return f"fn ({', '.join(map(str, self.arg_types))}) -> {self.ret_type}"


@node
class IncompleteType(Type):
    """As an annotation, the same as none: inference is to find the type."""

    def __repr__(self) -> str:
        return "?"


@node
class OpaqueType(Type):
    """In an imported model, a value that Relay has no type for, such as a shape."""

    struct_info: AnyNode

    def __repr__(self) -> str:
        return str(self.struct_info)


def scalar_type(dtype: str) -> TensorType:
    return TensorType((), dtype)


def is_dynamic(tensor_type: Type) -> bool:
    parts: Iterable[typing.Any] = tensor_type.children()
    return any(is_dynamic(x) if isinstance(x, Type) else type(x) is not tir.IntImm for x in parts)


def fits(wanted: typing.Any, given: typing.Any) -> bool:
    """Whether a value may have both types, for some values of their open extents."""
    if isinstance(wanted, OpaqueType) or isinstance(given, OpaqueType):
        return True
    if isinstance(wanted, PrimExpr):
        sizes = {tir.op.const_int(wanted), tir.op.const_int(given)}
        return None in sizes or len(sizes) == 1
    kinds = {(type(x), getattr(x, "dtype", None), len(x.children())) for x in (wanted, given)}
    return len(kinds) == 1 and all(map(fits, wanted.children(), given.children()))


def joined(a: typing.Any, b: typing.Any) -> typing.Any:
    """The type of a value that has one of two types which fit."""
    if structural_equal(a, b) or isinstance(a, OpaqueType | FuncType) or type(b) is OpaqueType:
        return a
    if isinstance(a, TupleType):
        return TupleType(tuple(map(joined, a.fields, b.fields)))
    extents = (x if structural_equal(x, y) else Any() for x, y in zip(a.shape, b.shape))
    return TensorType(tuple(extents), a.dtype)


def anonymous(given: typing.Any) -> typing.Any:
    """With `Any` in place of each extent that is not a number."""
    if isinstance(given, PrimExpr):
        return given if isinstance(given, tir.IntImm) else Any()
    return given if isinstance(given, OpaqueType) else given.map_children(anonymous)


def is_data(given: Type) -> bool:
    """Whether it is of a tensor, or of a tuple of such."""
    if isinstance(given, TupleType):
        return all(map(is_data, given.fields))
    return isinstance(given, TensorType)


_ONE_TYPE = "annotate the function with tensor types; relay.Any() leaves an extent open"
TypeVar, ShapeVar = absent("relay.TypeVar", _ONE_TYPE), absent("relay.ShapeVar", _ONE_TYPE)

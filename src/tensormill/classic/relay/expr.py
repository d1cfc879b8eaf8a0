"""Relay's expressions.

A program is a graph: an expression that is used twice is computed once. Expressions hash and
compare by identity, and each call remembers the line of the user's program that made it.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tensormill import relax, tir
from tensormill.base.errors import InvalidTypeError, InvalidValueError, UnsupportedError, located
from tensormill.base.surface import internal
from tensormill.classic.relay.attrs import Attrs
from tensormill.classic.relay.ty import IncompleteType, TensorType, Type
from tensormill.ir import (
    EMPTY_MAP,
    BaseFunc,
    Binds,
    GlobalVar,
    Hint,
    Node,
    Op,
    Span,
    Variable,
    node,
)
from tensormill.ir.nodes import AnyNode, set_slot
from tensormill.relax.expr import NoSuchField
from tensormill.runtime.ndarray import Tensor

__all__ = [
    "Call", "CallWithFields", "Constant", "Expr", "ExprWithOp", "Function", "FunctionWithFields",
    "If", "IfWithFields", "Let", "LetWithFields", "RelayExpr", "Tuple", "TupleGetItem",
    "TupleGetItemWithFields", "TupleWithFields", "TupleWrapper", "Var", "const", "var",
]  # fmt: skip


def later_module(name: str) -> Any:
    """A module of this package that stands on the nodes, for their methods to call."""
    return importlib.import_module(f"{__package__}.{name}")


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        return getattr(later_module("op"), name)(*(operands[::-1] if reflected else operands))

    return method


@internal("as_function call_class")
class Expr(Node):
    __slots__ = ("_checked_type",)
    __array_ufunc__ = None  # a NumPy array on the left defers to us
    call_class: ClassVar[type]  # of what a GlobalVar gives when it is called with one of these

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__ = _operator("negative")
    astype = _operator("cast")

    @staticmethod
    def coerce(value: Any) -> Any:
        match value:
            case Expr() | GlobalVar():
                return value
            case TupleWrapper():
                return value.astuple()
            case tir.Call(op=GlobalVar() as callee, args=()):  # it could not tell the dialect
                return Call(callee, ())
        is_data = isinstance(value, int | float | np.generic | np.ndarray | Tensor)
        raise InvalidTypeError(
            f"expected a Relay expression, not a {type(value).__name__}",
            at=Span.of_caller(),
            hint="convert it with relay.const first" if is_data else None,
        )

    @property
    def checked_type(self) -> Any:
        """What `InferType` found. If that has not run, the type is worked out now."""
        return self._checked_type_ or later_module("converter").local_type(self)

    @property
    def _checked_type_(self) -> Type | None:
        return getattr(self, "_checked_type", None)

    def __call__(self, *args: Any) -> Call:
        return Call(self, args)

    def as_function(self) -> Function:
        """What `IRModule.from_expr` holds: a function of the free variables."""
        if isinstance(self, Function):
            return self
        return Function(later_module("analysis").free_vars(self), self)

    def astext(self, show_meta_data: bool = True, annotate: Any = None) -> str:
        """Relay's text. `annotate(expr)` gives a comment for each expression."""
        return later_module("printer").astext(self, show_meta_data, annotate)

    def script(self, **options: Any) -> str:
        return later_module("printer").pretty_print(self)


RelayExpr = ExprWithOp = Expr


@node
class Var(Expr, Variable):
    name_hint: Hint[str]
    type_annotation: Type | None = None

    def __post_init__(self) -> None:
        if isinstance(self.type_annotation, IncompleteType):
            set_slot(self, "type_annotation", None)
        set_slot(self, "_checked_type", self.type_annotation)

    @property
    def vid(self) -> Var:
        return self


def var(
    name_hint: str,
    type_annotation: Type | str | None = None,
    shape: Sequence[Any] | None = None,
    dtype: str = "float32",
    span: Span | None = None,
) -> Var:
    """With neither a type nor a shape, inference finds the type from how the variable is used."""
    with located(span := span or Span.of_caller()):
        if type_annotation is not None and shape is not None:
            raise InvalidValueError(f"give {name_hint!r} a type_annotation or a shape, not both")
        if shape is not None and not hasattr(shape, "__iter__"):
            raise InvalidTypeError(f"the shape of {name_hint!r} must be a tuple, not {shape!r}")
        if shape is not None or isinstance(type_annotation, str):
            extents = () if shape is None else tuple(shape)
            type_annotation = TensorType(extents, type_annotation or dtype)
        return Var(name_hint, type_annotation, span=span)


@node
class Constant(Expr):
    array: np.ndarray

    def __post_init__(self) -> None:
        if not isinstance(self.array, np.ndarray):
            set_slot(self, "array", relax.const(self.array).array)
        set_slot(self, "_checked_type", TensorType(self.array.shape, self.array.dtype))

    @property
    def data(self) -> Tensor:
        return relax.Constant(self.array).data


def const(value: Any, dtype: str | None = None, span: Span | None = None) -> Constant:
    """Without `dtype`, 64-bit numbers and NumPy arrays become float32 and int32."""
    if dtype is None and not isinstance(value, Tensor):
        array = relax.Constant(value).array
        dtype = {"float64": "float32", "int64": "int32"}.get(array.dtype.name)
        if dtype == "int32" and (array != array.astype(dtype)).any():
            hint = 'give dtype="int64"'
            raise InvalidValueError(
                "the constant is too large for int32", at=Span.of_caller(), hint=hint
            )
    return Constant(relax.const(value, dtype).array, span=span)


def _note_line(expr: Expr) -> None:
    if expr.span is None:
        set_slot(expr, "span", Span.of_caller())


@node
class Call(Expr):
    op: AnyNode | Any  # an Op, or else what gives a function
    args: tuple[Expr, ...]
    attrs: Attrs | None = None
    type_args: Hint[tuple[Type, ...]] = ()

    def __post_init__(self) -> None:
        _note_line(self)
        if not isinstance(self.op, Op):
            set_slot(self, "op", Expr.coerce(self.op))


Expr.call_class = Call


@node
class Tuple(Expr):
    fields: tuple[Expr, ...]

    def __getitem__(self, index: int) -> Expr:
        return self.fields[index]

    def __len__(self) -> int:
        return len(self.fields)


@node
class TupleGetItem(Expr):
    tuple_value: Expr
    index: int

    def __post_init__(self) -> None:
        _note_line(self)


@node
class Let(Expr):
    """If `value` is a function, it may call itself through `var`."""

    var: Binds[Var]
    value: Expr
    body: Expr

    def __post_init__(self) -> None:
        _note_line(self)


@node
class If(Expr):
    cond: Expr
    true_branch: Expr
    false_branch: Expr

    def __post_init__(self) -> None:
        _note_line(self)


@internal("module_text")
@node
class Function(BaseFunc, Expr):
    params: Binds[tuple[Var, ...]]
    body: Expr
    ret_type: Type | None = None
    type_params: tuple[Type, ...] = ()
    attrs: Mapping[str, Any] = EMPTY_MAP

    def __post_init__(self) -> None:
        _note_line(self)
        if not all(isinstance(param, Var) for param in self.params):
            raise InvalidTypeError("each parameter must be a relay.Var", at=self.span)
        if self.type_params:
            raise UnsupportedError("a function cannot have type parameters", at=self.span)
        if isinstance(self.ret_type, IncompleteType):
            set_slot(self, "ret_type", None)

    @staticmethod
    def module_text(mod: Any, show_meta_data: bool | None = None, annotate: Any = None) -> str:
        """How a module that holds one of these prints."""
        printer = later_module("printer")
        if show_meta_data is None:
            return printer.pretty_print(mod)
        return printer.astext(mod, show_meta_data, annotate)


def _with_fields(expr: Expr, *in_order: Any, virtual_device: Any = None, **named: Any) -> Any:
    """`expr` with other values for some fields. None keeps a field as it is."""
    given = dict(zip(type(expr).__match_args__, in_order)) | named
    return expr.replace(**{key: value for key, value in given.items() if value is not None})


CallWithFields = FunctionWithFields = IfWithFields = LetWithFields = _with_fields
TupleWithFields = TupleGetItemWithFields = _with_fields


@internal("as_function")
class TupleWrapper:
    """A call that gives `size` tensors, which Python can index and unpack."""

    def __init__(self, tuple_value: Expr, size: int) -> None:
        self.tuple_value, self.size = tuple_value, size

    def astuple(self) -> Expr:
        return self.tuple_value

    def astext(self) -> str:
        return self.tuple_value.astext()

    def as_function(self) -> Function:
        return self.tuple_value.as_function()

    def __getitem__(self, index: int) -> TupleGetItem:
        if not -self.size <= index < self.size:
            raise NoSuchField(f"a tuple of {self.size} has no field {index}", at=Span.of_caller())
        return TupleGetItem(self.tuple_value, index % self.size)

    def __iter__(self) -> Iterator[TupleGetItem]:
        return (self[index] for index in range(self.size))

    def __len__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        return f"TupleWrapper({self.tuple_value}, {self.size})"


def bind(expr: Expr, binds: Mapping[Var, Expr]) -> Any:
    """`expr` with values for some variables. A function loses the parameters that get one."""
    return later_module("rewriting").bind(expr, binds)

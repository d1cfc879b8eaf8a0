"""The expressions and bindings of Relax.

In normal form, which `BlockBuilder` gives, the operands of every expression are leaves: variables,
constants, shapes, scalars, strings, names of functions, and tuples of leaves.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tensormill import tir
from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError, located
from tensormill.base.surface import internal
from tensormill.ir import (
    EMPTY_MAP,
    BaseFunc,
    Binds,
    GlobalVar,
    Hint,
    Node,
    Op,
    Variable,
    node,
)
from tensormill.ir.nodes import AnyNode, set_slot
from tensormill.relax.base import Expr, StructInfo, later_module
from tensormill.relax.matching import dimensions_defined_by, forget, merge, result_of_call
from tensormill.relax.struct_info import (
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    TensorStructInfo,
    TupleStructInfo,
    as_scalar,
)
from tensormill.runtime.ndarray import Tensor
from tensormill.tir import PrimExpr

# The attributes of an `Op` that say what its calls mean, under TVM's names.
INFER_STRUCT_INFO = "FInferStructInfo"  # (call, builder or None) -> StructInfo
LEGALIZE = "FLegalize"  # (builder, call) -> Expr
PURITY = "FPurity"
DEFINITION = "definition"  # the class that `define_op` made it from


@node
class Var(Expr, Variable):
    name_hint: Hint[str]
    struct_info: AnyNode = None

    def __post_init__(self) -> None:
        if not isinstance(given := self.struct_info, StructInfo):
            info = ObjectStructInfo() if given is None else StructInfo.coerce(given)
            set_slot(self, "struct_info", info)

    @property
    def vid(self) -> Var:
        """What TVM tells variables apart by."""
        return self


@node
class DataflowVar(Var):
    """A variable that is visible only inside its dataflow block."""


@node
class Constant(Expr):
    array: np.ndarray

    def __post_init__(self) -> None:
        if not isinstance(self.array, np.ndarray):
            set_slot(self, "array", _as_array(self.array))
        if not self.array.dtype.isnative:
            set_slot(self, "array", self.array.astype(self.array.dtype.newbyteorder("=")))
        DataType(self.array.dtype)  # refuses one that is not supported

    @property
    def data(self) -> Tensor:
        view = np.asarray(self.array, order="C").view()
        view.flags.writeable = False
        return Tensor(view)

    def infer_struct_info(self) -> StructInfo:
        return TensorStructInfo(self.array.shape, DataType(self.array.dtype))


def _as_array(value: Any, dtype: str | None = None) -> np.ndarray:
    """A copy, since the IR must not change when the caller's array does."""
    if isinstance(value, Tensor):
        value = value.numpy()
    elif hasattr(value, "detach"):
        value = np.from_dlpack(value.detach())
    try:
        return np.array(value, dtype and DataType(dtype).numpy, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidValueError(f"cannot make a constant of {value!r}: {error}") from None


def const(value: Any, dtype: str | None = None) -> Constant:
    """A constant tensor. Without `dtype`, Python's floats are float32 and its integers int32."""
    if dtype is None and isinstance(value, int | float | list | tuple):
        dtype = {"f": "float32", "i": "int32"}.get(_as_array(value).dtype.kind)
    return Constant(_as_array(value, dtype))


@node
class PrimValue(Expr):
    """A scalar, which may be an expression in the open dimensions."""

    value: AnyNode

    def __post_init__(self) -> None:
        is_float = type(self.value) is float  # float32 in TVM, though a bare operand is float64
        set_slot(self, "value", tir.const(self.value) if is_float else as_scalar(self.value))

    def infer_struct_info(self) -> StructInfo:
        return PrimStructInfo(value=self.value)


@node
class StringImm(Expr):
    value: str

    def infer_struct_info(self) -> StructInfo:
        return ObjectStructInfo()


@node
class DataTypeImm(Expr):
    value: str

    def __post_init__(self) -> None:
        set_slot(self, "value", DataType(self.value))

    def infer_struct_info(self) -> StructInfo:
        return ObjectStructInfo()


@node
class ExternFunc(BaseFunc, Expr):
    """A function of the global registry, by name."""

    global_symbol: str
    attrs: Mapping[str, Any] = EMPTY_MAP

    def infer_struct_info(self) -> StructInfo:
        return FuncStructInfo.opaque_func()


def extern(name: str) -> ExternFunc:
    return ExternFunc(name)


@node
class Tuple(Expr):
    fields: tuple[Expr, ...]

    def infer_struct_info(self) -> StructInfo:
        return TupleStructInfo(tuple(map(struct_info_of, self.fields)))

    def __getitem__(self, index: Any) -> Any:
        return self.fields[index]

    def __len__(self) -> int:
        return len(self.fields)


@node
class TupleGetItem(Expr):
    tuple_value: Expr
    index: int

    def infer_struct_info(self) -> StructInfo:
        info = self.tuple_value.struct_info
        if not isinstance(info, TupleStructInfo):
            raise InvalidTypeError(f"only a tuple has fields, and this is {info}", at=self.span)
        if not 0 <= self.index < len(info.fields):
            raise NoSuchField(f"{info} has no field {self.index}", at=self.span)
        return info.fields[self.index]


class NoSuchField(InvalidValueError, IndexError):
    """Python stops unpacking a tuple when it meets an IndexError."""


def field_of(value: Expr, index: int) -> TupleGetItem:
    if not hasattr(index, "__index__") or isinstance(index, slice):
        raise InvalidTypeError(
            f"a tuple is indexed by a constant, not by {index!r}",
            hint="index a tensor with take or strided_slice",
        )
    count = len(getattr(value.struct_info, "fields", ()))
    field = TupleGetItem(value, int(index) + count if -count <= int(index) < 0 else int(index))
    field.struct_info  # noqa: B018, refuses a field that is not there
    return field


@node
class Call(Expr):
    """A call of an operator, whose attributes are `attrs`, or of a function."""

    __slots__ = ("_instance",)
    op: AnyNode | Any  # an Op, or else what gives a function
    args: tuple[Expr, ...]
    attrs: Node | None = None
    sinfo_args: tuple[StructInfo, ...] = ()

    def __post_init__(self) -> None:
        if self.attrs is None and isinstance(self.op, Op) and self.op.has_attr(DEFINITION):
            set_slot(self, "attrs", self.op.get_attr(DEFINITION).with_defaults())

    def infer_struct_info(self, builder: object = None) -> StructInfo:
        with located(self.span):
            if not isinstance(self.op, Op):
                return self._result_of_function()
            if not self.op.has_attr(INFER_STRUCT_INFO):
                raise InvalidValueError(f"the operator {self.op.name} has no {INFER_STRUCT_INFO}")
            return StructInfo.coerce(self.op.get_attr(INFER_STRUCT_INFO)(self, builder))

    def _result_of_function(self) -> StructInfo:
        callee = struct_info_of(self.op)
        if not isinstance(callee, FuncStructInfo | ObjectStructInfo):
            raise InvalidTypeError(f"only a function can be called, and this is {callee}")
        if isinstance(callee, FuncStructInfo) and (
            callee.params is not None or not self.sinfo_args
        ):
            name = repr(getattr(self.op, "name_hint", "the function"))
            return result_of_call(callee, list(map(struct_info_of, self.args)), name)
        return declared_result(self)


def declared_result(call: Call, builder: object = None) -> StructInfo:
    """What the `sinfo_args` of a call say that it gives."""
    if len(call.sinfo_args) > 1:
        return TupleStructInfo(call.sinfo_args)
    return call.sinfo_args[0] if call.sinfo_args else ObjectStructInfo()


def struct_info_of(value: Expr | GlobalVar) -> Any:
    """A global name that does not know its function stands for any."""
    return value.struct_info or FuncStructInfo.opaque_func()


class Binding(Node):
    __slots__ = ()
    var: Var
    value: Expr


@node
class VarBinding(Binding):
    var: Binds[Var]
    value: Expr


@node
class MatchCast(Binding):
    """Check at run time that `value` fits `struct_info`, whose new variables get their values."""

    var: Binds[Var]
    value: Expr
    struct_info: StructInfo


@node
class BindingBlock(Node):
    bindings: tuple[Binding, ...]


@node
class DataflowBlock(BindingBlock):
    """Bindings with no side effect but to fail, which passes may reorder, merge and drop."""


@internal("bindings matched_dimensions")
@node
class SeqExpr(Expr):
    blocks: tuple[BindingBlock, ...]
    body: Expr

    def bindings(self) -> Iterator[Binding]:
        return (binding for block in self.blocks for binding in block.bindings)

    def matched_dimensions(self) -> list[tir.Var]:
        casts = (b.struct_info for b in self.bindings() if isinstance(b, MatchCast))
        return dimensions_defined_by(*casts)

    def infer_struct_info(self) -> StructInfo:
        """A builder does better, since it knows which dimensions are defined outside."""
        return forget(struct_info_of(self.body), set(self.matched_dimensions()).__contains__)


def _require_sequences(owner: Node, *names: str) -> None:
    for name in names:
        if not isinstance(part := getattr(owner, name), SeqExpr):
            set_slot(owner, name, SeqExpr((), part))


@node
class If(Expr):
    """`cond` is a scalar, or a tensor of one element."""

    cond: Expr
    true_branch: SeqExpr
    false_branch: SeqExpr

    def __post_init__(self) -> None:
        _require_sequences(self, "true_branch", "false_branch")

    def infer_struct_info(self) -> StructInfo:
        return merge(self.true_branch.struct_info, self.false_branch.struct_info)


@node
class While(Expr):
    """`carried` start as `initial`. As long as `cond` holds, `body` gives a Tuple of their next
    values. The result is the tuple of their last ones.

    Each initial and each next value fits the StructInfo of its variable, which defines no new
    dimension: a tensor whose size changes is carried with its rank alone.
    """

    carried: Binds[tuple[Var, ...]]
    initial: tuple[Expr, ...]
    cond: SeqExpr
    body: SeqExpr

    def __post_init__(self) -> None:
        _require_sequences(self, "cond", "body")

    def infer_struct_info(self) -> StructInfo:
        return TupleStructInfo(tuple(var.struct_info for var in self.carried))


@internal("bindings dimensions")
@node
class Function(BaseFunc, Expr):
    """In a module it is public if it has a `global_symbol`. In a binding it is a closure."""

    params: Binds[tuple[Var, ...]]
    body: SeqExpr
    ret_struct_info: AnyNode = None
    is_pure: bool = True
    attrs: Mapping[str, Any] = EMPTY_MAP

    def __post_init__(self) -> None:
        _require_sequences(self, "body")
        if self.ret_struct_info is None:
            inner = set(self.body.matched_dimensions()).difference(self.dimensions())
            result = forget(struct_info_of(self.body.body), inner.__contains__)
            set_slot(self, "ret_struct_info", result)
        elif not isinstance(self.ret_struct_info, StructInfo):
            set_slot(self, "ret_struct_info", StructInfo.coerce(self.ret_struct_info))

    @staticmethod
    def create_empty(
        params: tuple[Var, ...],
        ret_struct_info: StructInfo,
        is_pure: bool = True,
        attrs: Any = None,
    ) -> Function:
        """A declaration, which can be called before the function is defined."""
        body = Call(ExternFunc("relax.undefined"), (), None, (ret_struct_info,))
        return Function(params, SeqExpr((), body), ret_struct_info, is_pure, attrs)

    def dimensions(self) -> list[tir.Var]:
        """The variables that get their values from the arguments."""
        return dimensions_defined_by(*(param.struct_info for param in self.params))

    def definitions(self) -> list[Any]:
        return [*self.params, *self.dimensions(), *self.body.matched_dimensions()]

    def bindings(self) -> Iterator[Binding]:
        """Those of the body itself, and not of its branches, loops and closures."""
        return self.body.bindings()

    def infer_struct_info(self) -> StructInfo:
        params = tuple(param.struct_info for param in self.params)
        return FuncStructInfo(params, self.ret_struct_info, self.is_pure)

    def bind_params(self, binding_map: Mapping[Any, Any]) -> Function:
        return later_module("transform.bind").bind_params(self, binding_map)

    def bind_symbolic_vars(self, binding_map: Mapping[Any, Any]) -> Function:
        return later_module("transform.bind").bind_symbolic_vars(self, binding_map)

    def inline_functions(self, function_map: Mapping[Any, Function]) -> Function:
        return later_module("transform.inline").inline_functions(self, function_map)


def as_expr(value: Any) -> Any:
    """The expression that a Python value stands for. A list of integers is a tuple, not a shape."""
    match value:
        case Expr() | GlobalVar():
            return value
        case list() | tuple():
            return Tuple(tuple(value))
        case tir.StringImm():
            return StringImm(value.value)
        case DataType():
            return DataTypeImm(value)
        case str():
            return StringImm(value)
        case int() | float() | np.number() | PrimExpr():
            return PrimValue(as_scalar(value))
        case np.ndarray() | Tensor():
            return const(value)
    raise InvalidTypeError(f"a {type(value).__name__} is not a value of a graph")


def is_leaf(value: Node) -> bool:
    if isinstance(value, Tuple):
        return all(map(is_leaf, value.fields))
    return not isinstance(value, (Call, TupleGetItem, If, While, SeqExpr, Function))


def operands(value: Node) -> list[Expr]:
    """The variables and constants that a bound value uses, in order."""
    if isinstance(value, (Var, Constant)):
        return [value]
    if (known := getattr(value, "_operands", None)) is None:  # every pass asks
        parts = (x for x in value.children() if isinstance(x, (Expr, BindingBlock, Binding)))
        known = [leaf for part in parts for leaf in operands(part)]
        if isinstance(value, (Call, If, While)):
            set_slot(value, "_operands", known)
    return list(known)


def is_pure(value: Node) -> bool:
    """Whether computing `value` has no effect but its result, or a failure."""
    match value:
        case Call(op=Op() as callee):
            return bool(callee.get_attr(PURITY))
        case Call():
            return getattr(value.op.struct_info, "purity", False)
        case If() | While():
            return all(map(is_pure, value.children()))
        case SeqExpr():
            return all(is_pure(binding.value) for binding in value.bindings()) and is_pure(
                value.body
            )
    return True

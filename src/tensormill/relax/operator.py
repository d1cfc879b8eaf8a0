"""How an operator is defined: one class, whose fields are its attributes.

Its `compute` is the only statement of what it means. The function in `relax.op`, the script form,
the shape and dtype of the result, the checks on its operands, its kernel, its fusion pattern and
constant folding all follow from that.

The annotations of `compute` say what each operand is in the graph:

    te.Tensor (or none)    a tensor          Tensors    a tuple of tensors
    PrimExpr               a scalar          Scalars    a tuple of scalars
    Shape                  a shape

Operands at the end may be optional. `compute` returns a tensor, or a sequence of them for a tuple.
An operator with no `compute` names its operands in `struct_info`, each by the class of its own.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast, dataclass_transform

import numpy as np

from tensormill import te
from tensormill.base.aliases import MissingName
from tensormill.base.errors import InvalidTypeError, did_you_mean
from tensormill.base.surface import internal
from tensormill.ir import Node, Op, node
from tensormill.ir.nodes import Holds
from tensormill.relax.base import StructInfo, later_module
from tensormill.relax.expr import (
    DEFINITION,
    INFER_STRUCT_INFO,
    LEGALIZE,
    PURITY,
    Call,
    Constant,
    DataTypeImm,
    Expr,
    PrimValue,
    Tuple,
    as_expr,
)
from tensormill.relax.struct_info import (
    PrimStructInfo,
    ShapeExpr,
    ShapeStructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from tensormill.tir import FloatImm, IntImm, PrimExpr, op

if TYPE_CHECKING:
    from tensormill.relax.block_builder import BlockBuilder

O = TypeVar("O", bound="Operator")  # noqa: E741
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

Shape = tuple[PrimExpr, ...]
Tensors = Sequence[te.Tensor]
Scalars = Sequence[PrimExpr]
# A tensor in another layout: its axis `i` is axis `order[i]` of the tensor that holds the data.
Order = tuple[int, ...]


def moved(items: Sequence[T], order: Order) -> list[T]:
    """`items`, which are for the axes of a tensor, for those that hold it in layout `order`."""
    return [items[order.index(axis)] for axis in range(len(order))]


@internal("is_foldable operands_in_layout vague_struct_info with_defaults")
class Operator(Node):
    """`Softmax(axis=1)(x)` is a call, and so is `relax.op.nn.softmax(x, axis=1)`."""

    __slots__ = ()
    op: ClassVar[Op]
    _has_loose_data: ClassVar[bool] = True  # an attribute is whatever `compute` can work with
    is_foldable: ClassVar[bool] = True
    operands_in_layout: ClassVar[int | None] = None  # `permuted` is about the first few, or all

    if TYPE_CHECKING:
        compute: Any

    def __call__(self, *operands: Any) -> Call:
        kinds = operand_kinds(type(self), len(operands))
        return Call(self.op, tuple(map(self._operand, operands, kinds)), self)

    def _operand(self, value: Any, kind: object) -> Expr:
        if kind is PrimExpr and isinstance(value, Constant) and value.array.ndim == 0:
            return PrimValue(op.const(value.array.item(), value.struct_info.dtype))
        if isinstance(value, Expr) and not (kind == Shape and isinstance(value, Tuple)):
            return value
        if kind == Shape:
            return ShapeExpr(tuple(map(_scalar, _listed(value))))
        if kind == Scalars:
            return Tuple(tuple(map(_whole_number, _listed(value))))
        if kind is te.Tensor and (value is None or op.is_operand(value)):
            raise InvalidTypeError(
                f"{self.name} takes tensors, not {value!r}",
                hint="relax.const makes one of a number",
            )
        return _whole_number(value) if kind is PrimExpr else as_expr(value)

    @classmethod
    def function(cls, *args: Any, **options: Any) -> Expr:
        """What `relax.op` offers: the operands, and then the attributes."""
        try:
            given = dict(signature(cls).bind(*args, **options).arguments)
        except TypeError as error:
            raise InvalidTypeError(f"{cls.op.name}{signature(cls)}: {error}") from None
        operands = [
            given.pop(each.name, each.default) for each in _operand_parameters(cls).values()
        ]
        while operands and operands[-1] is None:
            operands.pop()
        for field in cls.node_fields:
            if field.holds is Holds.NODES and field.name in given:
                given[field.name] = _listed(given[field.name])
            elif field.holds is Holds.DATA and field.name in given:
                given[field.name] = _plain(given[field.name])
        return cls(**given)(*operands)

    @classmethod
    def with_defaults(cls) -> Self:
        try:
            return cls()
        except TypeError:
            raise InvalidTypeError(f"a call of {cls.op.name} needs its attributes") from None

    def struct_info(self, *operands: Any) -> StructInfo | None:
        """The result, from the StructInfo of the operands; None leaves that to `compute`."""
        return None

    def vague_struct_info(self, *operands: Any) -> StructInfo:
        """The result, when the rank or the dtype of some operand is not known."""
        return TensorStructInfo(dtype=None)

    def expand(self, builder: BlockBuilder, *operands: Expr) -> Expr | None:
        """The same in terms of other operators, for one whose shape depends on the data."""
        return None

    def permuted(self, order: Order) -> tuple[Operator, Order] | None:
        """The operator to use when the operands come in layout `order`, and its result's layout.

        None if the operands must be transposed back first.
        """
        return None

    def keys(self) -> list[str]:
        """With `__getitem__` this allows `**call.attrs`, as TVM's attributes do."""
        return [field.name for field in self.node_fields]

    def __getitem__(self, key: str) -> Any:
        if key not in self.keys():
            hint = did_you_mean(str(key), self.keys())
            raise MissingName(f"{self.op.name} has no attribute {key!r}", hint=hint)
        return getattr(self, key)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    @property
    def name(self) -> str:
        return self.op.name.rpartition(".")[2]


def _for_each_class(function: F) -> F:
    return cast(F, functools.cache(function))


def _listed(value: Any) -> Sequence[Any]:
    if isinstance(value, Tuple):
        return value.fields
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return value.tolist()
    return value if isinstance(value, list | tuple | range) else [value]


def _plain(value: Any) -> Any:
    """An attribute in Python's own types, whether it came from NumPy or from the IR."""
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    if isinstance(value, np.generic | np.ndarray):
        return _plain(value.tolist())
    return value.value if isinstance(value, IntImm | FloatImm | DataTypeImm) else value


def _scalar(value: Any) -> Any:
    return value.value if isinstance(value, PrimValue) else value


def _whole_number(value: Any) -> Expr:
    """As `as_expr`, but an integer constant of any width is an int64."""
    is_integer = hasattr(value, "__index__") and not isinstance(value, PrimExpr | bool)
    return as_expr(int(value) if is_integer else value)


@_for_each_class
def _operand_parameters(cls: type[Operator]) -> dict[str, inspect.Parameter]:
    method = cls.compute if hasattr(cls, "compute") else cls.struct_info
    _, *parameters = inspect.signature(method, eval_str=True).parameters.items()
    return dict(parameters)


@_for_each_class
def signature(cls: type[Operator]) -> inspect.Signature:
    _, *fields, _ = inspect.signature(cls.__init__).parameters.values()
    given = (*_operand_parameters(cls).values(), *fields)
    plain = [each.replace(annotation=each.empty) for each in given]
    return inspect.Signature(plain, __validate_parameters__=False)


@_for_each_class
def operand_kinds(cls: type[Operator], count: int) -> list[object]:
    """For each of `count` operands, which of the five annotations it has."""
    parameters = list(_operand_parameters(cls).values())
    least = sum(each.default is each.empty for each in parameters)
    if not least <= count <= len(parameters):
        names = ", ".join(each.name for each in parameters)
        raise InvalidTypeError(f"{cls.op.name} takes the operands ({names}), but got {count}")
    kinds: dict[Any, object] = {kind: kind for kind in (Shape, Tensors, Scalars, PrimExpr)}
    kinds |= {ShapeStructInfo: Shape, TupleStructInfo: Tensors, PrimStructInfo: PrimExpr}
    return [
        next((kinds[name] for name in kinds if each.annotation in (name, name | None)), te.Tensor)
        for each in parameters[:count]
    ]


@dataclass_transform(frozen_default=True, eq_default=False)
def define_op(name: str) -> Callable[[type[O]], type[O]]:
    """Register a class as the operator `name`. "relax.nn.f" is `relax.op.nn.f` and `R.nn.f`."""

    def define(cls: type[O]) -> type[O]:
        made = node(cls)
        rules = {INFER_STRUCT_INFO: _infer, LEGALIZE: legalize_by_definition}
        made.op = Op(name, **rules, **{DEFINITION: made, PURITY: True})
        return made

    return define


def _infer(call: Call, builder: object) -> StructInfo:
    return later_module("instance").infer_struct_info(call)


def legalize_by_definition(builder: BlockBuilder, call: Call) -> Expr:
    return later_module("instance").legalize(builder, call)


def operator_of(value: object) -> Operator | None:
    return value.attrs if isinstance(value, Call) and isinstance(value.attrs, Operator) else None


def operator_functions(prefix: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """For a module that offers the operators named `prefix...`: a getter, and a list of names."""

    def names() -> list[str]:
        ours = (name for name in Op.list_op_names() if Op.get(name).has_attr(DEFINITION))
        return [
            name.removeprefix(prefix) for name in ours if f"{name.rpartition('.')[0]}." == prefix
        ]

    @functools.cache
    def function(name: str) -> Any:
        if name not in names():
            hint = did_you_mean(name, names())
            raise MissingName(f"there is no operator {prefix + name!r}", hint=hint)
        return _named_function(Op.get(prefix + name).get_attr(DEFINITION), name)

    return function, names


def _named_function(cls: type[Operator], name: str) -> Callable[..., Expr]:
    """`cls.function`, with the name, the signature and the text that `help` should show."""

    def function(*args: Any, **options: Any) -> Expr:
        return cls.function(*args, **options)

    own = inspect.signature(cls.function)
    function.__name__ = function.__qualname__ = name
    function.__doc__ = cls.__doc__
    vars(function)["__signature__"] = signature(cls) if "args" in own.parameters else own
    return function

"""The two-way table between Relay's operators and Relax's.

An entry is one function. Its signature is Relay's: the operands are the parameters annotated
`Tensor` or `Tensors`, and the rest are the attributes. The decorator says what its body is:

    @translates    it gets Relax values, and gives the same computation in Relax
    @computes      it gets TE tensors, and gives the result; for what only TOPI has
    @mirrors       it is empty: Relax has this operator, and the entry serves both directions

An attribute annotated `Sizes` may also be computed: the call is then one of `dyn.NAME`, whose
operand it is. The decorator returns the function that users call. `@reads` gives any other way
back from Relax.
"""

from __future__ import annotations

import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any, TypeAlias

from tensormill import relax, te, tir
from tensormill.base.errors import InvalidTypeError, located
from tensormill.classic.relay.attrs import Attrs, plain
from tensormill.classic.relay.expr import Call, Constant, Expr, Tuple, TupleWrapper
from tensormill.ir import EMPTY_MAP, Op, Span
from tensormill.relax.expr import DEFINITION
from tensormill.relax.operator import Operator, define_op
from tensormill.relax.operator import Tensors as TensorList

Tensor: TypeAlias = Any
Tensors: TypeAlias = Any
Sizes: TypeAlias = Any
Entry = Callable[..., Any]
Decorator = Callable[[Entry], Entry]

# The attributes of an `Op`.
PATTERN = "TOpPattern"
TO_RELAX = "to_relax"  # (*operands, **attributes) -> a Relax expression
# (attrs, *the shapes of the operands, None if unknown) -> what those after the first must have.
WEIGHTS = "weights"
STATIC = "static"  # of `dyn.NAME`: (*operands, **attributes) -> a call, of NAME if it can be

# For a Relax operator: (its attributes, *its operands) -> a Relay expression, or else None.
READERS: dict[str, list[Entry]] = defaultdict(list)


class OpPattern(IntEnum):
    """How an operator fuses with its neighbours in `FuseOps`."""

    ELEMWISE = 0
    BROADCAST = 1
    INJECTIVE = 2
    COMM_REDUCE = 3
    OUT_ELEMWISE_FUSABLE = 4
    TUPLE = 7
    OPAQUE = 8


class RelayOp(Op):
    """An operator with the methods by which a script describes a new one."""

    description = ""
    num_inputs = -1
    support_level = 10
    attrs_type_key = ""
    takes_tuple = False
    defaults: Mapping[str, Any] = EMPTY_MAP

    def __call__(self, *args: Any) -> Call:
        return Call(self, args)

    def set_num_inputs(self, n: int) -> None:
        self.num_inputs = n

    def set_support_level(self, level: int) -> None:
        self.support_level = level

    def set_attrs_type_key(self, key: str) -> None:
        self.attrs_type_key = key

    def add_argument(self, name: str, type: str, description: str) -> None:
        self.description += f"\n{name} ({type}): {description}"

    def add_type_rel(self, rel_name: str, type_rel_func: Entry | None = None) -> None:
        """`type_rel_func(arg_types, attrs)` gives the result's type. Without it, `compute` does."""
        self.set_attr("type_relation", type_rel_func or rel_name)


def translates(
    name: str,
    pattern: OpPattern = OpPattern.INJECTIVE,
    *,
    weights: Entry | None = None,
    tidy: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
    results: Callable[[Any], int] | None = None,
) -> Decorator:
    """`tidy` spells attributes as Relay stores them; `results(attrs)` is the length of a tuple."""

    def define(entry: Entry) -> Entry:
        signature = inspect.signature(entry)
        kinds = {key: each.annotation for key, each in signature.parameters.items()}
        operands = [key for key in kinds if kinds[key] in ("Tensor", "Tensors")]

        def to_relax(*values: Any, **attributes: Any) -> Any:
            return entry(**dict(zip(operands, values)), **attributes)

        op = RelayOp(name, **{PATTERN: pattern, TO_RELAX: to_relax, WEIGHTS: weights})
        op.description, op.num_inputs = entry.__doc__ or "", len(operands)
        op.takes_tuple = "Tensors" in kinds.values()
        defaults = {key: each.default for key, each in signature.parameters.items()}
        op.defaults = {key: value for key, value in defaults.items() if key not in operands}

        @functools.wraps(entry)
        def call(*args: Any, **options: Any) -> Any:
            with located(span := Span.of_caller()):
                try:
                    given = defaults | signature.bind(*args, **options).arguments
                except TypeError as error:
                    raise InvalidTypeError(f"{name}({', '.join(kinds)}): {error}") from None
                if dynamic and any(is_computed(given[x]) for x in kinds if kinds[x] == "Sizes"):
                    return dynamic(**given)
                values = [_operand(given.pop(key), kinds[key]) for key in operands]
                entries = {key: plain(value) for key, value in given.items()}
                attrs = Attrs(entries | tidy(entries) if tidy else entries) if entries else None
                made = Call(op, tuple(values), attrs, span=span)
            count = results(attrs) if results else 0
            return TupleWrapper(made, count) if count else made

        dynamic = _dynamic(name, pattern, entry, call) if "Sizes" in kinds.values() else None
        call.__name__ = call.__qualname__ = name.rpartition(".")[2]
        return call

    return define


def _dynamic(name: str, pattern: OpPattern, entry: Entry, static: Entry) -> Entry:
    signature = inspect.signature(entry)
    (key,) = (x.name for x in signature.parameters.values() if x.annotation == "Sizes")

    def twin(**given: Any) -> Any:
        return entry(**given | {key: sizes_in(given[key])})

    params = signature.parameters.values()
    as_operand = [x.replace(annotation="Tensor") if x.name == key else x for x in params]
    vars(twin)["__signature__"] = signature.replace(parameters=as_operand)
    call = translates(f"dyn.{name}", pattern)(twin)
    Op.get(f"dyn.{name}").set_attr(STATIC, static)
    return call


def is_computed(value: Any) -> bool:
    return isinstance(value, Expr) and not isinstance(value, Constant)


def sizes_in(vector: relax.Expr) -> Any:
    if isinstance(vector, relax.Constant):
        return vector.array.tolist()
    return relax.op.tensor_to_shape(vector)


def _operand(value: Any, kind: str) -> Expr:
    is_listed = kind == "Tensors" and isinstance(value, list | tuple | TupleWrapper)
    return Tuple(tuple(value)) if is_listed else Expr.coerce(value)


@define_op("relay.by_compute")
class ByCompute(Operator):
    """A Relay operator that is given by a tensor expression."""

    relay_name: str
    function: Any
    attributes: tuple[tuple[str, Any], ...]

    @property
    def name(self) -> str:
        return self.relay_name.rpartition(".")[2]

    def compute(self, operands: TensorList) -> te.Tensor:
        return self.function(*operands, **dict(self.attributes))


def computes(name: str, pattern: OpPattern = OpPattern.INJECTIVE, **options: Any) -> Decorator:
    def define(entry: Entry) -> Entry:
        call = translates(name, pattern, **options)(entry)
        op = Op.get(name)
        op.set_attr(TO_RELAX, by_compute(name, op.get_attr(TO_RELAX)), 11)
        return call

    return define


def by_compute(name: str, function: Entry) -> Entry:
    return lambda *operands, **given: ByCompute(name, function, tuple(given.items()))(operands)


def mirrors(
    name: str,
    pattern: OpPattern = OpPattern.INJECTIVE,
    *,
    of: str | None = None,
    renamed: Mapping[str, str] | None = None,
    fixed: Mapping[str, Any] | None = None,
    describe: Entry | None = None,
    **options: Any,
) -> Decorator:
    """`of` and `renamed` give Relax's names where they differ, and `fixed` its other attributes.

    Relay's other attributes only describe the operands: `describe(operator, *operands)` gives them.
    """
    relax_name = f"relax.{of or name}"
    kind = Op.get(relax_name).get_attr(DEFINITION)

    def define(entry: Entry) -> Entry:
        call = translates(name, pattern, **options)(entry)
        op: Any = Op.get(name)
        fields = {key: (renamed or {}).get(key, key) for key in op.defaults}
        fields = {key: field for key, field in fields.items() if field in kind.__match_args__}
        assert {*fields.values(), *(fixed or ())} == set(kind.__match_args__), name

        def settings(given: Mapping[str, Any]) -> Operator:
            return kind(**{field: given[key] for key, field in fields.items()}, **(fixed or {}))

        op.set_attr(TO_RELAX, lambda *operands, **given: settings(given)(*operands), 11)

        @reads(relax_name)
        def read(operator: Operator, *operands: Any) -> Any:
            given = {key: operator[field] for key, field in fields.items()}
            if not is_plain(list(given.values())) or len(operands) != op.num_inputs:
                return None
            if any(operator[field] != value for field, value in (fixed or {}).items()):
                return None
            described = describe(operator, *operands) if describe else {}
            return call(*operands, **given | described)

        return call

    return define


def reads(*relax_names: str, is_special: bool = False) -> Decorator:
    """The operands that the function gets are Relay's; a shape or a scalar comes as numbers.

    A special case is asked before the usual way.
    """

    def register(reader: Entry) -> Entry:
        for name in relax_names:
            READERS[name].insert(0 if is_special else len(READERS[name]), reader)
        return reader

    return register


def is_plain(value: Any) -> bool:
    """Whether an attribute of a Relax operator has no open dimension in it."""
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return isinstance(value, tir.IntImm | tir.FloatImm | int | float | str | None)


def extents_of(value: relax.Expr) -> list[Any]:
    return list(value.struct_info.shape)


def dtype_of(value: relax.Expr) -> Any:
    return value.struct_info.dtype


def scalar_like(value: relax.Expr, number: float) -> relax.Expr:
    return relax.const(number, dtype_of(value))


def sizes_of(expr: Expr) -> list[int | None]:
    """For a reader: the extents of an operand, with None for each that is open."""
    return [tir.op.const_int(extent) for extent in expr.checked_type.shape]


def is_call_of(expr: Any, *names: str) -> bool:
    return isinstance(expr, Call) and isinstance(expr.op, Op) and expr.op.name in names


def number_in(value: relax.Expr, what: str) -> Any:
    if not isinstance(value, relax.Constant) or value.array.size != 1:
        raise InvalidTypeError(f"{what} must be a relay.const of one number")
    return value.array.item()


def listed(*names: str) -> Any:
    """A `tidy` for attributes that are lists, and may be given as one integer."""
    return lambda given: {key: (given[key],) for key in names if isinstance(given[key], int)}

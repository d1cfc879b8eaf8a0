"""Tensors, and the operations that define them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn

from tensormill.base import limits
from tensormill.base.aliases import lazy_names
from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.base.memo import cached_property
from tensormill.base.surface import internal
from tensormill.ir import structural_equal, walk
from tensormill.te.reduction import Reduce
from tensormill.tir import AssertStmt, IterVar, PrimExpr, ProducerLoad, Range, SizeVar, Var, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.expr import Arithmetic

Shape = tuple[PrimExpr, ...]

_scope_tag: ContextVar[str] = ContextVar("tag", default="")


@internal("output_types")
@dataclass(frozen=True, eq=False)
class Operation:
    """What defines one or more tensors. `requirements` must hold of the open dimensions."""

    name: str
    tag: str = field(default="", kw_only=True)
    attrs: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    requirements: list[AssertStmt] = field(default_factory=list, kw_only=True)

    def output_types(self) -> list[tuple[Shape, DataType]]:
        raise NotImplementedError

    @property
    def input_tensors(self) -> Sequence[Tensor]:
        return []

    @cached_property
    def outputs(self) -> list[Tensor]:
        return [Tensor(*kind, self, at) for at, kind in enumerate(self.output_types())]

    @property
    def num_outputs(self) -> int:
        return len(self.outputs)

    def output(self, index: int) -> Tensor:
        if not 0 <= index < self.num_outputs:
            raise InvalidValueError(
                f"{self.name!r} has no output {index}: it has {self.num_outputs}"
            )
        return self.outputs[index]

    def same_as(self, other: object) -> bool:
        return self is other


@dataclass(frozen=True, eq=False)
class PlaceholderOp(Operation):
    """The tensor is an input."""

    shape: Shape
    dtype: DataType

    def output_types(self) -> list[tuple[Shape, DataType]]:
        return [(self.shape, self.dtype)]


@internal("is_ragged reduction")
@dataclass(frozen=True, eq=False)
class ComputeOp(Operation):
    """`body` has one formula for each output. If one is a reduction, all are parts of it."""

    axis: tuple[IterVar, ...]
    body: tuple[PrimExpr, ...]

    def output_types(self) -> list[tuple[Shape, DataType]]:
        shape = tuple(axis.dom.extent for axis in self.axis)
        return [(shape, formula.dtype) for formula in self.body]

    @property
    def reduction(self) -> Reduce | None:
        return self.body[0] if isinstance(self.body[0], Reduce) else None

    @property
    def reduce_axis(self) -> tuple[IterVar, ...]:
        return self.body[0].axis if isinstance(self.body[0], Reduce) else ()

    @property
    def is_ragged(self) -> bool:
        """Whether the range of the reduction depends on another axis, or on a tensor."""
        own = {axis.var for axis in (*self.axis, *self.reduce_axis)}
        parts = (part for axis in self.reduce_axis for part in walk(axis.dom, PrimExpr))
        return any(isinstance(part, ProducerLoad) or part in own for part in parts)

    @cached_property
    def input_tensors(self) -> Sequence[Tensor]:
        loads = (load for formula in self.body for load in walk(formula, ProducerLoad))
        return list(dict.fromkeys(load.producer for load in loads))


class _ScalarOp(ComputeOp):
    """Every element is the same value."""


def _whole_tensor(name: str, reflected: bool = False) -> Callable[..., Tensor]:
    """A method that is TOPI's function `name`. TOPI stands on this package, so it is found late."""

    def method(*operands: Any) -> Tensor:
        function = getattr(lazy_names("tensormill")("topi"), name)
        return function(*(operands[::-1] if reflected else operands))

    return method


@internal("is_whole_tensor")
@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """Indexing gives an element. Arithmetic on whole tensors broadcasts; `==` is identity."""

    shape: Shape
    dtype: DataType
    op: Operation
    value_index: int = 0

    __array_ufunc__ = None  # a NumPy scalar on the left defers to us
    is_whole_tensor = property(lambda self: self.ndim > 0)  # and so does an expression
    __add__, __radd__ = _whole_tensor("add"), _whole_tensor("add", True)
    __sub__, __rsub__ = _whole_tensor("subtract"), _whole_tensor("subtract", True)
    __mul__, __rmul__ = _whole_tensor("multiply"), _whole_tensor("multiply", True)
    __truediv__, __rtruediv__ = _whole_tensor("divide"), _whole_tensor("divide", True)
    __floordiv__, __rfloordiv__ = _whole_tensor("floor_divide"), _whole_tensor("floor_divide", True)
    __mod__, __rmod__ = _whole_tensor("floor_mod"), _whole_tensor("floor_mod", True)
    __lt__, __le__ = _whole_tensor("less"), _whole_tensor("less_equal")
    __gt__, __ge__ = _whole_tensor("greater"), _whole_tensor("greater_equal")
    __neg__ = _whole_tensor("negative")

    def astype(self, dtype: str) -> Tensor:
        return _whole_tensor("cast")(self, dtype)

    @property
    def name(self) -> str:
        is_alone = self.op.num_outputs == 1
        return self.op.name if is_alone else f"{self.op.name}.v{self.value_index}"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __call__(self, *indices: Any) -> PrimExpr:
        if len(indices) != self.ndim:
            raise InvalidValueError(
                f"{self.name!r} has {self.ndim} dimensions, but {len(indices)} indices were given"
            )
        if isinstance(self.op, _ScalarOp):
            return self.op.body[0]
        position = tuple(map(op.convert, indices))
        if not all(index.dtype.is_integer for index in position):
            raise InvalidTypeError(f"the indices of {self.name!r} must be integers")
        return ProducerLoad(self, position)

    def __getitem__(self, indices: Any) -> Any:
        return TensorSlice(self, ())[indices]

    def asobject(self) -> PrimExpr:
        """The one element of a tensor with no dimensions, where an expression is wanted."""
        return self()

    def same_as(self, other: object) -> bool:
        return self is other

    def __iter__(self) -> NoReturn:
        # Python would otherwise index the tensor with 0, 1, 2... for ever.
        raise InvalidTypeError(f"{self.name!r} is one tensor, and not a list")

    def __repr__(self) -> str:
        extents = (n if op.const_int(n) is None else op.const_int(n) for n in self.shape)
        return f"Tensor(shape=[{', '.join(map(str, extents))}], op.name={self.op.name})"


class TensorSlice(Arithmetic):
    """A tensor with its first indices given: the `A[i]` of `A[i][j]`."""

    def __init__(self, tensor: Tensor, indices: tuple[Any, ...]) -> None:
        self.tensor, self.indices = tensor, indices

    def __getitem__(self, indices: Any) -> Any:
        given = (*self.indices, *(indices if isinstance(indices, tuple | list) else [indices]))
        if len(given) < self.tensor.ndim:
            return TensorSlice(self.tensor, given)
        return self.tensor(*given)

    def asobject(self) -> PrimExpr:
        return self.tensor(*self.indices)


def var(name: str = "tindex", dtype: str = "int32") -> Var:
    return Var(name, DataType(dtype))


def size_var(name: str = "size", dtype: str = "int32") -> Var:
    return SizeVar(name, DataType(dtype))


@contextmanager
def tag_scope(tag: str) -> Iterator[None]:
    """Give `tag` to each operation made in a `with` block, or in a decorated function."""
    token = _scope_tag.set(tag)
    try:
        yield
    finally:
        _scope_tag.reset(token)


def current_tag(tag: str) -> str:
    return _scope_tag.get() or tag


def as_shape(shape: Any, name: str) -> Shape:
    analyzer = Analyzer()
    given = [shape] if op.is_operand(shape) else shape
    if not isinstance(given, Iterable):
        raise InvalidTypeError(f"the shape of {name!r} must be a list, not {shape!r}")
    given = [int(n) if type(n) is float and n.is_integer() else n for n in given]  # from `N / 32`
    limits.RANK.require(len(given))
    extents = tuple(analyzer.simplify(op.convert(extent)) for extent in given)
    for extent in extents:
        if not extent.dtype.is_integer or (op.const_int(extent) or 0) < 0:
            raise InvalidValueError(f"{name!r} cannot have a dimension of size {extent}")
    return extents


def placeholder(shape: Any, dtype: str | None = None, name: str = "placeholder") -> Tensor:
    """An input of a computation; float32 unless `dtype` says otherwise."""
    return PlaceholderOp(name, as_shape(shape, name), DataType(dtype or "float32")).output(0)


def scalar(value: PrimExpr, shape: Sequence[Any] = ()) -> Tensor:
    """A tensor that is `value` everywhere. Indexing it gives that value, and not a load."""
    extents = as_shape(shape, "scalar")
    axes = _axes(extents, [f"i{at}" for at in range(len(extents))])
    return _ScalarOp("scalar", axes, (op.convert(value),)).output(0)


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """The tensor whose element at each index is `fcompute(*index)`; several, if that is a tuple."""
    extents = as_shape(shape, name)
    axes = _axes(extents, _index_names(fcompute, len(extents), name, varargs_names))
    result = fcompute(*(axis.var for axis in axes))
    body = tuple(map(op.convert, result if isinstance(result, list | tuple) else [result]))
    _require_whole_reduction(body, name)
    outputs = ComputeOp(name, axes, body, tag=current_tag(tag), attrs=dict(attrs or {})).outputs
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _axes(extents: Shape, names: Sequence[str]) -> tuple[IterVar, ...]:
    return tuple(
        IterVar(Range.of(extent), Var(name, extent.dtype), IterVar.DataPar)
        for name, extent in zip(names, extents)
    )


def _index_names(
    fcompute: Callable[..., Any], rank: int, name: str, varargs_names: Sequence[str] | None
) -> list[str]:
    try:
        signature = inspect.signature(fcompute)
        signature.bind(*range(rank))
    except TypeError:
        raise InvalidTypeError(f"{name!r} needs a function of {rank} indices") from None
    parameters = signature.parameters.values()
    names = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL][:rank]
    if varargs_names is None:
        return names + [f"i{at}" for at in range(len(names), rank)]
    if len(names) + len(varargs_names) != rank:
        raise InvalidValueError(f"{name!r} needs {rank - len(names)} names in varargs_names")
    return [*names, *varargs_names]


def _require_whole_reduction(body: Sequence[PrimExpr], name: str) -> None:
    if not body:
        raise InvalidValueError(f"the function of {name!r} returns no value")
    if any(inner is not formula for formula in body for inner in walk(formula, Reduce)):
        raise InvalidValueError(
            f"the reduction in {name!r} must be its whole body",
            hint="give the reduction a compute of its own",
        )
    parts = [formula for formula in body if isinstance(formula, Reduce)]
    if not parts or (len(body) == 1 == len(parts[0].source)):
        return
    whole = parts[0].replace(value_index=0)
    has_each = sorted(part.value_index for part in parts) == list(range(len(whole.source)))
    is_one = all(structural_equal(part.replace(value_index=0), whole) for part in parts)
    if not (has_each and is_one and len(parts) == len(body)):
        raise InvalidValueError(
            f"the results of {name!r} must be all the results of one reduction",
            hint="reduce a tuple with a comm_reducer, or give each result a compute of its own",
        )


def producers_first(outputs: Iterable[Tensor]) -> list[Operation]:
    """The operations of `outputs` and of all that they are computed from, each after its inputs."""
    order: dict[Operation, None] = {}
    stack = [tensor.op for tensor in outputs][::-1]
    while stack:
        waiting = [tensor.op for tensor in stack[-1].input_tensors if tensor.op not in order]
        if waiting:
            stack += reversed(waiting)
        else:
            order[stack.pop()] = None
    return list(order)

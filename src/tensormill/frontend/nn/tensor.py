"""The values that a `forward` method works on. They stand for values of the graph being built."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np

from tensormill import relax, runtime, te, tir
from tensormill.base.dtype import INT64, DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError, located
from tensormill.base.surface import internal
from tensormill.ir import Span
from tensormill.relax import BlockBuilder, Expr, TensorStructInfo, TupleStructInfo

Extent = int | tir.PrimExpr

_default_dtype = "float32"


def get_default_dtype() -> str:
    return _default_dtype


def set_default_dtype(dtype: str) -> None:
    """The dtype of the parameters and caches that are made from now on without one."""
    global _default_dtype
    _default_dtype = DataType(dtype)


def current_builder() -> BlockBuilder:
    if (builder := BlockBuilder.current()) is None:
        raise InvalidValueError(
            "an nn.Tensor has no values, and operators apply to it only while a module is exported",
            at=Span.of_caller(),
            hint="run the module through jit, or build what export_tvm gives",
        )
    return builder


def binary(operator: str, usual_name: str | None = None) -> Callable[..., Tensor]:
    """A Relax operator of two tensors. A number takes the dtype of the other operand."""

    def function(a: Any, b: Any, name: str = usual_name or operator) -> Tensor:
        return apply(getattr(relax.op, operator), name, like(b, a), like(a, b))

    function.__name__ = function.__qualname__ = operator
    return function


def _reflected(operator: str) -> Callable[..., Tensor]:
    function = binary(operator)
    return lambda self, other: function(other, self)


class Tensor:
    """A tensor of the graph, whose shape and dtype are known as soon as it is made."""

    __array_ufunc__ = None  # a NumPy number on the left defers to us

    __add__, __radd__ = binary("add"), _reflected("add")
    __sub__, __rsub__ = binary("subtract"), _reflected("subtract")
    __mul__, __rmul__ = binary("multiply", "mul"), _reflected("multiply")
    __truediv__, __rtruediv__ = binary("divide"), _reflected("divide")
    __pow__, __rpow__ = binary("power"), _reflected("power")
    __lt__, __le__ = binary("less"), binary("less_equal")
    __gt__, __ge__ = binary("greater"), binary("greater_equal")
    __matmul__ = binary("matmul")
    maximum, minimum = binary("maximum"), binary("minimum")

    def __init__(self, *, _expr: Expr) -> None:
        info = getattr(_expr, "struct_info", _expr)
        if not (isinstance(info, TensorStructInfo) and info.is_known):
            raise InvalidTypeError(f"an nn.Tensor has a known shape and dtype, unlike {info}")
        self._expr = _expr

    @staticmethod
    def from_const(data: Any) -> Tensor:
        return Tensor(_expr=relax.const(data))

    @staticmethod
    def from_scalar(data: Any, dtype: str) -> Tensor:
        """`data` is a number, or an expression in the open dimensions."""
        if isinstance(data, tir.IntImm | tir.FloatImm):
            data = data.value
        if not isinstance(data, tir.PrimExpr):
            return Tensor(_expr=relax.const(data, dtype))

        def scalar() -> te.Tensor:
            return te.compute((), lambda: tir.op.cast(data, dtype), name="scalar")

        return wrap_nested(current_builder().call_te(scalar), "scalar")

    @staticmethod
    def from_struct_info(struct_info: TensorStructInfo, name: str = "tensor") -> Tensor:
        return Tensor(_expr=relax.Var(name, struct_info))

    @staticmethod
    def placeholder(shape: Iterable[Extent | str], dtype: str, name: str = "tensor") -> Tensor:
        """A string in `shape` is a new open dimension."""
        return Tensor.from_struct_info(TensorStructInfo(extents(shape, {}), dtype), name)

    @property
    def shape(self) -> list[Any]:
        """Python's integers, and expressions for the open dimensions."""
        return [n.value if isinstance(n, tir.IntImm) else n for n in self._expr.struct_info.shape]

    @property
    def ndim(self) -> int:
        return self._expr.struct_info.ndim

    @property
    def dtype(self) -> str:
        return self._expr.struct_info.dtype

    def astype(self, dtype: str, name: str = "astype") -> Tensor:
        return self if self.dtype == dtype else apply(relax.op.astype, name, self, dtype)

    def reshape(self, *shape: Any) -> Tensor:
        return apply(relax.op.reshape, "reshape", self, _spread(shape))

    def permute_dims(self, *axes: Any) -> Tensor:
        return apply(relax.op.permute_dims, "permute_dims", self, _spread(axes) or None)

    def repeat(self, repeats: int, axis: int | None = None) -> Tensor:
        return apply(relax.op.repeat, "repeat", self, repeats, axis)

    def __neg__(self) -> Tensor:
        return apply(relax.op.negative, "neg", self)

    def __bool__(self) -> bool:
        """True, so that `if self.bias:` asks whether there is one. A condition has no value yet."""
        if self.dtype == "bool":
            raise InvalidTypeError(
                "Python cannot branch on an nn.Tensor, which has no value until the graph runs",
                at=Span.of_caller(),
                hint="choose between tensors with nn.where",
            )
        return True

    def __repr__(self) -> str:
        return f'Tensor({self.shape}, "{self.dtype}")'


@internal("changes declared_shape fitted")
class Parameter(Tensor):
    """A weight. `attrs` is for the user's own notes about it."""

    changes: ClassVar[int] = 0  # how often any has been given data: a quick test for "none has"

    def __init__(self, shape: Iterable[Extent | str], dtype: str | None = None) -> None:
        self.declared_shape = _listed_shape(shape)
        self.attrs: dict[str, Any] = {}
        self._data: runtime.Tensor | None = None
        self._declare(dtype or get_default_dtype())

    def _declare(self, dtype: str) -> None:
        self._expr = Tensor.placeholder(self.declared_shape, dtype, "param")._expr

    @property
    def data(self) -> runtime.Tensor | None:
        """A read-only copy of the array that was assigned: `jit` can trust it not to change."""
        return self._data

    @data.setter
    def data(self, data: Any) -> None:
        self.bind(None if data is None else self.fitted(data))

    def bind(self, fitted: runtime.Tensor | None) -> None:
        self._data = fitted
        Parameter.changes += 1

    def fitted(self, data: Any) -> runtime.Tensor:
        """The copy of `data` that this parameter would hold."""
        if not hasattr(data, "__dlpack__"):
            raise InvalidTypeError(f"a parameter holds an array, not a {type(data).__name__}")
        copy = runtime.tensor(data.detach() if hasattr(data, "detach") else data)
        sizes = zip(self.shape, copy.shape)
        if copy.ndim != self.ndim or any(isinstance(n, int) and n != size for n, size in sizes):
            raise InvalidValueError(f"the shape must be {tuple(self.shape)}, not {copy.shape}")
        if copy.dtype != self.dtype:
            raise InvalidValueError(f"the dtype must be {self.dtype}, not {copy.dtype}")
        memory = np.asarray(copy)
        memory.flags.writeable = False
        return runtime.Tensor(memory)

    def to(self, dtype: str | None = None) -> None:
        if dtype is None or dtype == self.dtype:
            return
        if self._data is not None:
            raise InvalidValueError(
                f"a parameter that holds data of {self.dtype} cannot become {dtype}",
                hint="call `to` before the weights are loaded",
            )
        self._declare(dtype)


class Object:
    """A value that only packed functions understand. Subclasses give it methods."""

    def __init__(self, *, _expr: Expr, _name: str) -> None:
        if not isinstance(_expr, relax.Var):
            _expr = current_builder().emit(_expr, _name)
        if not isinstance(_expr.struct_info, relax.ObjectStructInfo):
            raise InvalidTypeError(f"an nn.Object cannot stand for {_expr.struct_info}")
        self._expr = _expr


def _listed_shape(shape: Any) -> list[Any]:
    if isinstance(shape, str) or not isinstance(shape, Iterable):
        raise InvalidTypeError(f"a shape is a list of dimensions, not {shape!r}")
    return list(shape)


def extents(shape: Iterable[Any], named: dict[str, Any]) -> list[Any]:
    """`shape` with each string replaced by the dimension of that name, which is added if new."""
    listed = _listed_shape(shape)
    if any(isinstance(size, numbers.Integral) and size < 0 for size in listed):
        hint = "give an open dimension a name, as in ['batch', 8]"
        raise InvalidValueError(f"the shape {listed} has a negative size", hint=hint)
    return [named.setdefault(n, tir.Var(n, INT64)) if isinstance(n, str) else n for n in listed]


def _spread(values: tuple[Any, ...]) -> list[Any]:
    """`f(1, 2)` and `f([1, 2])` mean the same."""
    is_listed = len(values) == 1 and isinstance(values[0], list | tuple)
    return list(values[0] if is_listed else values)


def like(model: Any, value: Any) -> Any:
    """`value`, as a tensor with the dtype of `model` if it is a number."""
    if not (isinstance(model, Tensor) and isinstance(value, numbers.Real | tir.PrimExpr)):
        return value
    number: Any = value.value if isinstance(value, tir.FloatImm) else value
    if DataType(model.dtype).is_integer and isinstance(number, numbers.Real) and number % 1:
        raise InvalidTypeError(
            f"{number} cannot be combined with a tensor of {model.dtype}",
            at=Span.of_caller(),
            hint="convert the tensor with astype",
        )
    return Tensor.from_scalar(number, model.dtype)


def unwrapped(value: Any) -> Any:
    """`value` with each tensor and object, in lists and tuples too, replaced by its expression."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(unwrapped, value))
    return value._expr if isinstance(value, Tensor | Object) else value


def wrap_nested(expr: Expr, name: str) -> Any:
    """Bind `expr` in the function being built, and give it as a `Tensor` or a tuple of them."""
    builder = current_builder()
    var = expr if isinstance(expr, relax.Var) else builder.emit(expr, name)
    if isinstance(var.struct_info, TupleStructInfo):
        fields = range(len(var.struct_info.fields))
        return tuple(wrap_nested(var[at], f"{name}.{at}") for at in fields)
    return Tensor(_expr=builder.with_named_dimensions(var))


def apply(operator: Callable[..., Expr], name: str, /, *args: Any, **options: Any) -> Any:
    """Call a function of `relax.op` on tensors. An error points at the line of the model."""
    with located(Span.of_caller()):
        given = {key: unwrapped(value) for key, value in options.items()}
        return wrap_nested(operator(*unwrapped(args), **given), name)

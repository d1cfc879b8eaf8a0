"""Operators that make a tensor from numbers and shapes, and the triangles of a matrix."""

from __future__ import annotations

from typing import Any, ClassVar

from tensormill import te, topi
from tensormill.base.errors import InvalidTypeError
from tensormill.ir.nodes import set_slot
from tensormill.relax.base import StructInfo
from tensormill.relax.expr import Call, Expr, as_expr, const
from tensormill.relax.op.linear_algebra import stated_dtype
from tensormill.relax.op.manipulate import KeepingShape
from tensormill.relax.operator import Operator, Order, Shape, define_op
from tensormill.relax.struct_info import PrimStructInfo, TensorStructInfo
from tensormill.tir import FloatImm, IntImm, PrimExpr, op
from tensormill.topi.checks import require_rank
from tensormill.topi.transform import element_of, vector_of

_ZERO, _ONE = op.int64(0), op.int64(1)


@define_op("relax.tensor_of")
class TensorOf(Operator):
    """A small tensor whose elements, in row-major order, are expressions in the open dimensions."""

    values: tuple[PrimExpr, ...]
    shape: tuple[int, ...]

    def compute(self) -> te.Tensor:
        shape = [op.int64(size) for size in self.shape]
        return te.compute(
            shape, lambda *at: element_of(self.values, op.flat_index(at, shape)), self.name
        )


@define_op("relax.scalar_to_tensor")
class ScalarToTensor(Operator):
    def compute(self, value: PrimExpr) -> te.Tensor:
        return topi.full((), value.dtype, value)


def as_tensor(value: Any, dtype: str | None = None) -> Expr:
    """`value`, or else the tensor of rank 0 that holds this number or scalar."""
    if isinstance(value, int | float):
        return const(value, dtype)
    expr = as_expr(value)
    if not isinstance(expr.struct_info, PrimStructInfo):
        return expr
    scalar = expr.struct_info.value
    is_number = isinstance(scalar, IntImm | FloatImm)
    return const(scalar.value, scalar.dtype) if is_number else ScalarToTensor()(expr)


def require_integers(**scalars: PrimExpr) -> None:
    for name, value in scalars.items():
        if not value.dtype.is_integer:
            raise InvalidTypeError(f"{name} must be an integer, not {value}")


def _only_element(fill_value: te.Tensor) -> PrimExpr:
    require_rank(fill_value, 0, 0, "the value to fill with")
    return fill_value()


class _OfOptionalDtype(Operator):
    __slots__ = ()
    dtype: Any

    def __post_init__(self) -> None:
        set_slot(self, "dtype", stated_dtype(self.dtype))


@define_op("relax.full")
class Full(_OfOptionalDtype):
    dtype: str | None = None

    def __call__(self, shape: Any, fill_value: Any) -> Call:
        return Operator.__call__(self, shape, as_tensor(fill_value, self.dtype))

    def compute(self, shape: Shape, fill_value: te.Tensor) -> te.Tensor:
        return topi.full(shape, self.dtype or fill_value.dtype, _only_element(fill_value))

    def vague_struct_info(self, *operands: Any) -> StructInfo:
        shape, fill_value = operands
        return TensorStructInfo(shape.values, self.dtype or fill_value.dtype, ndim=shape.ndim)


class _Filled(Operator):
    __slots__ = ()
    filler: ClassVar[int]
    dtype: Any

    def compute(self, shape: Shape) -> te.Tensor:
        return topi.full(shape, self.dtype, self.filler)

    def vague_struct_info(self, *operands: Any) -> StructInfo:
        return TensorStructInfo(None, self.dtype)


@define_op("relax.zeros")
class Zeros(_Filled):
    filler: ClassVar[int] = 0
    dtype: str


@define_op("relax.ones")
class Ones(_Filled):
    filler: ClassVar[int] = 1
    dtype: str


class _Like(_OfOptionalDtype):
    """The result has the shape of the first operand and, unless one is given, its dtype."""

    __slots__ = ()

    def vague_struct_info(self, *operands: Any) -> StructInfo:
        return operands[0].replace(dtype=self.dtype or operands[0].dtype)


@define_op("relax.full_like")
class FullLike(_Like):
    dtype: str | None = None

    def __call__(self, x: Any, fill_value: Any) -> Call:
        dtype = self.dtype or getattr(as_expr(x).struct_info, "dtype", None) or None
        return Operator.__call__(self, x, as_tensor(fill_value, dtype))

    def compute(self, x: te.Tensor, fill_value: te.Tensor) -> te.Tensor:
        return topi.full(x.shape, self.dtype or x.dtype, _only_element(fill_value))


class _FilledLike(_Like):
    __slots__ = ()
    filler: ClassVar[int]
    dtype: Any

    def compute(self, x: te.Tensor) -> te.Tensor:
        return topi.full(x.shape, self.dtype or x.dtype, self.filler)

    def permuted(self, order: Order) -> tuple[Operator, Order]:
        return self, order


@define_op("relax.zeros_like")
class ZerosLike(_FilledLike):
    filler: ClassVar[int] = 0
    dtype: str | None = None


@define_op("relax.ones_like")
class OnesLike(_FilledLike):
    filler: ClassVar[int] = 1
    dtype: str | None = None


@define_op("relax.eye")
class Eye(Operator):
    """Ones on diagonal `k`, which is above the main one if it is positive."""

    dtype: str = "float32"

    def __call__(self, n: Any, m: Any = None, k: Any = 0) -> Call:
        return Operator.__call__(self, n, n if m is None else m, k)

    def compute(self, n: PrimExpr, m: PrimExpr | None = None, k: PrimExpr = _ZERO) -> te.Tensor:
        require_integers(n=n, m=n if m is None else m, k=k)
        return topi.eye(n, m, k, self.dtype)


@define_op("relax.eye_like")
class EyeLike(_Like):
    dtype: str | None = None

    def compute(self, x: te.Tensor, k: PrimExpr = _ZERO) -> te.Tensor:
        require_rank(x, 2, 2, "the tensor")
        return Eye(self.dtype or x.dtype).compute(x.shape[0], x.shape[1], k)


@define_op("relax.arange")
class Arange(Operator):
    """By default the result is int64 if all three bounds are integers, and otherwise float32."""

    dtype: str | None = None

    def __call__(self, start: Any, end: Any = None, step: Any = 1) -> Call:
        call = Operator.__call__(self, *((0, start) if end is None else (start, end)), step)
        return call if self.dtype else call.replace(attrs=Arange(call.struct_info.dtype))

    def compute(
        self, start: PrimExpr, end: PrimExpr | None = None, step: PrimExpr = _ONE
    ) -> te.Tensor:
        has_floats = any(x is not None and x.dtype.is_float for x in (start, end, step))
        return topi.arange(start, end, step, self.dtype or ("float32" if has_floats else "int64"))


@define_op("relax.hamming_window")
class HammingWindow(Operator):
    dtype: str

    def compute(
        self, window_size: PrimExpr, periodic: PrimExpr, alpha: PrimExpr, beta: PrimExpr
    ) -> te.Tensor:
        require_integers(window_size=window_size)
        return topi.hamming_window(window_size, periodic, alpha, beta, self.dtype)


class _Triangle(KeepingShape):
    __slots__ = ()

    def compute(self, x: te.Tensor, k: PrimExpr = _ZERO) -> te.Tensor:
        require_integers(k=k)
        return topi.trilu(x, k, upper=isinstance(self, Triu))


@define_op("relax.tril")
class Tril(_Triangle): ...


@define_op("relax.triu")
class Triu(_Triangle): ...


@define_op("relax.shape_to_tensor")
class ShapeToTensor(Operator):
    def compute(self, expr: Shape) -> te.Tensor:
        return vector_of(expr, "int64")

    def vague_struct_info(self, *operands: Any) -> StructInfo:
        return TensorStructInfo(None, "int64", ndim=1)


@define_op("relax.size")
class Size(Operator):
    """The number of elements."""

    def compute(self, expr: te.Tensor) -> te.Tensor:
        return topi.ndarray_size(expr, "int64")

    def vague_struct_info(self, *operands: Any) -> StructInfo:
        return TensorStructInfo((), "int64")

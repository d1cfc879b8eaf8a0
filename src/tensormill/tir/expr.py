"""The expressions of TensorIR."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from tensormill.base.dtype import BOOL, HANDLE, INT32, DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.ir import Binds, Hint, Node, Op, Variable, node
from tensormill.ir.node import set_slot

_serials = itertools.count()


class Arithmetic:
    """Python's operators, building expressions with constants folded."""

    __slots__ = ()
    __array_priority__ = 100  # a NumPy scalar on the left defers to us

    def __add__(self, other: Any) -> PrimExpr:
        return op.add(self, other)

    def __radd__(self, other: Any) -> PrimExpr:
        return op.add(other, self)

    def __sub__(self, other: Any) -> PrimExpr:
        return op.subtract(self, other)

    def __rsub__(self, other: Any) -> PrimExpr:
        return op.subtract(other, self)

    def __mul__(self, other: Any) -> PrimExpr:
        return op.multiply(self, other)

    def __rmul__(self, other: Any) -> PrimExpr:
        return op.multiply(other, self)

    def __truediv__(self, other: Any) -> PrimExpr:
        return op.true_divide(self, other)

    def __rtruediv__(self, other: Any) -> PrimExpr:
        return op.true_divide(other, self)

    def __floordiv__(self, other: Any) -> PrimExpr:
        return op.floordiv(self, other)

    def __rfloordiv__(self, other: Any) -> PrimExpr:
        return op.floordiv(other, self)

    def __mod__(self, other: Any) -> PrimExpr:
        return op.floormod(self, other)

    def __rmod__(self, other: Any) -> PrimExpr:
        return op.floormod(other, self)

    def __neg__(self) -> PrimExpr:
        return op.negate(self)

    def __lt__(self, other: Any) -> PrimExpr:
        return op.compare(LT, self, other)

    def __le__(self, other: Any) -> PrimExpr:
        return op.compare(LE, self, other)

    def __gt__(self, other: Any) -> PrimExpr:
        return op.compare(GT, self, other)

    def __ge__(self, other: Any) -> PrimExpr:
        return op.compare(GE, self, other)

    def __eq__(self, other: Any) -> PrimExpr:  # type: ignore[override]
        return op.compare(EQ, self, other) if op.is_operand(other) else NotImplemented

    def __ne__(self, other: Any) -> PrimExpr:  # type: ignore[override]
        return op.compare(NE, self, other) if op.is_operand(other) else NotImplemented

    __hash__ = object.__hash__

    def astype(self, dtype: str) -> PrimExpr:
        return op.cast(self, dtype)


class PrimExpr(Arithmetic, Node):
    """A scalar or vector value. `==` builds a node, so passes compare with `is`."""

    __slots__ = ("dtype",)
    dtype: DataType

    @staticmethod
    def coerce(value: Any) -> PrimExpr:
        return op.convert(value)

    def __post_init__(self) -> None:
        set_slot(self, "dtype", self.result_type())

    def result_type(self) -> DataType:
        return DataType(self.dtype)

    def __bool__(self) -> bool:
        raise InvalidTypeError(
            f"the value of {self} is not known until the kernel runs",
            hint="use tir.all, tir.any or tir.if_then_else in place of and, or and if",
        )


@node
class Var(PrimExpr, Variable):
    __slots__ = ("serial",)  # the order of creation, which orders the terms of a polynomial

    name: Hint[str]
    dtype: DataType = INT32

    def __post_init__(self) -> None:
        set_slot(self, "dtype", DataType(self.dtype))
        set_slot(self, "serial", next(_serials))


@node
class SizeVar(Var):
    """A variable that is never negative."""


@node
class IntImm(PrimExpr):
    """An integer or boolean constant."""

    dtype: DataType
    value: int

    def __index__(self) -> int:
        return self.value

    def __bool__(self) -> bool:
        return self.value != 0


@node
class FloatImm(PrimExpr):
    """A float constant, rounded to its dtype."""

    dtype: DataType
    value: float

    def __post_init__(self) -> None:
        set_slot(self, "dtype", DataType(self.dtype))
        with np.errstate(over="ignore"):
            set_slot(self, "value", float(self.dtype.numpy.type(self.value)))


@node
class StringImm(PrimExpr):
    value: str

    def result_type(self) -> DataType:
        return HANDLE


@node
class Cast(PrimExpr):
    """Convert by value. A float is truncated, and saturates at an integer type's limits."""

    dtype: DataType
    value: PrimExpr


@node
class BinaryOp(PrimExpr):
    a: PrimExpr
    b: PrimExpr

    def result_type(self) -> DataType:
        if self.a.dtype is not self.b.dtype:
            raise InvalidTypeError(
                f"{type(self).__name__} needs one dtype, not {self.a.dtype} and {self.b.dtype}",
                at=self.span,
            )
        return self.a.dtype


@node
class Add(BinaryOp): ...


@node
class Sub(BinaryOp): ...


@node
class Mul(BinaryOp): ...


@node
class Div(BinaryOp):
    """Float division, or integer division that rounds toward zero.

    Every integer division or remainder by zero gives 0.
    """


@node
class Mod(BinaryOp):
    """The remainder of `Div`, with the sign of `a`."""


@node
class FloorDiv(BinaryOp):
    """Division that rounds down. For floats it is `floor(a / b)`."""


@node
class FloorMod(BinaryOp):
    """The remainder of `FloorDiv`, with the sign of `b`."""


@node
class Min(BinaryOp):
    """NaN if either operand is NaN."""


@node
class Max(BinaryOp):
    """NaN if either operand is NaN."""


@node
class And(BinaryOp):
    """Both operands are evaluated."""


@node
class Or(BinaryOp):
    """Both operands are evaluated."""


@node
class Comparison(BinaryOp):
    def result_type(self) -> DataType:
        return BOOL.with_lanes(BinaryOp.result_type(self).lanes)


@node
class EQ(Comparison):
    def __bool__(self) -> bool:  # what `in` and `list.index` ask
        return self.a is self.b


@node
class NE(Comparison):
    def __bool__(self) -> bool:
        return self.a is not self.b


@node
class LT(Comparison): ...


@node
class LE(Comparison): ...


@node
class GT(Comparison): ...


@node
class GE(Comparison): ...


@node
class Not(PrimExpr):
    a: PrimExpr

    def result_type(self) -> DataType:
        return self.a.dtype


@node
class Select(PrimExpr):
    """Evaluate both values and keep one. `if_then_else` evaluates only the one that it keeps."""

    condition: PrimExpr
    true_value: PrimExpr
    false_value: PrimExpr

    def result_type(self) -> DataType:
        return self.true_value.dtype


@node
class Ramp(PrimExpr):
    """The vector base, base + stride, base + 2 * stride, ..."""

    base: PrimExpr
    stride: PrimExpr
    lanes: int

    def result_type(self) -> DataType:
        return self.base.dtype.with_lanes(self.lanes)


@node
class Broadcast(PrimExpr):
    value: PrimExpr
    lanes: int

    def result_type(self) -> DataType:
        return self.value.dtype.with_lanes(self.lanes)


@node
class Shuffle(PrimExpr):
    """The lanes `indices` of all `vectors` laid end to end."""

    vectors: tuple[PrimExpr, ...]
    indices: tuple[PrimExpr, ...]

    def result_type(self) -> DataType:
        return self.vectors[0].dtype.with_lanes(len(self.indices))


@node
class Let(PrimExpr):
    var: Binds[Var]
    value: PrimExpr
    body: PrimExpr

    def result_type(self) -> DataType:
        return self.body.dtype


@node
class Call(PrimExpr):
    """A call to an intrinsic; they are listed in `tir.builtin`."""

    dtype: DataType
    op: Op
    args: tuple[PrimExpr, ...]


@node
class Range(Node):
    """The integers from `min` up to, and without, `min + extent`."""

    min: PrimExpr
    extent: PrimExpr

    @staticmethod
    def of(extent: PrimExpr) -> Range:
        return Range(IntImm(extent.dtype, 0), extent)


@node
class IterVar(Arithmetic, Node):
    """An axis of a block or of a tensor expression. In arithmetic it stands for its `var`."""

    DataPar: ClassVar[int] = 0
    ThreadIndex: ClassVar[int] = 1
    CommReduce: ClassVar[int] = 2
    Ordered: ClassVar[int] = 3
    Opaque: ClassVar[int] = 4

    dom: Range
    var: Var
    iter_type: int
    thread_tag: str = ""

    @property
    def is_reduction(self) -> bool:
        return self.iter_type == IterVar.CommReduce


@node
class Buffer(Node):
    """An array that starts `elem_offset` elements after the address `data`.

    Without `strides` it is dense and row-major. Buffers that share `data` are aliases.
    """

    data: Var
    dtype: DataType
    shape: tuple[PrimExpr, ...]
    name: Hint[str] = "buffer"
    storage_scope: str = "global"
    strides: tuple[PrimExpr, ...] = ()
    elem_offset: PrimExpr | None = None  # None is 0

    def scope(self) -> str:
        return self.storage_scope

    def __getitem__(self, indices: Any) -> BufferLoad:
        items = indices if isinstance(indices, tuple | list) else (indices,)
        return BufferLoad(self, tuple(op.convert(index) for index in items))

    def require_rank(self, indices: Sequence[PrimExpr]) -> None:
        if len(indices) != len(self.shape):
            raise InvalidValueError(
                f"buffer {self.name!r} has {len(self.shape)} dimensions, "
                f"but {len(indices)} indices were given"
            )


@node
class BufferLoad(PrimExpr):
    """The last index may be a vector. Lanes whose `predicate` is false read nothing and give 0."""

    buffer: Buffer
    indices: tuple[PrimExpr, ...]
    predicate: PrimExpr | None = None

    def result_type(self) -> DataType:
        self.buffer.require_rank(self.indices)
        return self.buffer.dtype.with_lanes(self.indices[-1].dtype.lanes if self.indices else 1)


@node
class ProducerLoad(PrimExpr):
    """An element of a `te.Tensor`. It becomes a `BufferLoad` when the tensor gets a buffer."""

    producer: Any
    indices: tuple[PrimExpr, ...]

    def result_type(self) -> DataType:
        return self.producer.dtype


# The operators above build their results with this module, which in turn needs the classes.
from tensormill.tir import op  # noqa: E402

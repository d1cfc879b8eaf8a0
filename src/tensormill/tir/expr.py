"""The expressions of TensorIR."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tensormill.base.dtype import BOOL, HANDLE, INT32, DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.base.surface import internal
from tensormill.ir import Binds, Hint, Node, Op, Variable, node
from tensormill.ir.nodes import set_slot
from tensormill.tir import op
from tensormill.tir.overloads import Arithmetic

_serials = itertools.count()


@internal("result_type")
class PrimExpr(Arithmetic, Node):
    """A scalar or vector value. `==` builds a node, so passes compare with `is`."""

    __slots__ = ("_depth", "dtype")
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


@internal("serial")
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

    def __post_init__(self) -> None:
        dtype, value = DataType(self.dtype), self.value
        set_slot(self, "dtype", dtype)
        if dtype.is_float or dtype.lanes > 1:
            raise InvalidTypeError(f"an IntImm cannot be a {dtype}", hint="use tir.const")
        if type(value) is not int:
            if isinstance(value, IntImm):
                value = value.value
            elif not isinstance(value, int | float | np.number | np.bool_):
                raise InvalidTypeError(f"a constant of {dtype} needs a number, not {value!r}")
        if not dtype.limits[0] <= value <= dtype.limits[1]:
            raise InvalidValueError(f"the constant {value} does not fit in {dtype}")
        set_slot(self, "value", int(value))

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
        if not self.dtype.is_float or self.dtype.lanes > 1:
            raise InvalidTypeError(f"a FloatImm cannot be a {self.dtype}", hint="use tir.const")
        try:
            number = float(self.value)
        except (TypeError, ValueError, OverflowError):
            raise InvalidTypeError(f"{self.value!r} is not a constant of {self.dtype}") from None
        if not self.dtype.is_custom:  # only its lowering knows how that rounds
            with np.errstate(over="ignore"):
                number = float(self.dtype.numpy.type(number))
        set_slot(self, "value", number)

    def __float__(self) -> float:
        return self.value

    def __bool__(self) -> bool:
        return self.value != 0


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

    def result_type(self) -> DataType:
        dtype, source = DataType(self.dtype), self.value.dtype
        if dtype.lanes not in (1, source.lanes) or (dtype is HANDLE) != (source is HANDLE):
            raise InvalidTypeError(f"cannot cast {source} to {dtype}", at=self.span)
        return dtype if source.lanes == 1 else dtype.with_lanes(source.lanes)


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

    Every integer division or remainder by zero gives 0, unless it is simplified away first:
    index arithmetic takes `i * d // d` to be `i`.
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

    def __bool__(self) -> bool:
        folded = op.compare(type(self), self.a, self.b)
        return bool(folded) if isinstance(folded, IntImm) else self._unless_constant()

    def _unless_constant(self) -> bool:
        return PrimExpr.__bool__(self)


@node
class EQ(Comparison):
    def _unless_constant(self) -> bool:  # what `in` and `list.index` ask
        return self.a is self.b


@node
class NE(Comparison):
    def _unless_constant(self) -> bool:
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
        test, dtype, other = self.condition.dtype, self.true_value.dtype, self.false_value.dtype
        if dtype is not other or not test.is_bool or test.lanes not in (1, dtype.lanes):
            raise InvalidTypeError(
                f"Select needs a bool and two values of one dtype, not {test}, {dtype} and {other}",
                at=self.span,
            )
        return dtype


@node
class Ramp(PrimExpr):
    """The vector base, base + stride, base + 2 * stride, ..."""

    base: PrimExpr
    stride: PrimExpr
    lanes: int

    def result_type(self) -> DataType:
        if not (self.base.dtype.is_integer and self.stride.dtype.is_integer):
            raise InvalidTypeError("the base and stride of a Ramp are integers", at=self.span)
        if self.stride.dtype is not self.base.dtype:
            for name, part in zip(("base", "stride"), op.matched(self.base, self.stride)):
                set_slot(self, name, part)
        return _vector_type(self, self.base.dtype)


@node
class Broadcast(PrimExpr):
    value: PrimExpr
    lanes: int

    def result_type(self) -> DataType:
        return _vector_type(self, self.value.dtype)


def _vector_type(vector: Ramp | Broadcast, element: DataType) -> DataType:
    if isinstance(vector.lanes, IntImm | np.integer):
        set_slot(vector, "lanes", int(vector.lanes))
    if element.lanes > 1 or type(vector.lanes) is not int or vector.lanes < 2:
        raise InvalidTypeError(
            f"a {type(vector).__name__} makes a constant number of lanes, at least 2, from "
            f"scalars; not {vector.lanes} from {element}",
            at=vector.span,
        )
    return element.with_lanes(vector.lanes)


@node
class Shuffle(PrimExpr):
    """The lanes `indices` of all `vectors` laid end to end."""

    vectors: tuple[PrimExpr, ...]
    indices: tuple[PrimExpr, ...]

    def result_type(self) -> DataType:
        if len({vector.dtype.scalar for vector in self.vectors}) != 1 or not self.indices:
            raise InvalidTypeError("Shuffle needs indices, and vectors of one type", at=self.span)
        count = sum(vector.dtype.lanes for vector in self.vectors)
        for index in self.indices:
            if not (isinstance(index, IntImm) and 0 <= index.value < count):
                raise InvalidValueError(
                    f"an index of this Shuffle is a constant from 0 to {count - 1}, not {index}",
                    at=self.span,
                )
        return self.vectors[0].dtype.with_lanes(len(self.indices))


@node
class Let(PrimExpr):
    var: Binds[Var]
    value: PrimExpr
    body: PrimExpr

    def result_type(self) -> DataType:
        if self.var.dtype is not self.value.dtype:
            raise InvalidTypeError(
                f"cannot bind {self.var.name!r}, a {self.var.dtype}, to a {self.value.dtype}",
                at=self.span,
            )
        return self.body.dtype


_NO_RESULT = (None, "", "void")  # TVM's dtypes for a call that is made for its effect


@node
class Call(PrimExpr):
    """A call to an intrinsic; they are listed in `tir.builtin`."""

    dtype: DataType
    op: Op
    args: tuple[PrimExpr, ...]

    def __post_init__(self) -> None:
        set_slot(self, "dtype", DataType("int32" if self.dtype in _NO_RESULT else self.dtype))
        callee: Any = self.op
        if not isinstance(callee, Op):  # the name of an intrinsic, or a GlobalVar
            made: Any = (
                op.call_intrin(self.dtype, callee, *self.args)
                if isinstance(callee, str)
                else op.call_tir(callee, *self.args)
            )
            set_slot(self, "op", made.op)
            set_slot(self, "args", made.args)


@internal("between of")
@node
class Range(Node):
    """The integers from `min` up to, and without, `min + extent`.

    Programs know it as `ir.Range`, whose arguments are a beginning and an end; see `tir.ranges`.
    """

    min: PrimExpr
    extent: PrimExpr

    @staticmethod
    def of(extent: PrimExpr) -> Range:
        return Range(IntImm(extent.dtype, 0), extent)

    @staticmethod
    def from_min_extent(min_value: Any, extent: Any, span: Any = None) -> Range:
        return Range(*op.matched(min_value, extent), span=span)

    @staticmethod
    def between(begin: Any, end: Any) -> Range:
        begin, end = op.matched(begin, end)
        return Range(begin, end - begin)


@node
class IterVar(Arithmetic, Node):
    """An axis of a block or of a tensor expression. In arithmetic it stands for its `var`."""

    DataPar: ClassVar[int] = 0
    ThreadIndex: ClassVar[int] = 1
    CommReduce: ClassVar[int] = 2
    Ordered: ClassVar[int] = 3
    Opaque: ClassVar[int] = 4

    if TYPE_CHECKING:
        dom: Range
    else:
        dom: Range | None  # only the axis of a thread may have none
    var: Var
    iter_type: int
    thread_tag: str = ""

    def __post_init__(self) -> None:
        dom: Any = self.dom
        if isinstance(dom, tuple | list) and len(dom) == 2:
            set_slot(self, "dom", Range.between(*dom))
        elif dom is not None and not isinstance(dom, Range):
            raise InvalidTypeError(f"the domain of an axis is a Range or (begin, end), not {dom!r}")
        if self.iter_type not in range(IterVar.Opaque + 1):
            raise InvalidValueError(f"there is no kind of axis with the number {self.iter_type!r}")
        if not isinstance(self.var, Var):
            dtype = INT32 if dom is None else self.dom.extent.dtype
            set_slot(self, "var", Var(self.var or "iter", dtype))

    @property
    def dtype(self) -> DataType:
        return self.var.dtype

    @property
    def variable(self) -> Var:
        return self.var

    @property
    def is_reduction(self) -> bool:
        return self.iter_type == IterVar.CommReduce


@internal("require_rank")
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

    READ: ClassVar[int] = 1
    WRITE: ClassVar[int] = 2

    @property
    def variable(self) -> Var:
        return self.data

    def scope(self) -> str:
        return self.storage_scope

    def __getitem__(self, indices: Any) -> BufferLoad:
        """An element, or a vector if the last index is a slice of constant length.

        Any other slicing gives a `BufferRegion`, which is not a value.
        """
        items = tuple(indices) if isinstance(indices, tuple | list) else (indices,)
        if any(type(index) is slice for index in items):
            return op.sliced(self, items)
        return BufferLoad(self, items)

    def __iter__(self) -> Any:  # or Python would index it without end
        raise InvalidTypeError(f"cannot iterate over buffer {self.name!r}", hint="index it")

    def vload(self, begin: Any, dtype: str | None = None, predicate: Any = None) -> BufferLoad:
        """The `dtype` that starts at the indices `begin`."""
        return BufferLoad(self, op.vector_indices(self, begin, dtype), predicate)

    def vstore(self, begin: Any, value: Any, predicate: Any = None) -> Any:
        """The statement that stores `value` from the indices `begin` on."""
        from tensormill.tir.stmt import BufferStore

        if type(value) in (int, float):
            value = op.const(value, self.dtype)
        indices = op.vector_indices(self, begin, op.convert(value).dtype)
        return BufferStore(self, value, indices, predicate)

    def offset_of(self, indices: Sequence[Any]) -> list[PrimExpr]:
        """How many elements after `data` an element lies, as a list of one."""
        return [op.element_offset(self, indices)]

    def get_flattened_buffer(self) -> Buffer:
        """The same storage with one dimension."""
        return self.replace(shape=[op.storage_size(self)], strides=())

    def access_ptr(
        self,
        access_mask: int | str,
        ptr_type: str = "handle",
        content_lanes: int = 1,
        offset: Any = 0,
        extent: Any = None,
    ) -> PrimExpr:
        """The address `offset` elements after the first. The mask is "r", "w" or "rw"."""
        return op.access_pointer(self, access_mask, ptr_type, content_lanes, offset, extent)

    def require_rank(self, indices: Sequence[Any]) -> None:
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
        dtype = self.buffer.dtype
        return dtype.with_lanes(dtype.lanes * (self.indices[-1].dtype.lanes if self.indices else 1))


@node
class ProducerLoad(PrimExpr):
    """An element of a `te.Tensor`. It becomes a `BufferLoad` when the tensor gets a buffer."""

    producer: Any
    indices: tuple[PrimExpr, ...]

    def result_type(self) -> DataType:
        return self.producer.dtype

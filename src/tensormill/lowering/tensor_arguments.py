"""What an entry point requires of the tensors that it is given."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tensormill.base.dtype import BOOL, HANDLE, INT64, DataType
from tensormill.base.memo import cached_property
from tensormill.ir import substitute
from tensormill.lowering.placement import Placement
from tensormill.lowering.structures import get, put, quoted
from tensormill.tir import (
    AssertStmt,
    Buffer,
    Evaluate,
    IfThenElse,
    PrimExpr,
    Stmt,
    Var,
    builtin,
    op,
)
from tensormill.tir.builtin import Field
from tensormill.tir.stmt import sequence


@dataclass(frozen=True, eq=False)
class TensorArgument:
    """The DLTensor at `tensor`, given for `buffer`. Only `check_type` may precede that check."""

    buffer: Buffer
    tensor: PrimExpr

    @property
    def label(self) -> str:
        return quoted(self.buffer.name)

    @cached_property
    def extents(self) -> list[PrimExpr]:
        return _extents(self.tensor, len(self.buffer.shape))

    @cached_property
    def strides(self) -> list[PrimExpr]:
        return [
            op.if_then_else(self._is_dense, dense, get(INT64, self.tensor, Field.STRIDE, axis))
            for axis, dense in enumerate(dense_strides(self.extents))
        ]

    @property
    def _is_dense(self) -> PrimExpr:
        return op.call(BOOL, builtin.IS_NULL, get(HANDLE, self.tensor, Field.STRIDES))

    @property
    def _byte_offset(self) -> PrimExpr:
        return get(INT64, self.tensor, Field.BYTE_OFFSET)

    @property
    def _has_offset(self) -> bool:
        return self.buffer.elem_offset is not None and not op.is_const(self.buffer.elem_offset, 0)

    @cached_property
    def _first(self) -> PrimExpr:
        return get(INT64, self.tensor, Field.ADDRESS) + self._byte_offset

    @property
    def data(self) -> PrimExpr:
        """The value of the buffer's `data`."""
        start = data_of(self.tensor)
        return start if self._has_offset else op.byte_offset(start, self._byte_offset)

    def sizes(self) -> Iterator[tuple[PrimExpr, PrimExpr, str]]:
        """For each integer in the layout: what the buffer says, what the tensor says, its name."""
        for axis, pair in enumerate(zip(self.buffer.shape, self.extents)):
            yield *pair, f"dimension {axis} of {self.label}"
        for axis, stride in enumerate(self.buffer.strides):
            yield stride, self.strides[axis], f"stride {axis} of {self.label}"
        if self._has_offset and self.buffer.elem_offset is not None:
            given = op.truncdiv(self._byte_offset, self.buffer.dtype.itemsize)
            yield self.buffer.elem_offset, given, f"the element offset of {self.label}"

    def check_type(self, placement: Placement) -> list[Stmt]:
        size = self.buffer.dtype.scalar.itemsize
        checks = [
            *_check_type(self.tensor, self.label, self.buffer.dtype, len(self.buffer.shape)),
            *placement.check(self.tensor, self.label, self.data),
        ]
        if size > 1:
            message = f"{self.label} must be aligned to the size of its elements"
            checks.append(AssertStmt(op.truncmod(self._first, size) == 0, message))
        if self._has_offset:
            is_whole = op.truncmod(self._byte_offset, self.buffer.dtype.itemsize) == 0
            checks.append(AssertStmt(is_whole, f"{self.label} must start at a whole element"))
        return checks

    def check_layout(
        self, values: Mapping[Var, PrimExpr], sources: Mapping[Var, str]
    ) -> list[Stmt]:
        """`sources` names the size that gave each variable its value."""
        checks: list[Stmt] = []
        rank, is_empty = len(self.extents), op.product(self.extents) == 0
        for at, (declared, given, place) in enumerate(self.sizes()):
            message = f"{place} must {'have size' if at < rank else 'be'} {{1}}, not {{0}}"
            if isinstance(declared, Var) and declared in sources:
                if sources[declared] == place:
                    continue
                message += f": it is {quoted(declared.name)}, the same as {sources[declared]}"
            wanted = op.int64(substitute(declared, values))
            holds = given == wanted
            if rank <= at < rank + len(self.buffer.strides):  # a stride that is never taken is free
                holds = op.any(holds, self.extents[at - rank] == 1, is_empty)
            checks.append(AssertStmt(holds, message, shown=(given, wanted)))
        if rank and not self.buffer.strides:
            agree = (
                op.any(get(INT64, self.tensor, Field.STRIDE, axis) == dense, extent == 1)
                for axis, (extent, dense) in enumerate(
                    zip(self.extents, dense_strides(self.extents))
                )
            )
            message = (
                f"{self.label} must be contiguous, in row order, since its buffer declares no "
                "strides and is used where it lies; pass a dense copy"
            )
            check = AssertStmt(op.any(op.all(*agree), is_empty), message)
            checks.append(IfThenElse(op.logical_not(self._is_dense), check))
        return checks

    def check_not_broadcast(self) -> list[Stmt]:
        if not self.buffer.strides:
            return []
        repeats = (op.all(stride == 0, n > 1) for stride, n in zip(self.strides, self.extents))
        is_fine = op.any(op.logical_not(op.any(*repeats)), op.product(self.extents) == 0)
        return [AssertStmt(is_fine, f"{self.label} is written, so it cannot have a stride of 0")]

    @cached_property
    def _bytes(self) -> tuple[PrimExpr, PrimExpr, PrimExpr]:
        """The lowest address, the one past the highest, and whether there are none."""
        size, count = self.buffer.dtype.itemsize, op.product(self.extents)
        if not self.buffer.strides:
            return self._first, self._first + count * size, count == 0
        reaches = [stride * (n - 1) * size for stride, n in zip(self.strides, self.extents)]
        low = sum((op.min(reach, 0) for reach in reaches), self._first)
        return low, sum((op.max(reach, 0) for reach in reaches), self._first + size), count == 0

    def check_apart_from(self, other: TensorArgument) -> Stmt:
        (low, high, is_empty), (other_low, other_high, other_is_empty) = self._bytes, other._bytes
        return AssertStmt(
            op.any(high <= other_low, other_high <= low, is_empty, other_is_empty),
            f"{self.label} is written and overlaps {other.label}, but the function is "
            "tir.noalias: pass a copy, or set that attribute to False",
        )


def dense_strides(extents: Sequence[PrimExpr]) -> list[PrimExpr]:
    return [op.product(extents[axis + 1 :]) for axis in range(len(extents))]


def data_of(tensor: PrimExpr) -> PrimExpr:
    return get(HANDLE, tensor, Field.DATA)


def bind_output(
    tensor: PrimExpr, name: str, dtype: DataType, shape: Sequence[PrimExpr], placement: Placement
) -> Stmt:
    """Check a result that the caller has given dense memory for, or else allocate and describe it.

    A caller that gives no memory still gives the dtype, the rank and room for the shape.
    """
    label, sizes = f"the output {quoted(name)}", [op.int64(extent) for extent in shape]
    memory = placement.allocate(op.product(shape) * dtype.itemsize)
    describe = [put(tensor, Field.EXTENT, axis, size) for axis, size in enumerate(sizes)]
    message = "dimension {} of {} must have size {{1}}, not {{0}}"
    agree = (
        AssertStmt(given == wanted, message.format(axis, label), shown=(given, wanted))
        for axis, (given, wanted) in enumerate(zip(_extents(tensor, len(shape)), sizes))
    )
    return sequence([
        *_check_type(tensor, label, dtype, len(shape)),
        IfThenElse(
            op.call(BOOL, builtin.IS_NULL, data_of(tensor)),
            sequence(map(Evaluate, [put(tensor, Field.DATA, 0, memory), *describe])),
            sequence([*placement.check(tensor, label, data_of(tensor)), *agree]),
        ),
    ])  # fmt: skip


def _extents(tensor: PrimExpr, rank: int) -> list[PrimExpr]:
    return [get(INT64, tensor, Field.EXTENT, axis) for axis in range(rank)]


def _check_type(tensor: PrimExpr, label: str, dtype: DataType, rank: int) -> list[Stmt]:
    given_dtype, given_rank = get(INT64, tensor, Field.DTYPE), get(INT64, tensor, Field.NDIM)
    return [
        AssertStmt(
            given_dtype == dtype.dlpack,
            f"{label} must have dtype {dtype}, not {{0:dtype}}",
            shown=(given_dtype,),
        ),
        AssertStmt(
            given_rank == rank, f"{label} must have rank {rank}, not {{0}}", shown=(given_rank,)
        ),
    ]

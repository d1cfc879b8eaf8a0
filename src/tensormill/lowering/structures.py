"""Reading and writing the structures of `runtime.abi` in TensorIR."""

from __future__ import annotations

from typing import Any

from tensormill.base.dtype import HANDLE, INT32, INT64, DataType
from tensormill.base.errors import UnsupportedError
from tensormill.runtime.abi import Kind
from tensormill.tir import AssertStmt, PrimExpr, StringImm, builtin, op
from tensormill.tir.builtin import Field

_DOUBLE, _UINT64 = DataType("float64"), DataType("uint64")


def get(dtype: DataType, struct: PrimExpr, field: Field, index: int = 0) -> PrimExpr:
    return op.call(dtype, builtin.STRUCT_GET, struct, index, field.value)


def put(struct: PrimExpr, field: Field, index: int, value: Any) -> PrimExpr:
    value = op.int64(value) if isinstance(value, int) else value
    return op.call(INT32, builtin.STRUCT_SET, struct, index, field.value, value)


def quoted(name: str) -> str:
    """`name` for the message of a check."""
    return op.literal(repr(name))


def is_kind(arguments: PrimExpr, index: int, first: Kind, last: Kind) -> PrimExpr:
    kind = get(INT64, arguments, Field.KIND, index)
    return op.all(kind >= int(first), kind <= int(last))


def write_argument(
    arguments: PrimExpr, index: int, value: PrimExpr, pointer_kind: Kind = Kind.HANDLE
) -> list[PrimExpr]:
    """The effects that put `value` in an argument."""
    dtype = value.dtype
    if dtype.lanes > 1:
        raise UnsupportedError(f"a vector of {dtype} cannot be passed or returned", at=value.span)
    if isinstance(value, StringImm):
        kind, field = Kind.STRING, Field.POINTER
    elif dtype is HANDLE:
        kind, field = pointer_kind, Field.POINTER
    elif dtype.is_float:
        kind, field, value = Kind.REAL, Field.REAL, op.cast(value, _DOUBLE)
    else:
        kind = Kind.BOOL if dtype.is_bool else Kind.UNSIGNED if dtype is _UINT64 else Kind.INTEGER
        field, value = Field.INTEGER, op.int64(value)
    return [put(arguments, field, index, value), put(arguments, Field.KIND, index, int(kind))]


def read_argument(
    arguments: PrimExpr, index: int, dtype: DataType, label: str, is_size: bool = False
) -> tuple[PrimExpr, list[AssertStmt]]:
    """An argument as a value of `dtype`, and the checks that it is one."""
    if dtype.lanes > 1:
        raise UnsupportedError(f"{label} is a vector of {dtype}, which cannot be passed")
    if dtype is HANDLE:
        is_address = is_kind(arguments, index, Kind.NONE, Kind.READ_ONLY_TENSOR)
        check = AssertStmt(is_address, f"{label} must be a handle, not a number")
        return get(HANDLE, arguments, Field.POINTER, index), [check]
    kind, given = (get(INT64, arguments, field, index) for field in (Field.KIND, Field.INTEGER))
    is_unsigned = kind == int(Kind.UNSIGNED)
    if dtype.is_float:
        whole = op.select(is_unsigned, given.astype(_UINT64).astype(_DOUBLE), given.astype(_DOUBLE))
        value = op.select(kind == int(Kind.REAL), get(_DOUBLE, arguments, Field.REAL, index), whole)
        check = AssertStmt(kind >= int(Kind.BOOL), f"{label} must be a float")
        return op.cast(value, dtype), [check]
    is_integer = is_kind(arguments, index, Kind.BOOL, Kind.UNSIGNED)
    checks = [
        AssertStmt(is_integer, f"{label} must be {'a bool' if dtype.is_bool else 'an integer'}")
    ]
    if dtype is _UINT64:
        message = f"{label} is {{0}}, but must not be negative"
        checks.append(AssertStmt(op.any(is_unsigned, given >= 0), message, shown=(given,)))
    else:
        is_small = op.any(op.logical_not(is_unsigned), given >= 0)
        checks.append(AssertStmt(is_small, f"{label} is too large for {dtype}"))
        checks += check_fit(given, dtype, label, is_size)
    return op.cast(given, dtype), checks


def check_fit(given: PrimExpr, dtype: DataType, label: str, is_size: bool) -> list[AssertStmt]:
    """Checks that the int64 `given` is a value of `dtype`."""
    checks = []
    if is_size or not dtype.is_signed:
        checks.append((given >= 0, "but must not be negative"))
    if dtype.bits < 64:
        checks.append((op.int64(op.cast(given, dtype)) == given, f"which does not fit in {dtype}"))
    return [AssertStmt(holds, f"{label} is {{0}}, {why}", shown=(given,)) for holds, why in checks]

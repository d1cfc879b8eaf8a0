"""Matching the arguments of a call between two functions with the callee's parameters."""

from __future__ import annotations

from collections.abc import Sequence

from tensormill.base.dtype import HANDLE, DataType
from tensormill.base.errors import (
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
)
from tensormill.ir import substitute, walk
from tensormill.lowering.structures import quoted
from tensormill.lowering.tensor_arguments import dense_strides
from tensormill.tir import (
    Allocate,
    Buffer,
    Call,
    DeclBuffer,
    PrimExpr,
    PrimFunc,
    Var,
    builtin,
    op,
)

HAS_RESULT = "tir.has_result"  # the last parameter is the `Argument` for the function's value


def listed_sizes(sizes: PrimExpr) -> Sequence[PrimExpr]:
    if isinstance(sizes, Call) and sizes.op is builtin.MAKE_SHAPE:
        return sizes.args
    if op.is_const(sizes, 0):
        return ()
    raise UnsupportedError("a tensor's shape and strides must come from tvm_stack_make_shape")


def bind_arguments(
    name: str, callee: PrimFunc, args: Sequence[PrimExpr], caller: PrimFunc
) -> tuple[dict[Var, PrimExpr], list[PrimExpr]]:
    """The value of each of the callee's variables, and the checks of the buffers that it gets."""
    if len(args) != len(callee.params):
        hidden = HAS_RESULT in callee.attrs
        raise InvalidTypeError(
            f"{name!r} takes {len(callee.params) - hidden} arguments, not {len(args) - hidden}"
        )
    values: dict[Var, PrimExpr] = {}
    pairs: list[tuple[Buffer, Buffer]] = []
    for param, arg in zip(callee.params, args):
        source = _buffer_at(arg, caller)
        if isinstance(arg, Call) and arg.op is builtin.MAKE_ARRAY and source is not None:
            arg = source.data
        values[param] = _converted(arg, param.dtype, f"{param.name!r} of {name!r}")
        if source is not None and param in callee.buffer_map:
            pairs.append((callee.buffer_map[param], source))
    open_vars = set(callee.shape_vars)
    agreements: list[tuple[Buffer, PrimExpr, PrimExpr]] = []
    for buffer, source in pairs:
        if buffer.dtype.scalar is not source.dtype.scalar:
            raise InvalidTypeError(
                f"{buffer.name!r} of {name!r} holds {buffer.dtype}, "
                f"but {source.name!r} holds {source.dtype}"
            )
        if open_vars.intersection(walk(buffer, Var)) and len(buffer.shape) == len(source.shape):
            agreements += [(buffer, *sizes) for sizes in zip(_layout(buffer), _layout(source))]
    for _, declared, given in agreements:
        if isinstance(declared, Var) and declared not in values:
            values[declared] = op.cast(given, declared.dtype)
    for var in callee.shape_vars:
        if var not in values:
            raise InvalidValueError(
                f"the call of {name!r} gives no value for its {var.name!r}",
                hint="make it a parameter, and pass it",
            )
    checks = []
    for buffer, declared, given in agreements:
        wanted, given = op.int64(substitute(declared, values)), op.int64(given)
        message = f"{quoted(buffer.name)} of {quoted(name)} needs a size of {{0}}, but gets {{1}}"
        checks.append(op.checked(op.const(0), wanted == given, message, wanted, given))
    for buffer, source in pairs:
        if (room := _room(source, caller)) is not None and not buffer.strides:
            wanted = substitute(_byte_count(buffer.shape, buffer.dtype), values)
            message = f"{quoted(buffer.name)} of {quoted(name)} needs {{0}} bytes, but gets {{1}}"
            checks.append(op.checked(op.const(0), wanted <= room, message, wanted, room))
    return values, checks


def _converted(arg: PrimExpr, dtype: DataType, label: str) -> PrimExpr:
    is_number = HANDLE not in (arg.dtype, dtype) and arg.dtype.lanes == dtype.lanes
    if arg.dtype is not dtype and not (is_number and (dtype.is_float or not arg.dtype.is_float)):
        raise InvalidTypeError(f"{label} must be of type {dtype}, not {arg.dtype}")
    return op.cast(arg, dtype)


def _buffer_at(address: PrimExpr, func: PrimFunc) -> Buffer | None:
    """The buffer of `func` that `address` stands for, if that is certain."""
    if isinstance(address, Call) and address.op is builtin.MAKE_ARRAY:
        data, shape, strides, _, like, offset = address.args
        if not isinstance(data, Var):
            raise UnsupportedError("the data of a tensor for a function must be a variable")
        extents, steps = tuple(listed_sizes(shape)), tuple(listed_sizes(strides))
        return Buffer(data, like.dtype, extents, data.name, strides=steps, elem_offset=offset)
    for handle, buffer in func.buffer_map.items():
        if address is handle or address is buffer.data:
            return buffer
    views = {each.buffer for each in walk(func.body, DeclBuffer) if each.buffer.data is address}
    return views.pop() if len(views) == 1 else None


def _layout(buffer: Buffer) -> list[PrimExpr]:
    offset = op.const(0) if buffer.elem_offset is None else buffer.elem_offset
    return [*buffer.shape, *(buffer.strides or dense_strides(buffer.shape)), offset]


def _room(buffer: Buffer, func: PrimFunc) -> PrimExpr | None:
    """How many bytes follow the `data` of `buffer`, if that is known."""
    for param in func.buffers:
        if param.data is buffer.data and not param.strides and param.elem_offset is None:
            return _byte_count(param.shape, param.dtype)
    for storage in walk(func.body, Allocate):
        if storage.buffer_var is buffer.data:
            return _byte_count(storage.extents, storage.dtype)
    return None


def _byte_count(shape: Sequence[PrimExpr], dtype: DataType) -> PrimExpr:
    return op.product(shape) * dtype.itemsize

"""Declaring buffers, and building addresses in them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from tensormill.base.dtype import HANDLE, INT32, DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tensormill.tir import builtin
from tensormill.tir import expr as e
from tensormill.tir.op.arithmetic import const, const_int, convert, int64, is_const, multiply
from tensormill.tir.op.calls import call


def decl_buffer(
    shape: Any,
    dtype: str | None = None,
    name: str = "buffer",
    data: e.Var | None = None,
    strides: Iterable[Any] | None = None,
    elem_offset: Any = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
    buffer_type: str = "",
    axis_separators: Iterable[int] | None = None,
    span: Any = None,
) -> e.Buffer:
    """A buffer, with storage of its own unless `data` is given.

    With an `offset_factor` the offset is a new variable. `data_alignment` is only a hint.
    """
    if buffer_type not in ("", "default") or axis_separators:
        raise UnsupportedError(
            f"buffer {name!r}: buffer_type and axis_separators are not supported"
        )
    if data is not None and not (isinstance(data, e.Var) and data.dtype is HANDLE):
        raise InvalidTypeError(f"the data of buffer {name!r} must be a handle, not {data!r}")
    extents = tuple(map(convert, shape if isinstance(shape, Iterable) else [shape]))
    steps = tuple(map(convert, strides or ()))
    if not all(size.dtype.is_integer and size.dtype.lanes == 1 for size in (*extents, *steps)):
        raise InvalidTypeError(f"the shape and strides of buffer {name!r} must be integers")
    if steps and len(steps) != len(extents):
        raise InvalidValueError(
            f"buffer {name!r} has {len(extents)} dimensions, but {len(steps)} strides"
        )
    if elem_offset is None and offset_factor:
        elem_offset = e.Var(f"{name}_elem_offset", extents[0].dtype if extents else INT32)
    if elem_offset is not None and is_const(convert(elem_offset), 0):
        elem_offset = None
    data = e.Var(name, HANDLE) if data is None else data
    kind = DataType(dtype or "float32")
    return e.Buffer(data, kind, extents, name, scope or "global", steps, elem_offset, span=span)


def address_of(obj: e.Buffer | e.BufferLoad) -> e.PrimExpr:
    """The address of an element, or of a buffer's first."""
    load = obj[[0] * len(obj.shape)] if isinstance(obj, e.Buffer) else obj
    if not isinstance(load, e.BufferLoad):
        raise InvalidTypeError(f"address_of takes a buffer or one of its elements, not {obj}")
    first = [index.base if isinstance(index, e.Ramp) else index for index in load.indices]
    if any(index.dtype.lanes > 1 for index in first):
        raise InvalidTypeError(f"the lanes of {obj} have no one address")
    return call(HANDLE, builtin.ADDRESS_OF, load.buffer[first])


def type_annotation(dtype: str) -> e.PrimExpr:
    return call(dtype, builtin.TYPE_ANNOTATION)


def tvm_access_ptr(ptype: Any, data: Any, offset: Any, extent: Any, rw_mask: Any) -> e.PrimExpr:
    """The address that lies `offset` elements of the type of `ptype` after `data`."""
    ptype = type_annotation(ptype) if isinstance(ptype, str) else ptype
    return call(HANDLE, builtin.ACCESS_PTR, ptype, data, offset, extent, rw_mask)


def byte_offset(address: e.PrimExpr, offset: Any) -> e.PrimExpr:
    offset = int64(offset)
    return address if is_const(offset, 0) else call(HANDLE, builtin.BYTE_OFFSET, address, offset)


handle_add_byte_offset = byte_offset


def element_offset(buffer: e.Buffer, indices: Sequence[Any]) -> e.PrimExpr:
    buffer.require_rank(indices)
    position = const(0)
    for axis, index in enumerate(indices):
        if buffer.strides:
            position = position + buffer.strides[axis] * index
        else:
            position = (position * buffer.shape[axis] if axis else position) + index
    return position if buffer.elem_offset is None else buffer.elem_offset + position


def storage_size(buffer: e.Buffer) -> e.PrimExpr:
    """How many elements the buffer spans, the gaps between its rows included."""
    sizes = (buffer.shape[0], buffer.strides[0]) if buffer.strides else buffer.shape
    return functools.reduce(multiply, sizes, const(1))


def access_pointer(
    buffer: e.Buffer, mask: int | str, ptr_type: str, lanes: int, offset: Any, extent: Any
) -> e.PrimExpr:
    if isinstance(mask, str):
        if not set(mask) <= {"r", "w"}:
            raise InvalidValueError(f'the access mask is "r", "w" or "rw", not {mask!r}')
        mask = ("r" in mask) * buffer.READ | ("w" in mask) * buffer.WRITE
    if ptr_type != HANDLE:
        raise UnsupportedError(f"an address is a handle, not a {ptr_type}")
    extent = storage_size(buffer) - offset if extent is None else convert(extent)
    start = convert(offset) if buffer.elem_offset is None else buffer.elem_offset + offset
    element = buffer.dtype.with_lanes(buffer.dtype.lanes * lanes)
    return tvm_access_ptr(element, buffer.data, start // lanes, extent // lanes, mask)


def vector_indices(buffer: e.Buffer, begin: Any, dtype: str | None) -> tuple[e.PrimExpr, ...]:
    """The indices of a value of `dtype` that starts at `begin`, unless that is a vector already."""
    indices = tuple(map(convert, begin if isinstance(begin, tuple | list) else [begin]))
    kind = DataType(dtype or buffer.dtype)
    count, rest = divmod(kind.lanes, buffer.dtype.lanes)
    if rest or kind.scalar is not buffer.dtype.scalar or (count > 1 and not indices):
        raise InvalidTypeError(f"buffer {buffer.name!r} holds {buffer.dtype}, not {kind}")
    if count == 1 or indices[-1].dtype.lanes > 1:
        return indices
    return (*indices[:-1], e.Ramp(indices[-1], const(1, indices[-1].dtype), count))


def sliced(buffer: e.Buffer, items: Sequence[Any]) -> Any:
    """`buffer[items]`, where some are slices: a vector load if it can be, or else a region."""
    from tensormill.tir.arith import Analyzer
    from tensormill.tir.stmt import BufferRegion

    buffer.require_rank(items)
    region, steps = [], []
    for item, size in zip(items, buffer.shape):
        if type(item) is not slice:
            region.append(e.Range.from_min_extent(item, 1))
            steps.append(1)
            continue
        start = 0 if item.start is None else item.start
        span = e.Range.between(start, size if item.stop is None else item.stop)
        region.append(span.replace(extent=Analyzer().simplify(span.extent)))
        steps.append(const_int(convert(1 if item.step is None else item.step)) or 0)
    last, step = region[-1], steps[-1]
    length = const_int(last.extent) or 0
    if length > 0 and step > 0 and not any(type(item) is slice for item in items[:-1]):
        lanes = -(-length // step)
        index = last.min if lanes == 1 else e.Ramp(last.min, const(step, last.min.dtype), lanes)
        return e.BufferLoad(buffer, (*items[:-1], index))
    if any(step != 1 for step in steps):
        raise InvalidValueError(
            f"a slice of {buffer.name!r} with a step must be the only slice and the last index, "
            "with a positive constant length and step"
        )
    return BufferRegion(buffer, tuple(region))

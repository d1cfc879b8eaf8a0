"""Declaring buffers, and storing to them."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tensormill import tir
from tensormill.base.dtype import HANDLE, INT32
from tensormill.base.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tensormill.ir import Span, walk
from tensormill.script.ir_builder.base import IRBuilder, place
from tensormill.script.ir_builder.tir import values
from tensormill.script.ir_builder.tir.blocks import BlockFrame
from tensormill.script.ir_builder.tir.frames import WrappingFrame, emit
from tensormill.script.ir_builder.tir.functions import PrimFuncFrame
from tensormill.script.ir_builder.tir.regions import as_region, subscript
from tensormill.script.ir_builder.tir.statements import IfFrame
from tensormill.tir import op, stmt


def buffer(
    shape: Any,
    dtype: str = "float32",
    data: tir.Var | None = None,
    strides: Sequence[Any] | None = None,
    elem_offset: Any = None,
    scope: str | None = None,
    align: int = 0,
    offset_factor: int = 0,
    buffer_type: str = "",
    axis_separators: Sequence[int] | None = None,
) -> tir.Buffer:
    """A buffer, not yet declared. A string in `strides` is a new variable of that name.

    With an `offset_factor`, the offset is a new variable. `align` is a hint.
    """
    if buffer_type not in ("", "default") or axis_separators:
        raise UnsupportedError("buffer_type and axis_separators are not supported")
    if data is not None and not (isinstance(data, tir.Var) and data.dtype is HANDLE):
        raise InvalidTypeError(f"a buffer's data must be a handle variable, not {data}")
    extents = _extents(shape)
    index_type = extents[0].dtype if extents else INT32
    steps = tuple(
        tir.Var(each, index_type) if isinstance(each, str) else values.integer(each, "a stride")
        for each in strides or ()
    )
    if steps and len(steps) != len(extents):
        raise InvalidValueError(f"{len(steps)} strides were given for {len(extents)} dimensions")
    offset: tir.PrimExpr | None
    if elem_offset is None:
        offset = tir.Var("", index_type) if offset_factor else None
    else:
        is_zero = type(elem_offset) is int and elem_offset == 0
        offset = None if is_zero else values.integer(elem_offset, "elem_offset")
    return tir.Buffer(
        tir.Var("", HANDLE) if data is None else data, values.dtype_of(dtype), extents, "",
        storage_scope=scope or _scope_of(data), strides=steps, elem_offset=offset,
    )  # fmt: skip


def _extents(shape: Any) -> tuple[tir.PrimExpr, ...]:
    given = shape if isinstance(shape, tuple | list) else (shape,)
    extents = tuple(values.integer(extent, "a dimension") for extent in given)
    for extent in extents:
        if isinstance(extent, tir.IntImm) and extent.value < 0:
            raise InvalidValueError(f"a dimension cannot be negative, as {extent.value} is")
    return extents


def _scope_of(data: tir.Var | None) -> str:
    frames = IRBuilder.current().frames if IRBuilder.is_in_scope() else []
    owners = (f for f in frames if isinstance(f, AllocateFrame) and f.value is data)
    return next((frame.scope for frame in owners), "global")


class _BufferType:
    """`T.Buffer(shape, dtype)`, or the older `T.Buffer[shape, dtype]`."""

    __call__ = staticmethod(buffer)

    def __getitem__(self, keys: Any) -> tir.Buffer:
        has_dtype = isinstance(keys, tuple) and len(keys) == 2 and isinstance(keys[1], str)
        return buffer(*keys) if has_dtype else buffer(keys)


Buffer = _BufferType()


def match_buffer(
    param: Any, shape: Any = None, dtype: str | None = None, *args: Any, **options: Any
) -> tir.Buffer:
    """A buffer over a handle parameter or, in a block, over a region. See `buffer` for options."""
    frame = IRBuilder.current().innermost()
    if not isinstance(param, tir.Var):
        source = as_region(param)
        if not isinstance(frame, BlockFrame):
            raise InvalidValueError("T.match_buffer of a region belongs directly in a block")
        shape = [each.extent for each in source.region] if shape is None else shape
        view = buffer(shape, dtype or source.buffer.dtype, *args, **options)
        frame.match_buffers.append(tir.MatchBufferRegion(view, source, span=frame.builder.span))
        return view
    if not isinstance(frame, PrimFuncFrame):
        raise InvalidValueError("T.match_buffer of a parameter belongs directly in its function")
    if param.dtype is not HANDLE or not any(param is each for each in frame.params):
        raise InvalidTypeError(f"{param.name!r} is not a parameter of type T.handle")
    if param in frame.buffer_map:
        raise InvalidValueError(f"{param.name!r} is already matched to a buffer")
    if shape is None:
        raise InvalidValueError(f"T.match_buffer needs the shape of {param.name!r}")
    frame.buffer_map[param] = made = buffer(shape, dtype or "float32", *args, **options)
    bound = {each.value for each in frame.builder.frames if isinstance(each.value, tir.Var)}
    for var in bound.intersection(walk(made, tir.Var)):
        raise InvalidValueError(
            f"the shape of a parameter cannot use {var.name!r}, which the body computes",
            hint=f"write {var.name} = T.meta_var(...), or define it outside the function",
        )
    return made


def alloc_buffer(*args: Any, **options: Any) -> tir.Buffer:
    """A buffer with storage of its own, for the enclosing block or function. See `buffer`."""
    made, builder = buffer(*args, **options), IRBuilder.current()
    used = {var for extent in made.shape for var in walk(extent, tir.Var)}
    for frame in reversed(builder.frames):
        if isinstance(frame, BlockFrame | PrimFuncFrame):
            frame.alloc_buffers.append(made)
            return made
        is_passable = frame.is_trailing or isinstance(frame, IfFrame)
        if not is_passable or frame.value in used:
            break
    # Further out, the iterations of a loop would share it, or its size would not be known.
    return WrappingFrame(lambda body: stmt.allocate(made, body), made).enter_trailing()


def decl_buffer(*args: Any, **options: Any) -> WrappingFrame:
    """Declare a buffer over `data`; without `data`, over new storage. See `buffer`."""
    made = buffer(*args, **options)
    if (args[2] if len(args) > 2 else options.get("data")) is None:
        return WrappingFrame(lambda body: stmt.allocate(made, body), made)
    return declare(made)


def declare(view: tir.Buffer) -> WrappingFrame:
    return WrappingFrame(lambda body: tir.DeclBuffer(view, body), view)


class AllocateFrame(WrappingFrame):
    scope: str


def allocate(
    extents: Any,
    dtype: str,
    scope: str = "global",
    condition: Any = True,
    annotations: Mapping[str, Any] | None = None,
) -> AllocateFrame:
    """New storage. The value is its address, for `decl_buffer(..., data=)`."""
    data, shape, kind = tir.Var("", HANDLE), _extents(extents), values.dtype_of(dtype)
    when, notes = values.condition(True if condition is None else condition), annotations or {}
    frame = AllocateFrame(
        lambda body: tir.Allocate(data, kind, shape, when, body, notes, scope or "global"), data
    )
    frame.scope = scope or "global"
    return frame


def buffer_store(buffer: tir.Buffer, value: Any, indices: Any, predicate: Any = None) -> None:
    """`buffer[indices] = value`. The value is cast to the buffer's dtype, and broadcast."""
    if not isinstance(buffer, tir.Buffer):
        raise InvalidTypeError(f"only a buffer can be stored to, not a {type(buffer).__name__}")
    element: Any = values.operand(subscript(buffer, indices))
    given = values.operand(value).dtype if not isinstance(value, int) else element.dtype
    if given.lanes not in (1, element.dtype.lanes) or (given is HANDLE) != (buffer.dtype is HANDLE):
        raise InvalidTypeError(f"cannot store {given} in {element.dtype} of {buffer.name!r}")
    if given.is_float and not buffer.dtype.is_float:
        at = IRBuilder.current().span or Span("<builder>")
        warning = f"storing {given} in {buffer.name!r} casts it to {buffer.dtype}"
        warnings.warn_explicit(warning, UserWarning, at.source_name, at.line)
    mask = None if predicate is None else op.convert(predicate)
    store = tir.BufferStore(buffer, values.as_dtype(value, element.dtype), element.indices, mask)
    emit(place(store, IRBuilder.current().span))

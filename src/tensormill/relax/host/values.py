"""What the host lowering knows of a value, and how any value gets into a box.

Scalars, shapes and tuples are taken apart at compile time, and a tensor is just an address. A value
needs a box only where paths join, where a function is called, and where Python sees it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tensormill.lowering import words as w
from tensormill.lowering.structures import write_argument
from tensormill.relax.base import StructInfo
from tensormill.relax.host import routines
from tensormill.relax.host.frame import Frame, Owned
from tensormill.relax.struct_info import ObjectStructInfo
from tensormill.runtime.graph_abi import Holds, Source
from tensormill.tir import Evaluate, PrimExpr


@dataclass(eq=False)
class Borrowed:
    """The memory of a constant, or of the entry point's parameter at `position`."""

    address: PrimExpr
    source: Source
    position: int = 0
    is_written: bool = False
    is_boxed: bool = False


@dataclass(frozen=True, eq=False)
class Held:
    """A tensor, or any value in a box. It is certain to fit `info`."""

    info: Any
    memory: Owned | Borrowed
    is_view: bool = False  # then the box of `memory` has another shape


@dataclass(frozen=True, eq=False)
class Scalar:
    value: PrimExpr


@dataclass(frozen=True, eq=False)
class Sizes:
    extents: Sequence[PrimExpr]


@dataclass(frozen=True, eq=False)
class Fields:
    fields: Sequence[Value]


@dataclass(frozen=True, eq=False)
class Literal:
    """None, or what is given by its text."""

    held: Holds
    text: str | None = None


@dataclass(frozen=True, eq=False)
class Closure:
    number: int
    captured: Sequence[Value] = ()


Value: TypeAlias = Held | Scalar | Sizes | Fields | Literal | Closure
NO_VALUE = Fields(())


def leaves_in(value: Value) -> Iterator[Value]:
    if isinstance(value, Fields):
        for field in value.fields:
            yield from leaves_in(field)
    else:
        yield value


def new_held(frame: Frame, info: StructInfo | None = None) -> tuple[Held, int]:
    """A value, and the register in which the current step must put a reference to its box."""
    owned, register = frame.new_reference()
    return Held(info or ObjectStructInfo(), owned), register


def shared(frame: Frame, box: PrimExpr) -> Held:
    """The value of a box that belongs to another."""
    value, register = new_held(frame)
    frame.emit(frame.write(register, box), w.retain(frame.read(register)))
    return value


def data_of(frame: Frame, tensor: Held) -> PrimExpr:
    memory = tensor.memory
    return frame.address_of(memory) if isinstance(memory, Owned) else memory.address


def box_of(frame: Frame, value: Value) -> PrimExpr:
    """A box that lasts until the end of the current step."""
    if isinstance(value, Held) and isinstance(value.memory, Owned) and not value.is_view:
        return frame.box_of(value.memory)
    _, register = frame.new_reference()
    _fill(frame, register, value)
    return frame.read(register)


def reference_to(frame: Frame, value: Value, register: int | None = None) -> PrimExpr:
    """A reference to a box, which someone must release. It goes into `register`, if given."""
    if isinstance(value, Held) and isinstance(value.memory, Owned) and not value.is_view:
        frame.emit(w.retain(box := frame.box_of(value.memory)))
        if register is not None:
            frame.emit(frame.write(register, box))
        return box
    register = frame.new_register() if register is None else register
    _fill(frame, register, value)
    return frame.read(register)


def _fill(frame: Frame, register: int, value: Value) -> None:
    def new(held: Holds, payload: Any = 0, items: Sequence[Any] = ()) -> None:
        frame.emit(frame.new_box(register, held, payload, items))

    match value:
        case Scalar(number):
            new(Holds.NOTHING)
            frame.emit(
                *map(Evaluate, write_argument(w.as_argument(frame.read(register)), 0, number))
            )
        case Sizes(extents):
            new(Holds.SHAPE, items=extents)
        case Fields(fields):
            new(Holds.TUPLE, items=[reference_to(frame, field) for field in fields])
        case Closure(number, captured):
            new(Holds.CLOSURE, number, [reference_to(frame, each) for each in captured])
        case Literal(held, text):
            new(held, 0 if text is None else text)
        case Held(info, memory):
            if isinstance(memory, Borrowed):
                source, memory.is_boxed = memory.source, True
                new(Holds.TENSOR, memory.position, info.shape.values)
            else:
                source = Source.VIEW
                new(Holds.TENSOR, frame.box_of(memory), info.shape.values)
            box, data = frame.read(register), data_of(frame, value)
            frame.emit(routines.describe(frame.run, box, info.dtype.dlpack, source, data))


def writable(frame: Frame, tensor: Held) -> Held:
    """`tensor`, or a copy if it is read-only: what a graph overwrites may have been folded."""
    memory = tensor.memory
    if isinstance(memory, Borrowed) and memory.source is Source.ARGUMENT:
        memory.is_written = True
        return tensor
    if isinstance(memory, Owned) and memory.tensor is not None:
        return tensor
    box = box_of(frame, tensor)
    result, register = new_held(frame, tensor.info)
    frame.emit(routines.writable(frame.run, frame.place_of(register), box))
    return result

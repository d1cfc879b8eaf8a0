"""Python values as the boxes of `graph_abi`, and back, for one call of a graph."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensormill.base import limits
from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.runtime import allocation, dlpack
from tensormill.runtime.abi import Argument, DLTensor
from tensormill.runtime.arguments import pack, unpack
from tensormill.runtime.container import ShapeTuple
from tensormill.runtime.gpu.accelerator import Accelerator
from tensormill.runtime.gpu.arrays import address_of, is_writable
from tensormill.runtime.graph_abi import WORD, Box, Holds, Run, Source
from tensormill.runtime.ndarray import Tensor, memory_of

_HEADER = ctypes.sizeof(Box)
_LAYOUT = "QiiiIQQQ8q"  # the fields of a `Box`


@dataclass(frozen=True, eq=False)
class Closure:
    """A function of a graph, with what it has captured."""

    program: Any
    number: int
    captured: tuple[Any, ...]

    def __call__(self, *args: Any) -> Any:
        return self.program.invoke(self, args)


def as_dense_tensor(value: Any, accelerator: Accelerator | None = None) -> Tensor:
    """`value` itself if generated code can use it; or else a view of it, or at worst a copy."""
    array = np.asarray(value) if isinstance(value, np.generic) else memory_of(value)
    dense = allocation.placed(array, accelerator)
    return value if isinstance(value, Tensor) and dense is array else Tensor(dense)


def _is_number(value: Any) -> bool:
    if isinstance(value, int):
        return -(2**63) <= value < 2**64
    return isinstance(value, float) or (
        isinstance(value, np.generic) and value.dtype.kind in "biuf"
    )


class Boxes:
    """A `Run`, and the Python values that its boxes stand for. Leaving it frees every box."""

    def __init__(self, program: Any) -> None:
        self.program = program
        self.run = Run(python=id(self))
        self.address = self.run.ring.previous = self.run.ring.next = ctypes.addressof(self.run)
        self.arguments: Sequence[Any] = ()  # of the entry point, after the run
        # The value of each box that Python knows, and the box's own memory if Python made it.
        self._known: dict[int, tuple[Any, Any]] = {}

    def __enter__(self) -> Boxes:
        return self

    def __exit__(self, *_: object) -> None:
        self.collect()
        address = self.run.ring.next
        while address != self.address:
            box = Box.from_address(address)
            if box.source == Source.OWN:
                allocation.take_over(box.tensor.data, self.program.accelerator)  # and drop it
            address, done = box.next, address
            allocation.free(done)
        self._known.clear()

    def collect(self) -> None:
        """Let go of the values that generated code is done with."""
        while address := self.run.dropped:
            self.run.dropped = Box.from_address(address).next
            if self._known.pop(address)[1] is None:
                allocation.free(address)

    def box(self, value: Any, within: tuple[int, ...] = ()) -> int:
        """The address of a new box, with one reference. `within` has the ids of enclosing lists."""
        if value is None:
            return self._new(value, Holds.NOTHING)
        if isinstance(value, ShapeTuple):
            return self._new(value, Holds.SHAPE, items=value)
        if isinstance(value, tuple | list) and len(within) < limits.TUPLES.most:
            if id(value) not in within:
                fields = [self.box(field, (*within, id(value))) for field in value]
                return self._new(value, Holds.TUPLE, items=fields)
        elif isinstance(value, Closure) and value.program is self.program:
            captured = [self.box(each) for each in value.captured]
            return self._new(value, Holds.CLOSURE, value.number, captured)
        elif _is_number(value):
            return self._new(value, *struct.unpack("qq", pack(value, [])))
        elif hasattr(value, "__dlpack__"):
            try:
                dense = as_dense_tensor(value, self.program.accelerator)
            except UnsupportedError:  # of a dtype or a device that only Python can use
                return self._new(value, Holds.OBJECT)
            if dense.device.accelerator() is self.program.accelerator:
                return self._new(dense, Holds.TENSOR, items=dense.shape)
        return self._new(value, Holds.OBJECT)

    def _new(self, value: Any, holds: Holds, payload: int = 0, items: Sequence[int] = ()) -> int:
        memory = (ctypes.c_int64 * (_HEADER // WORD + len(items)))()
        address, data, dtype, is_read_only = ctypes.addressof(memory), 0, 0, False
        device = self.program.device
        if holds is Holds.TENSOR:
            data, is_read_only = address_of(value.memory), not is_writable(value.memory)
            dtype = value.dtype.dlpack
        try:
            struct.pack_into(
                f"{_LAYOUT}{len(items)}q", memory, 0,
                data, device.device_type, device.device_id,
                len(items), dtype, address + _HEADER, 0, 0,
                1, holds, payload, Source.PYTHON, is_read_only, address, address, len(items),
                *items,
            )  # fmt: skip
        except struct.error:
            raise InvalidValueError(f"the shape {value} does not fit in 64 bits") from None
        self._known[address] = value, memory
        return address

    def items(self, address: int) -> list[int]:
        count = Box.from_address(address).count
        return list((ctypes.c_int64 * count).from_address(address + _HEADER))

    def value(self, address: int, copies_constants: bool = True) -> Any:
        """What a box holds. It stays valid after the box has gone."""
        if address in self._known:
            return self._known[address][0]
        box = Box.from_address(address)
        match box.holds:
            case Holds.TENSOR:
                return self._tensor(address, copies_constants)
            case Holds.SHAPE:
                return ShapeTuple(self.items(address))
            case Holds.TUPLE | Holds.CLOSURE:
                return self._container(address, copies_constants)
            case Holds.BOOL | Holds.INTEGER | Holds.UNSIGNED | Holds.REAL:
                return unpack(Argument.from_address(address + Box.holds.offset))
            case Holds.NOTHING:
                return None
        text = ctypes.string_at(box.payload).decode()
        if box.holds == Holds.NAME:
            return self.program.packed_function(text)
        return DataType(text) if box.holds == Holds.DTYPE else text

    def _container(self, root: int, copies_constants: bool) -> Any:
        """A loop can nest tuples to any depth, so this keeps a stack of its own."""
        made: dict[int, Any] = {}

        def is_open(address: int) -> bool:
            is_container = Box.from_address(address).holds in (Holds.TUPLE, Holds.CLOSURE)
            return is_container and address not in made and address not in self._known

        pending = [root]
        while pending:
            items = self.items(pending[-1])
            if inner := list(filter(is_open, items)):
                pending += inner
                continue
            box = Box.from_address(address := pending.pop())
            fields = tuple(made[x] if x in made else self.value(x, copies_constants) for x in items)
            is_tuple = box.holds == Holds.TUPLE
            made[address] = fields if is_tuple else Closure(self.program, box.payload, fields)
        return made[root]

    def _tensor(self, address: int, copies_constants: bool) -> Tensor:
        box, description = Box.from_address(address), DLTensor.from_address(address)
        if box.source == Source.OWN:
            memory = allocation.take_over(description.data, self.program.accelerator)
            box.source = Source.PYTHON
            self._known[address] = (taken := Tensor(dlpack.view(description, memory))), None
            return taken
        if box.source == Source.CONSTANT:
            shared = dlpack.view(description, self.program.constants, read_only=True)
            return (
                Tensor(shared).copyto(self.program.device) if copies_constants else Tensor(shared)
            )
        if box.source == Source.VIEW:
            whole = self.value(box.payload, copies_constants)
        else:
            whole = as_dense_tensor(self.arguments[box.payload])
        shape = tuple(self.items(address))
        return whole if whole.shape == shape else Tensor(whole.memory.reshape(shape))

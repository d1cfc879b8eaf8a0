"""Where the tensors of a host function lie, and the code by which it manages them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensormill import tir
from tensormill.base.dtype import HANDLE, INT64
from tensormill.lowering import words as w
from tensormill.lowering.structures import get
from tensormill.runtime.abi import CPU, DEVICE_ALIGNMENT
from tensormill.runtime.devices import Device
from tensormill.runtime.gpu.queue_abi import CAPACITY, Queue, Service
from tensormill.runtime.graph_abi import WORD
from tensormill.tir import AssertStmt, PrimExpr, PrimFunc, Stmt, Var, builtin, op
from tensormill.tir.builtin import Field
from tensormill.tir.stmt import NO_OP, sequence

DEVICE_TYPE = "tir.device_type"  # an attribute of a host function whose tensors lie on a GPU


@dataclass(frozen=True)
class Placement:
    """The CPU's own memory."""

    device_type: int = CPU

    @staticmethod
    def on(device_type: int) -> Placement:
        return Placement() if device_type == CPU else GpuPlacement(device_type)

    @staticmethod
    def of(func: PrimFunc) -> Placement:
        return Placement.on(func.attrs.get(DEVICE_TYPE, CPU))

    @property
    def device_id(self) -> PrimExpr:
        return op.int64(0)

    def check(self, tensor: PrimExpr, label: str, data: PrimExpr) -> list[Stmt]:
        """That the DLTensor at `tensor`, whose elements start at `data`, can be used."""
        given = get(INT64, tensor, Field.DEVICE_TYPE)
        message = f"{label} must be on the CPU, and is on {{0:device}}"
        return [AssertStmt(given == CPU, message, shown=(given,))]

    def allocate(self, size: PrimExpr) -> PrimExpr:
        """The address of memory that `free`, or the caller, will free."""
        return op.call(HANDLE, builtin.ALLOCATE_OUTPUT, size)

    def free(self, address: PrimExpr) -> Stmt:
        return tir.Evaluate(op.call_extern("void", "free", address))

    def reserve_arena(self, size: PrimExpr) -> tuple[Stmt, PrimExpr]:
        """A statement, and then the memory that it took."""
        return NO_OP, op.call(HANDLE, builtin.RESERVE_ARENA, size)

    def copy(self, destination: PrimExpr, source: PrimExpr, size: PrimExpr) -> Stmt:
        return w.effect(builtin.COPY_BYTES, destination, source, size)

    def fetch(self, address: PrimExpr, size: int) -> tuple[Stmt, PrimExpr]:
        """A statement, and then where the CPU can read the element at `address`."""
        return NO_OP, address

    def enter_site(self, site: PrimExpr) -> Stmt:
        """For the failures that come to light after a kernel's call has returned."""
        return NO_OP

    def wait(self) -> Stmt:
        return NO_OP


class GpuPlacement(Placement):
    """See `runtime.gpu.queue_abi`."""

    @property
    def device_id(self) -> PrimExpr:
        return w.get(_queue(), Queue.device_id)

    def check(self, tensor: PrimExpr, label: str, data: PrimExpr) -> list[Stmt]:
        kind, index = (get(INT64, tensor, each) for each in (Field.DEVICE_TYPE, Field.DEVICE_ID))
        elsewhere = (
            f"{label} must be on {Device(self.device_type).type}:{{2}}, and is on "
            "{0:device}:{1}; copy it there with runtime.tensor(data, device)"
        )
        is_here = op.all(kind == self.device_type, index == self.device_id)
        is_aligned = op.truncmod(w.as_word(data), DEVICE_ALIGNMENT) == 0
        return [
            AssertStmt(is_here, elsewhere, shown=(kind, index, self.device_id)),
            AssertStmt(is_aligned, f"{label} must start at a multiple of {DEVICE_ALIGNMENT} bytes"),
        ]

    def allocate(self, size: PrimExpr, service: Service = Service.ALLOCATE) -> PrimExpr:
        return w.pointer(op.call_packed(service.value, size, dtype="int64"))

    def free(self, address: PrimExpr) -> Stmt:
        return _ask(Service.FREE, address)

    def reserve_arena(self, size: PrimExpr) -> tuple[Stmt, PrimExpr]:
        return self._reserve(Queue.arena, size)

    def reserve_scratch(self, size: PrimExpr) -> tuple[Stmt, PrimExpr]:
        return self._reserve(Queue.scratch, size)

    def _reserve(self, region: Any, size: PrimExpr) -> tuple[Stmt, PrimExpr]:
        has = w.load(_queue(), region.offset // WORD + 1)
        grow = w.when(has < size, _ask(Service.GROW, region.offset, size))
        return grow, w.pointer(w.get(_queue(), region))

    def copy(self, destination: PrimExpr, source: PrimExpr, size: PrimExpr) -> Stmt:
        return _record(0, [destination, source, size])

    def launch(self, kernel: str, args: Sequence[PrimExpr]) -> Stmt:
        return _record(kernel, args)

    def fetch(self, address: PrimExpr, size: int) -> tuple[Stmt, PrimExpr]:
        return _ask(Service.READ, address, size), w.pointer(_queue() + Queue.element.offset)

    def enter_site(self, site: PrimExpr) -> Stmt:
        return w.put(_queue(), Queue.site, site)

    def wait(self) -> Stmt:
        return _ask(Service.WAIT)


def _queue() -> PrimExpr:
    return w.as_word(op.call(HANDLE, builtin.QUEUE))


def _ask(service: Service, *args: Any) -> Stmt:
    return tir.Evaluate(op.call_packed(service.value, *map(w.as_word, args)))


def _record(name: str | int, args: Sequence[PrimExpr]) -> Stmt:
    queue, command = Var("queue", INT64), Var("command", INT64)
    fields = [name, w.get(queue, Queue.site), *args]
    count, used = 1 + len(fields), w.get(queue, Queue.used)
    writes = [w.store(command, at, each) for at, each in enumerate([count, *fields])]
    steps = [
        w.when(used + count > CAPACITY, _ask(Service.SUBMIT)),
        tir.LetStmt(command, queue + Queue.words.offset + used * WORD, sequence(writes)),
        w.put(queue, Queue.used, used + count),
    ]
    return tir.LetStmt(queue, _queue(), sequence(steps))

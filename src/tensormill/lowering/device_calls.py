"""Spell out how the host functions of a GPU's module launch kernels and get device memory.

between = alloc(n)                  between = queue.scratch, grown to n if need be
T.launch("f_kernel", …)      ->     queue.words[queue.used …] = "f_kernel", …
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Set

from tensormill.base.dtype import HANDLE
from tensormill.base.errors import UnsupportedError
from tensormill.ir import IRModule, rewrite, rule, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.effects import EXTERN_CALLS, ONLY_READ, callee_name, written_params
from tensormill.lowering.gpu.device_function import is_device_function
from tensormill.lowering.placement import DEVICE_TYPE, GpuPlacement
from tensormill.lowering.plan_scratch import aligned, allocated_bytes, is_known_at_entry
from tensormill.runtime.gpu.queue_abi import Service
from tensormill.target import Target
from tensormill.tir import (
    Allocate,
    BufferLoad,
    BufferStore,
    Call,
    Evaluate,
    For,
    ForKind,
    LetStmt,
    PrimFunc,
    Stmt,
    Var,
    builtin,
    op,
)
from tensormill.tir.stmt import sequence, walk_statements

_PLAIN = re.compile(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)+")
_LONGEST_NAME = 120  # some drivers make a file's name of it


def kernel_identifier(name: str) -> str:
    """What a device function is called in its own language."""
    if _PLAIN.fullmatch(name) and len(name) <= _LONGEST_NAME:
        return name
    words = re.findall(r"[A-Za-z0-9]+", name[: _LONGEST_NAME // 2])
    return "_".join(["kernel", *words, f"{zlib.crc32(name.encode(errors='replace')):08x}"])


def LowerDeviceCalls() -> Pass:
    return Pass("tir.LowerDeviceCalls", _lower_device_calls)


def _lower_device_calls(mod: IRModule) -> IRModule:
    target = Target.current(allow_none=False)
    assert target is not None
    placement, functions = GpuPlacement(target.kind.default_device_type), mod.functions_of(PrimFunc)
    written, mod = written_params(functions), mod.clone()
    for name, func in functions.items():
        if not is_device_function(func) and DEVICE_TYPE not in func.attrs:
            only_read = tuple(at for at in range(len(func.params)) if at not in written[name])
            attrs = {**func.attrs, DEVICE_TYPE: placement.device_type, ONLY_READ: only_read}
            mod[name] = func.replace(body=_lowered(func, placement), attrs=attrs)
    return mod


def _lowered(func: PrimFunc, placement: GpuPlacement) -> Stmt:
    on_device, scratch, total = _device_allocations(func), Var("scratch", HANDLE), op.int64(0)
    _require_no_extern_use(func, {*on_device, *func.buffer_map, *(b.data for b in func.buffers)})
    # A function that it calls would get the same scratch.
    has_scratch = not any(call.op is builtin.CALL_FUNCTION for call in walk(func.body, Call))

    @rule
    def record_launch(stmt: Evaluate) -> Stmt | None:
        if not isinstance(call := stmt.value, Call) or call.op is not builtin.LAUNCH:
            return None
        return placement.launch(kernel_identifier(callee_name(call)), call.args[1:])

    @rule
    def keep_in_order(loop: For) -> For | None:
        return loop.replace(kind=ForKind.SERIAL) if loop.kind is ForKind.PARALLEL else None

    @rule
    def place(stmt: Allocate) -> Stmt | None:
        nonlocal total
        if (var := stmt.buffer_var) not in on_device:
            return None
        size = allocated_bytes(stmt)
        if has_scratch and is_known_at_entry(size, func):
            offset, total = total, total + aligned(size)
            return LetStmt(var, op.byte_offset(scratch, offset), stmt.body)
        memory = placement.allocate(size, Service.BORROW)
        return LetStmt(var, memory, sequence([stmt.body, placement.free(var)]))

    body = rewrite(func.body, [record_launch, keep_in_order, place])
    if not any(var is scratch for var in walk(body, Var)):
        return body
    growing, memory = placement.reserve_scratch(total)
    return sequence([growing, LetStmt(scratch, memory, body)])


def _device_allocations(func: PrimFunc) -> set[Var]:
    """All but those that the host function itself loads or stores."""
    kinds: tuple[type[BufferLoad | BufferStore], ...] = (BufferLoad, BufferStore)
    calls = (call for call in walk(func.body, Call) if call.op is builtin.ADDRESS_OF)
    addressed = {id(call.args[0]) for call in calls}
    own = {each.buffer.data for each in walk(func.body, kinds) if id(each) not in addressed}
    return {each.buffer_var for each in walk_statements(func.body, Allocate)} - own


def _require_no_extern_use(func: PrimFunc, on_device: Set[Var]) -> None:
    for call in walk(func.body, Call):
        if call.op in EXTERN_CALLS and not on_device.isdisjoint(walk(call, Var)):
            raise UnsupportedError(
                f"the C function {callee_name(call)!r} runs on the CPU, and gets a tensor of a GPU",
                hint="call it inside a bound loop, or use a packed function", at=call.span,
            )  # fmt: skip

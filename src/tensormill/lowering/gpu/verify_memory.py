"""The host cannot reach a GPU's memory, so every load and store must lie in a kernel."""

from __future__ import annotations

from tensormill.base.errors import InvalidValueError
from tensormill.ir import IRModule, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.gpu.device_function import is_device_function
from tensormill.lowering.gpu.threads import is_bound
from tensormill.tir import BufferLoad, BufferStore, PrimExpr, PrimFunc, Stmt, builtin
from tensormill.tir.definitions import match_thread_launch
from tensormill.tir.expr import Call
from tensormill.tir.scope import Scope


def VerifyMemory() -> Pass:
    def verify(mod: IRModule) -> IRModule:
        for name, func in mod.functions_of(PrimFunc).items():
            if not is_device_function(func):
                require_bound(name, func.body, Scope(func))
        return mod

    return Pass("tir.VerifyMemory", verify)


def require_bound(name: str, stmt: Stmt, scope: Scope) -> None:
    if is_bound(stmt) or match_thread_launch(stmt):
        return
    access = stmt if isinstance(stmt, BufferStore) else _first_load(stmt)
    if access is None:
        for child in stmt.children():
            if isinstance(child, Stmt):
                require_bound(name, child, scope.of_child(stmt, child))
        return
    loops, realize = scope.loops, scope.realize
    place = f"in loop {loops[0].loop_var.name!r}" if loops else "outside any loop"
    if realize is not None and realize.block.name_hint not in ("", "root"):
        place = f"in block {realize.block.name_hint!r}, {place}"
    verb = "writes" if access is stmt else "reads"
    raise InvalidValueError(
        f"{name!r} {verb} {access.buffer.name!r} {place}, which no GPU thread runs: "
        "bind a loop round it to blockIdx or threadIdx",
        hint="use Schedule.bind, or tir.transform.DefaultGPUSchedule for the whole module",
        at=(loops[0].span if loops else None) or stmt.span,
    )


def _first_load(stmt: Stmt) -> BufferLoad | None:
    for part in (child for child in stmt.children() if isinstance(child, PrimExpr)):
        addresses = {c.args[0] for c in walk(part, Call) if c.op is builtin.ADDRESS_OF}
        for load in walk(part, BufferLoad):
            if load not in addresses:
                return load
    return None

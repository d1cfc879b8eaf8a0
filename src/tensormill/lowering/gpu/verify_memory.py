"""The host cannot reach a GPU's memory, so every load and store must lie in a kernel."""

from __future__ import annotations

from collections.abc import Iterator

from tensormill.base.errors import InvalidValueError
from tensormill.ir import IRModule, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.gpu.device_function import is_device_function
from tensormill.lowering.gpu.threads import is_bound, storage_scopes
from tensormill.target import Target
from tensormill.tir import BufferLoad, BufferStore, PrimExpr, PrimFunc, Stmt, Var, builtin
from tensormill.tir.definitions import match_thread_launch
from tensormill.tir.expr import Call
from tensormill.tir.scope import Scope


def VerifyMemory() -> Pass:
    def verify(mod: IRModule) -> IRModule:
        for name, func in mod.functions_of(PrimFunc).items():
            if not is_device_function(func):
                require_bound(name, func)
        return mod

    return Pass("tir.VerifyMemory", verify)


def verify_memory(func: PrimFunc) -> bool:
    """Whether the function is fit for its "target" attribute, or the current target, if a GPU."""
    target = func.attrs.get("target") or Target.current()
    try:
        if target is not None and Target(target).gpu is not None:
            require_bound("main", func)
    except InvalidValueError:
        return False
    return True


def require_bound(name: str, func: PrimFunc) -> None:
    """The host may use only what it allocates for itself."""
    stmts = list(_on_the_host(func.body, Scope(func)))
    kernels = [stmt for stmt, _ in stmts if _is_kernel(stmt)]
    own = set(storage_scopes(func.body))
    for stmt, scope in stmts:
        for access in () if _is_kernel(stmt) else _accesses(stmt):
            data = access.buffer.data
            if data not in own or any(var is data for k in kernels for var in walk(k, Var)):
                raise _unbound(name, access, stmt, scope)


def _is_kernel(stmt: Stmt) -> bool:
    return is_bound(stmt) or match_thread_launch(stmt) is not None


def _on_the_host(stmt: Stmt, scope: Scope) -> Iterator[tuple[Stmt, Scope]]:
    yield stmt, scope
    for child in () if _is_kernel(stmt) else stmt.children():
        if isinstance(child, Stmt):
            yield from _on_the_host(child, scope.of_child(stmt, child))


def _accesses(stmt: Stmt) -> Iterator[BufferLoad | BufferStore]:
    if isinstance(stmt, BufferStore):
        yield stmt
    for part in (child for child in stmt.children() if isinstance(child, PrimExpr)):
        addresses = {c.args[0] for c in walk(part, Call) if c.op is builtin.ADDRESS_OF}
        yield from (load for load in walk(part, BufferLoad) if load not in addresses)


def _unbound(name: str, access: BufferLoad | BufferStore, stmt: Stmt, scope: Scope) -> Exception:
    loops, realize = scope.loops, scope.realize
    place = f"in loop {loops[0].loop_var.name!r}" if loops else "outside any loop"
    if realize is not None and realize.block.name_hint not in ("", "root"):
        place = f"in block {realize.block.name_hint!r}, {place}"
    verb = "writes" if access is stmt else "reads"
    return InvalidValueError(
        f"{name!r} {verb} {access.buffer.name!r} {place}, which no GPU thread runs: "
        "bind a loop round it to blockIdx or threadIdx",
        hint="use Schedule.bind, or tir.transform.DefaultGPUSchedule for the whole module",
        at=(loops[0].span if loops else None) or stmt.span,
    )

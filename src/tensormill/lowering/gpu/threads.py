"""Thread axes, and kernels: a kernel is a bound loop that no other bound loop encloses."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeGuard

from tensormill.base.dtype import INT32
from tensormill.base.errors import InvalidValueError, did_you_mean
from tensormill.ir import Node, rewrite, rule, substitute
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass
from tensormill.target import Target
from tensormill.target.gpus import Gpu
from tensormill.tir import For, ForKind, IterVar, PrimExpr, PrimFunc, Range, Stmt, Var, builtin, op
from tensormill.tir.arith import Poly
from tensormill.tir.definitions import defined_in, match_thread_launch
from tensormill.tir.scope import Scope, scoped_nodes
from tensormill.tir.stmt import Allocate, AttrStmt, Block, walk_statements

BLOCK_AXES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
THREAD_AXES = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
VIRTUAL_AXES = ("vthread", "vthread.x", "vthread.y", "vthread.z")
AXES = (*BLOCK_AXES[::-1], *THREAD_AXES[::-1], *VIRTUAL_AXES[::-1])  # outermost first


def current_gpu() -> Gpu:
    target = Target.current()
    if target is None or target.gpu is None:
        raise InvalidValueError("this pass is for a GPU", hint='run it in `with Target("cuda"):`')
    return target.gpu


def is_bound(stmt: Node) -> TypeGuard[For]:
    return isinstance(stmt, For) and stmt.kind is ForKind.THREAD_BINDING


def axis_of(loop: For) -> str:
    """Such as "threadIdx.x"; or "", if the loop is not bound."""
    return "" if loop.thread_binding is None else loop.thread_binding.thread_tag


def bound_loop(var: Var, extent: PrimExpr, axis: str, body: Stmt) -> For:
    binding = IterVar(Range.of(extent), Var(axis, var.dtype), IterVar.ThreadIndex, axis)
    return For(var, op.const(0, var.dtype), extent, ForKind.THREAD_BINDING, body, binding)


def bound_loops(scope: Scope) -> dict[str, For]:
    """For each axis, the innermost loop round `scope` that is bound to it."""
    return {axis_of(loop): loop for loop in scope.loops if is_bound(loop)}


def is_shared(storage_scope: str) -> bool:
    """Whether a buffer that a kernel allocates is one for the block, or one for each thread."""
    return storage_scope.startswith("shared")


def storage_scopes(kernel: Stmt) -> dict[Var, str]:
    """The scope of all that a kernel allocates."""
    blocks = walk_statements(kernel, Block)
    scopes = {buffer.data: buffer.scope() for block in blocks for buffer in block.alloc_buffers}
    return scopes | {a.buffer_var: a.storage_scope for a in walk_statements(kernel, Allocate)}


def own_parts(stmt: Stmt) -> list[Node]:
    """What a statement has, other than statements."""
    return [child for child in stmt.children() if not isinstance(child, Stmt)]


def thread_index(axis: str) -> PrimExpr:
    return op.call(INT32, builtin.THREAD_INDEX, axis)


@rule
def bind_from_zero(stmt: For | AttrStmt) -> Stmt | None:
    loop = match_thread_launch(stmt) or stmt
    if isinstance(loop, For) and loop.kind is ForKind.PARALLEL:
        return loop.replace(kind=ForKind.SERIAL)
    if not is_bound(loop):
        return None
    var, axis = loop.loop_var, axis_of(loop)
    if axis not in AXES:
        raise InvalidValueError(
            f"{var.name!r} is bound to {axis!r}, which is not a thread axis",
            hint=did_you_mean(axis, AXES), at=loop.span,
        )  # fmt: skip
    if loop is stmt and op.is_const(loop.min, 0):
        return None
    index = var.replace()  # an axis of `T.env_thread` may be launched many times
    body = substitute(loop.body, {var: index + loop.min})
    binding = loop.thread_binding.replace(var=var.replace(name=axis))  # type: ignore[union-attr]
    return loop.replace(
        loop_var=index, min=op.const(0, var.dtype), body=body, thread_binding=binding
    )


def kernels_in(stmt: Stmt, scope: Scope) -> Iterator[tuple[For, Scope]]:
    """Each kernel, with the scope round it."""
    if is_bound(stmt):
        yield stmt, scope
        return
    for child in stmt.children():
        if isinstance(child, Stmt):
            yield from kernels_in(child, scope.of_child(stmt, child))


def has_kernels(func: PrimFunc) -> bool:
    loops = (match_thread_launch(stmt) or stmt for stmt in walk_statements(func.body, Stmt))
    return any(is_bound(loop) and axis_of(loop) not in VIRTUAL_AXES for loop in loops)


def map_kernels(func: PrimFunc, change: Callable[[For, Scope], Stmt]) -> PrimFunc:
    def visit(stmt: Any, scope: Scope) -> Node:
        if match_thread_launch(stmt):  # a user runs one pass alone
            stmt = rewrite(stmt, [bind_from_zero])
        if is_bound(stmt):
            return change(stmt, scope)
        if not isinstance(stmt, Stmt):
            return stmt
        return stmt.map_children(lambda child: visit(child, scope.of_child(stmt, child)))

    return func.replace(body=visit(func.body, Scope(func)))


def kernel_pass(name: str, change: Callable[[For, Scope], Stmt]) -> Pass:
    return function_pass(name, lambda func: map_kernels(func, change))


def open_nest(kernel: For) -> tuple[dict[str, For], Stmt]:
    """The bound loops of a kernel whose bindings are unified, and what each thread runs."""
    nest: dict[str, For] = {}
    body: Stmt = kernel
    while is_bound(body):
        nest[axis_of(body)], body = body, body.body
    return nest, body


def close_nest(nest: dict[str, For], body: Stmt) -> Stmt:
    for loop in reversed(nest.values()):
        body = loop.replace(body=body)
    return body


def inside_nest(nest: dict[str, For], scope: Scope) -> Scope:
    for loop in nest.values():
        scope = Scope(loop, scope)
    return scope


def launch_extents(kernel: For, scope: Scope) -> dict[str, Poly]:
    """For each axis, what its longest loop needs, in terms that the host knows."""
    extents: dict[str, Poly] = {}
    for loop, around in scoped_nodes(kernel, scope):
        if is_bound(loop):
            axis, most = axis_of(loop), _most_iterations(loop, around, kernel)
            extents[axis] = scope.analyzer.maximum(extents.get(axis, most), most)
    return {axis: extents[axis] for axis in AXES if axis in extents}


def _most_iterations(loop: For, scope: Scope, kernel: For) -> Poly:
    analyzer, axis = scope.analyzer, axis_of(loop)
    extent = analyzer.poly(loop.extent)
    if axis not in BLOCK_AXES:
        most = analyzer.interval(extent)[1]
        if isinstance(most, int):
            return Poly.of(max(most, 1))
        raise InvalidValueError(
            f"{loop.loop_var.name!r} is bound to {axis}, but its extent {loop.extent} "
            "has no constant limit",
            hint="split it by a constant, and bind the outer loop to blockIdx", at=loop.span,
        )  # fmt: skip
    inner = set() if extent.constant is not None else defined_in(kernel)
    extremes = analyzer.extremes(extent, inner)
    if extremes is None or not inner.isdisjoint(extremes[1].variables):
        raise InvalidValueError(
            f"cannot bind {loop.loop_var.name!r} to {axis}: "
            f"its extent {loop.extent} is not known before the launch",
            at=loop.span,
        )
    return extremes[1]

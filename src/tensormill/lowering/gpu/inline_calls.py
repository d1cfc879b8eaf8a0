"""Write out in each kernel the functions that it calls, and drop those that nothing else needs.

def twice(x): return x * 2                  for t in threadIdx.x(8):
for t in threadIdx.x(8):            ->          B[t] = let x = A[t] in x * 2
    B[t] = twice(A[t])
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from tensormill.base.dtype import HANDLE
from tensormill.base.errors import InvalidTypeError, UnsupportedError
from tensormill.ir import IRModule, Node, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import bind_all
from tensormill.lowering.effects import callee_name, callees
from tensormill.lowering.gpu.threads import is_bound
from tensormill.tir import Buffer, BufferLoad, Call, PrimExpr, Var, builtin, op
from tensormill.tir.definitions import fresh_copy, match_thread_launch
from tensormill.tir.expr import Let
from tensormill.tir.layout import flat_position
from tensormill.tir.stmt import (
    BlockRealize,
    DeclBuffer,
    Evaluate,
    IfThenElse,
    LetStmt,
    PrimFunc,
    Stmt,
    statements,
)


def InlineDeviceCalls() -> Pass:
    return Pass("tir.InlineDeviceCalls", _inline_calls)


def _inline_calls(mod: IRModule) -> IRModule:
    functions, mod = mod.functions_of(PrimFunc), mod.clone()
    if len(functions) == 1:
        return mod
    inliner = _Inliner(functions)
    for name, func in functions.items():
        mod[name] = func.with_body(inliner.outside(func.body, (name,)))
    private = {name for name in inliner.inlined if "global_symbol" not in functions[name].attrs}
    needed = [name for name in functions if name not in private]
    for name in needed:
        needed += sorted(callees(mod[name]) & private - set(needed))
    for name in private.difference(needed):
        del mod[name]
    return mod


class _Inliner:
    def __init__(self, functions: Mapping[str, PrimFunc]) -> None:
        self.functions = functions
        self.inlined: set[str] = set()

    def outside(self, stmt: Any, callers: Sequence[str]) -> Any:
        if not isinstance(stmt, Stmt):
            return stmt
        if is_bound(match_thread_launch(stmt) or stmt):
            return self.inside(stmt, callers) if any(map(self._is_ours, walk(stmt, Call))) else stmt
        return stmt.map_children(lambda child: self.outside(child, callers))

    def _is_ours(self, call: Node) -> bool:
        is_named = isinstance(call, Call) and call.op in (
            builtin.CALL_FUNCTION,
            builtin.CALL_EXTERN,
        )
        return is_named and callee_name(call) in self.functions  # type: ignore[arg-type]

    def inside(self, node: Any, callers: Sequence[str]) -> Any:
        call: Any = node.value if isinstance(node, Evaluate) else node
        if not self._is_ours(call):
            return node.map_children(lambda child: self.inside(child, callers))
        name = callee_name(call)
        if name in callers:
            raise _refusal(call, "it calls itself")
        self.inlined.add(name)
        callee = self.functions[name]
        scalars, views = _arguments(call.map_children(lambda c: self.inside(c, callers)), callee)
        renamed = {var: var.replace() for var in scalars}
        body = self.inside(fresh_copy(callee.body), (*callers, name))
        values = {renamed[var]: value for var, value in scalars.items()}
        if any(each.op is builtin.RET for each in walk(body, Call)):
            result = _returned(statements(body), call)
            result = substitute(result, {**renamed, **views})
            for var, value in reversed(values.items()):
                result = Let(var, value, result)
            return result if call is node else Evaluate(result)
        if call is node:
            raise _refusal(call, "it returns nothing, but its value is used")
        body = functools.reduce(lambda inner, b: DeclBuffer(b, inner), callee.buffers, body)
        return bind_all(values, substitute(substitute(body, views), renamed))


def _refusal(call: Call, reason: str) -> UnsupportedError:
    return UnsupportedError(f"a kernel cannot call {callee_name(call)!r}: {reason}", at=call.span)


def _arguments(call: Call, callee: PrimFunc) -> tuple[dict[Var, PrimExpr], dict[Any, Any]]:
    """The value of each scalar parameter, and what stands for each buffer and its address."""
    args, scalars, views = call.args[1:], {}, dict[Any, Any]()
    if len(args) != len(callee.params):
        raise InvalidTypeError(
            f"{callee_name(call)!r} takes {len(callee.params)} arguments, not {len(args)}",
            at=call.span,
        )
    if callee.shape_vars:
        raise _refusal(call, f"its size {callee.shape_vars[0].name!r} is not a parameter")
    for param, arg in zip(callee.params, args):
        if (param.dtype is HANDLE) != (arg.dtype is HANDLE):
            raise _refusal(call, f"its {param.name!r} is a {param.dtype}, not a {arg.dtype}")
        if param in callee.buffer_map:
            buffer = callee.buffer_map[param]
            views[buffer] = _view(buffer, arg, call)
            views[buffer.data] = views[buffer].data
        elif param.dtype is HANDLE:
            views[param] = _view(op.decl_buffer(1, name=param.name), arg, call, at_start=True).data
        else:
            scalars[param] = op.cast(arg, param.dtype)
    return scalars, views


def _view(buffer: Buffer, address: PrimExpr, call: Call, at_start: bool = False) -> Buffer:
    match address:
        case Var():
            return buffer.replace(data=address)
        case Call(op=builtin.ADDRESS_OF, args=(BufferLoad(source, indices),)):
            if source.dtype is buffer.dtype and buffer.elem_offset is None and not at_start:
                return buffer.replace(data=source.data, elem_offset=flat_position(source, indices))
    raise _refusal(call, f"{buffer.name!r} must be a buffer, or start at an element of its dtype")


def _returned(stmts: Sequence[Stmt], call: Call) -> PrimExpr:
    """The value that these statements return, if that is all they do."""
    match stmts:
        case [Evaluate(Call(op=builtin.RET, args=(value,))), *_]:
            return op.cast(value, call.dtype)
        case [LetStmt(var, value, body), *rest]:
            return Let(var, value, _returned([*statements(body), *rest], call))
        case [IfThenElse(condition, then_case, else_case), *rest]:
            sides = (statements(side) if side else () for side in (then_case, else_case))
            return op.if_then_else(condition, *(_returned([*s, *rest], call) for s in sides))
        case [BlockRealize((), _, block)] if not block.alloc_buffers:
            return _returned(statements(block.body), call)
    raise _refusal(call, "it returns a value, and does more than bind and branch")

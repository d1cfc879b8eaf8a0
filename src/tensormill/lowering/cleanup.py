"""Small passes that tidy a function, or choose and label the functions of a module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensormill.ir import IRModule, Node, rewrite, rule, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass, has_effect
from tensormill.lowering.simplify import is_removable
from tensormill.lowering.user_passes import prim_func_pass
from tensormill.target import Target
from tensormill.tir import PrimExpr, Var, op
from tensormill.tir.definitions import defined_by
from tensormill.tir.stmt import (
    NO_OP,
    Allocate,
    AssertStmt,
    AttrStmt,
    Block,
    DeclBuffer,
    Evaluate,
    For,
    IfThenElse,
    LetStmt,
    PrimFunc,
    SeqStmt,
    Stmt,
    While,
    is_no_op,
    sequence,
    walk_statements,
)


def RemoveNoOp() -> Pass:
    """Delete statements that have no effect, and bindings and storage that nothing uses."""
    rules = [drop_idle_value, drop_idle_loop, drop_idle_branch, drop_unused, flatten_sequence]
    return function_pass("RemoveNoOp", lambda func: rewrite(func, rules))


@rule
def drop_idle_value(stmt: Evaluate) -> Stmt | None:
    return None if has_effect(stmt.value) else NO_OP


@rule
def drop_idle_loop(loop: For | While) -> Stmt | None:
    if isinstance(loop, While):
        return NO_OP if op.is_const(loop.condition, 0) else None
    is_empty = op.is_const(loop.extent <= 0, 1) and not any(walk_statements(loop, Block))
    return NO_OP if (is_empty or is_no_op(loop.body)) and is_removable(loop) else None


@rule
def drop_idle_branch(stmt: IfThenElse) -> Stmt | None:
    condition = stmt.condition
    if op.const_int(condition) is not None:
        return stmt.then_case if condition else stmt.else_case or NO_OP
    if is_no_op(stmt.else_case):
        is_idle = is_no_op(stmt.then_case) and not has_effect(condition)
        return NO_OP if is_idle else stmt.replace(else_case=None)
    if is_no_op(stmt.then_case):
        return IfThenElse(op.logical_not(condition), stmt.else_case or NO_OP, span=stmt.span)
    return None


@rule
def drop_unused(stmt: LetStmt | Allocate | DeclBuffer | AttrStmt) -> Stmt | None:
    match stmt:
        case AttrStmt():
            is_used = not is_no_op(stmt.body)
        case DeclBuffer():
            is_used = any(part is stmt.buffer for part in walk(stmt.body, Node))
        case _:
            is_used = not set(defined_by(stmt)).isdisjoint(walk(stmt.body, Var))
    operands = (child for child in stmt.children() if not isinstance(child, Stmt))
    return None if is_used or any(map(has_effect, operands)) else stmt.body


@rule
def flatten_sequence(stmt: SeqStmt) -> Stmt:
    return sequence(stmt.seq)


def SkipAssert() -> Pass:
    """Delete the assertions."""
    return function_pass(
        "SkipAssert", lambda func: rewrite(func, [drop_assertion, flatten_sequence])
    )


@rule
def drop_assertion(stmt: AssertStmt) -> Stmt:
    return stmt.body or NO_OP


def ConvertSSA() -> Pass:
    """Give a variable of its own to each definition that repeats one."""
    return function_pass("ConvertSSA", _convert_to_ssa)


def _convert_to_ssa(func: PrimFunc) -> PrimFunc:
    seen = {*func.params, *func.shape_vars, *(buffer.data for buffer in func.buffers)}

    def visit(current: Any) -> Node:
        if not isinstance(current, Stmt | PrimExpr):
            return current
        own = defined_by(current)
        renamed = {var: var.replace() for var in own if var in seen}
        seen.update(own, renamed.values())
        return (_rename(current, renamed) if renamed else current).map_children(visit)

    return func.replace(body=visit(func.body))


def _rename(definition: Any, renamed: dict[Var, Var]) -> Any:
    """What a definition evaluates first still means the outer variables."""
    kept = ("min", "extent", "step", "value", "extents", "condition")
    outside = {name: getattr(definition, name) for name in kept if hasattr(definition, name)}
    result = substitute(definition, renamed).replace(**outside)
    return result.replace(uid=0) if isinstance(result, Block) else result


def Apply(ftransform: Callable[[PrimFunc], PrimFunc]) -> Pass:
    """Apply a function to each PrimFunc."""
    return prim_func_pass(lambda func, mod, context: ftransform(func), opt_level=0, name="Apply")


def Filter(fcond: Callable[[PrimFunc], bool]) -> Pass:
    """Drop the PrimFuncs for which `fcond` is false."""

    def keep_chosen(mod: IRModule) -> IRModule:
        result = mod.clone()
        for name, func in mod.functions_of(PrimFunc).items():
            if not fcond(func):
                del result[name]
        return result

    return Pass("tir.Filter", keep_chosen)


def BindTarget(target: Target | str) -> Pass:
    """Give the attribute "target" to each PrimFunc that has none."""
    bound = Target(target)
    return function_pass(
        "BindTarget",
        lambda func: func if "target" in func.attrs else func.with_attr("target", bound),
    )

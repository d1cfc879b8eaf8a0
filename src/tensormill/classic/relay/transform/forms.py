"""Passes that change how a program is laid out in functions and bindings."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensormill.classic.relay import expr as e
from tensormill.classic.relay.analysis import all_global_vars
from tensormill.classic.relay.rewriting import inlined, is_group, rewritten, without_lets
from tensormill.classic.relay.scopes import Placement, Scope
from tensormill.classic.relay.transform.folding import is_inlinable
from tensormill.classic.relay.transform.infer_type import builtin_pass, typed
from tensormill.ir import GlobalVar, IRModule, walk
from tensormill.ir.transform import Pass, map_functions


def ToANormalForm() -> Pass:
    """Bind each value with a `Let`, in the innermost scope that holds all of its uses."""
    return builtin_pass("ToANormalForm", 1, ToANormalFormExpr)


def ToANormalFormExpr(expr: e.Expr) -> e.Expr:
    placement = Placement(expr, lambda x: x is not expr and is_group(x))
    names: dict[Any, Any] = {}
    owners = {let.value: var for var, let in placement.lets.items()}

    def name(part: Any) -> Any:
        return names.get(part, part)

    def value_of(old: Any) -> Any:
        if isinstance(old, e.If):
            return e.If(
                name(old.cond), scope((old, 1), old.true_branch), scope((old, 2), old.false_branch)
            )
        if isinstance(old, e.Function):
            return old.replace(body=scope((old, 0), old.body))
        return old.map_children(name)

    def scope(key: Scope, result: Any) -> e.Expr:
        bindings = []
        for old in placement.members(key):
            if isinstance(old, e.Let):
                names[old] = name(old.body)
            elif old in placement.lets:
                if (value := name(placement.lets[old].value)) is not old:
                    bindings.append((old, value))
            elif not (isinstance(old, e.Var | e.Constant | GlobalVar) or is_group(old)):
                # A function that calls itself does so by the name that it has.
                is_named = isinstance(old, e.Function) and old in owners
                var = owners[old] if is_named else e.Var(f"x_{len(names)}")
                names[old] = var
                bindings.append((var, value_of(old)))
        body = name(result)
        for var, value in reversed(bindings):
            body = e.Let(var, value, body)
        return body

    return value_of(expr) if isinstance(expr, e.Function) else scope(None, expr)


def ToGraphNormalForm() -> Pass:
    """Replace each `Let` by sharing, but for those of recursive functions and of effects."""
    return builtin_pass("ToGraphNormalForm", 1, lambda func: without_lets(func, is_inlinable))


def DefuseOps() -> Pass:
    """Undo `FuseOps`."""

    def opened(call: Any, old: Any) -> Any:
        is_primitive = isinstance(
            callee := getattr(call, "op", None), e.Function
        ) and callee.attrs.get("Primitive")
        return inlined(call.op, call.args) if is_primitive else None

    return builtin_pass("DefuseOps", 3, lambda func: rewritten(func, opened))


def _reached(mod: IRModule, names: Iterable[str]) -> set[str]:
    reached, todo = set(), list(names)
    while todo:
        if (name := todo.pop()) not in reached:
            reached.add(name)
            todo += [var.name_hint for var in walk(mod[name], GlobalVar)]
    return reached


def RemoveUnusedFunctions(entry_functions: Iterable[str] | None = None) -> Pass:
    def remove(mod: IRModule) -> IRModule:
        kept = _reached(mod, entry_functions or ["main"])
        return IRModule({name: mod[name] for name in mod if name in kept}, mod.attrs)

    return Pass("RemoveUnusedFunctions", remove, 1)


def Inline() -> Pass:
    """Inline each global function that has the attribute "Inline" and does not call itself."""

    def inline(mod: IRModule) -> IRModule:
        for name in mod.functions_of(e.Function):
            callees = (var.name_hint for var in all_global_vars(mod[name]))
            if mod[name].attrs.get("Inline") and name not in _reached(mod, callees):
                mod = _with_inlined(mod, GlobalVar(name))
        return typed(mod)

    return Pass("Inline", inline, 1)


def _with_inlined(mod: IRModule, callee: GlobalVar) -> IRModule:
    def opened(call: Any, old: Any) -> Any:
        is_its_call = isinstance(call, e.Call) and call.op == callee
        return inlined(mod[callee], call.args) if is_its_call else None

    result = map_functions(mod, e.Function, lambda func: rewritten(func, opened))
    users = result.functions_of(e.Function).values()
    if callee.name_hint != "main" and not any(callee in all_global_vars(func) for func in users):
        del result[callee]
    return result

"""Type inference, and passes over functions, which keep a module typed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensormill.base.errors import InvalidTypeError
from tensormill.classic.relay.converter import Converter
from tensormill.classic.relay.expr import Call, Expr, Function, Var
from tensormill.classic.relay.rewriting import Rule, is_group, rewritten
from tensormill.ir import IRModule, Op
from tensormill.ir.nodes import set_slot
from tensormill.ir.transform import Pass, PassContext, map_functions, pass_decorator


def InferType() -> Pass:
    """Give each expression its `checked_type`, and annotate each variable and function."""
    return Pass("InferType", typed)


def InferTypeLocal(expr: Expr) -> Any:
    return expr.checked_type


def typed(mod: IRModule) -> IRModule:
    functions = mod.functions_of(Function)
    if len(functions) == 1 and all(func._checked_type_ for func in functions.values()):
        return mod.clone()
    types: dict[Any, Any] = {}
    converter = Converter(mod, types)
    for name in functions:
        converter.global_function(name)

    def annotated(new: Any, old: Any) -> Any:
        if old not in types or not isinstance(old, Expr):
            return None
        if isinstance(new, Var):
            return None if new.type_annotation else new.replace(type_annotation=types[old])
        if isinstance(new, Function) and new.ret_type is None:
            new = new.replace(ret_type=types[old].ret_type)
        if isinstance(old, Call) and isinstance(old.op, Op):
            set_slot(new, "type_args", tuple(types[arg] for arg in old.args))
        set_slot(new, "_checked_type", types[old])
        return new

    return map_functions(mod, Function, lambda func: rewritten(func, annotated))


InferType()  # so that a user's pass can require it by name


def _run(step: Callable[..., Any], mod: IRModule) -> IRModule:
    def change(func: Function) -> Function:
        if func.attrs.get("Compiler") or func.attrs.get("SkipOptimization"):
            return func
        if not isinstance(result := step(func, mod, PassContext.current()), Function):
            raise InvalidTypeError(f"a function pass must return a relay.Function, not {result!r}")
        return result

    return typed(map_functions(mod, Function, change))


function_pass = pass_decorator("transform_function", _run)
FunctionPass = Pass


def rule_pass(name: str, opt_level: int, rule: Rule) -> Pass:
    def change(func: Function) -> Function:
        return rewritten(func, rule, is_closed=lambda x: x is not func and is_group(x))

    return builtin_pass(name, opt_level, change)


def builtin_pass(name: str, opt_level: int, change: Callable[[Function], Any]) -> Pass:
    """`change` gets each function with its types known."""
    return Pass(name, lambda mod: _run(lambda func, *_: change(func), typed(mod)), opt_level)

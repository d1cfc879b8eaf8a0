"""Replace calls by the bodies of their functions, so that fusion sees across them.

What a call would check of its arguments and its result, and cannot be proved, is a `match_cast`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from tensormill import tir
from tensormill.base import limits
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.ir import GlobalVar, IRModule, walk
from tensormill.ir.transform import Pass
from tensormill.relax.analysis.calls import FORCE_PURE, call_graph, callees_first
from tensormill.relax.analysis.variables import parts_of, symbols_used_by
from tensormill.relax.base import StructInfo
from tensormill.relax.copier import Rearranger, Renewer, steps_of
from tensormill.relax.expr import Binding, Call, Expr, Function, MatchCast, Var, struct_info_of
from tensormill.relax.matching import bind_dimensions, dimensions_defined_by, result_of_call
from tensormill.relax.mutator import is_group
from tensormill.relax.transform.dataflow import can_be_dataflow

# The copies of one function may add this many bindings. Without a bound, twenty functions that
# each call the next twice would become a million.
_MOST_ADDED_BINDINGS = 4096


def InlinePrivateFunctions() -> Pass:
    """Recursive functions stay, as do fused groups and those whose copies would be too large."""
    return Pass("InlinePrivateFunctions", _inline_private)


def _inline_private(mod: IRModule) -> IRModule:
    functions = mod.functions_of(Function)
    private = {name for name, func in functions.items() if _is_private(name, func)}
    if not private:
        return mod
    graph, result = call_graph(mod), mod.clone()
    uses = Counter(var.name_hint for f in functions.values() for var in parts_of(f, GlobalVar))
    inlined: dict[str, Function] = {}
    for group in callees_first(graph):
        for name in group:
            if not is_group(functions[name]) and any(callee in inlined for callee in graph[name]):
                result[name] = _Inliner(inlined)(functions[name])
        if len(group) == 1 and name in private and uses[name] and name not in graph[name]:
            size = sum(1 for _ in parts_of(result[name], Binding))
            if size * (uses[name] - 1) <= _MOST_ADDED_BINDINGS:
                inlined[name] = result[name]
    graph = call_graph(result)
    needed: set[str] = set()
    for name in (name for group in callees_first(graph)[::-1] for name in group):
        if name in inlined and name not in needed:
            del result[name]
        else:
            needed.update(graph[name])
    return result


def _is_private(name: str, func: Function) -> bool:
    is_entry = name == "main" or "global_symbol" in func.attrs
    return not (is_entry or is_group(func) or func.attrs.get(FORCE_PURE))


def inline_functions(func: Function, function_map: Mapping[str | GlobalVar, Function]) -> Function:
    """`func` with the calls of these functions replaced, those in their own bodies included."""
    given = IRModule(function_map)
    if len(given.functions_of(Function)) != len(function_map):
        raise InvalidTypeError("each function to inline must be a Relax function, given once")
    graph, inlined = call_graph(given), dict[str, Function]()
    order, sizes = callees_first(graph), dict[str, int]()
    for name, *others in order:
        if others or name in graph[name]:
            raise InvalidValueError(f"{name!r} cannot be inlined, since it is recursive")
        callees = (sizes.get(var.name_hint, 0) for var in parts_of(given[name], GlobalVar))
        sizes[name] = sum(callees) + sum(1 for _ in parts_of(given[name], Binding))
        limits.NODES.require(sizes[name], f"function {name!r}")
    for name, *_ in order:
        inlined[name] = _Inliner(inlined)(given[name])
    return _Inliner(inlined)(func)


class _Inliner(Rearranger):
    def __init__(self, functions: Mapping[str, Function]) -> None:
        super().__init__()
        self._functions = functions

    def visit_binding(self, binding: Binding, is_dataflow: bool) -> None:
        match binding.value:
            case Call(GlobalVar(name)) if _can_inline(self._functions.get(name)):
                result = self._inline(self(binding.value), is_dataflow)
                if isinstance(binding, MatchCast) or not isinstance(result, Var):
                    self.rebind(binding, result, is_dataflow)
                else:
                    self.replace(binding.var, self._checked(result, binding.var, is_dataflow))
            case _:
                super().visit_binding(binding, is_dataflow)

    def _inline(self, call: Call, is_dataflow: bool) -> Expr:
        callee = self._functions[call.op.name_hint]
        infos = list(map(struct_info_of, call.args))
        result_of_call(callee.struct_info, infos, repr(call.op.name_hint))  # refuses a misfit
        known = bind_dimensions([param.struct_info for param in callee.params], infos)
        copy = Renewer({var: var.replace() for var in walk(callee, tir.Var)} | known)
        for param, arg in zip(callee.params, call.args):
            wanted = Var(param.name_hint, copy(param.struct_info), span=call.span)
            copy.replace(param, self._checked(arg, wanted, is_dataflow))
        copy.dimensions = set(self.dimensions)
        for step in steps_of(callee.body):
            copy.visit_binding(*step)
        for binding, was_dataflow in copy.steps:
            self.emit(binding, was_dataflow or (is_dataflow and can_be_dataflow(binding)))
        wanted = Var("result", copy(callee.ret_struct_info), span=call.span)
        return self._checked(copy(callee.body.body), wanted, is_dataflow)

    def _checked(self, value: Expr, wanted: Var, is_dataflow: bool) -> Expr:
        info: StructInfo = wanted.struct_info
        if info.is_base_of(struct_info_of(value)):
            return value
        self.emit(MatchCast(wanted, value, info, span=wanted.span), is_dataflow)
        return wanted


def _can_inline(func: Function | None) -> bool:
    """Arguments are checked in order, so none may need a dimension that a later one defines."""
    defined: set[tir.Var] = set()
    for param in func.params if func else ():
        defined.update(dimensions_defined_by(param.struct_info))
        if not defined.issuperset(symbols_used_by(param.struct_info)):
            return False
    return func is not None

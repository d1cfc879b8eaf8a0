"""What calls do: which functions they reach, and what effects they have."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TypeVar

from tensormill.ir import GlobalVar, IRModule, Node, Op
from tensormill.relax.analysis.variables import (
    all_global_vars,
    all_vars,
    free_symbolic_vars,
    free_vars,
    parts_of,
)
from tensormill.relax.base import Expr
from tensormill.relax.expr import (
    Binding,
    Call,
    Function,
    If,
    MatchCast,
    SeqExpr,
    Var,
    While,
    is_pure,
    operands,
)
from tensormill.relax.matching import dimensions_defined_by
from tensormill.relax.op import builtin
from tensormill.relax.operator import operator_of

T = TypeVar("T")

NUM_INPUT = "num_input"  # how many parameters come before the weights
FORCE_PURE = "relax.force_pure"  # the function counts as pure, whatever it calls

_ONLY_READ = (builtin.PRINT, builtin.ASSERT_OP)


def call_graph(mod: IRModule) -> dict[str, list[str]]:
    """For each graph function, the graph functions that it names."""
    functions = mod.functions_of(Function)
    return {
        name: [var.name_hint for var in all_global_vars(func) if var.name_hint in functions]
        for name, func in functions.items()
    }


def callees_first(graph: Mapping[str, list[str]]) -> list[list[str]]:
    """The groups of functions that reach one another, each after those that it calls."""
    callers: dict[str, list[str]] = {name: [] for name in graph}
    for name, callees in graph.items():
        for callee in callees:
            callers[callee].append(name)
    order, seen = list(_finished(graph, callers, set())), set[str]()  # Kosaraju's algorithm
    return [group for name in order[::-1] if (group := list(_finished([name], graph, seen)))]


def _finished(roots: Iterable[T], edges: Mapping[T, list[T]], seen: set[T]) -> Iterator[T]:
    """What a depth-first search reaches, in the order in which it leaves them."""
    stack: list[tuple[T | None, Iterator[T]]] = [(None, iter(roots))]
    while stack:
        if (name := next((each for each in stack[-1][1] if each not in seen), None)) is not None:
            seen.add(name)
            stack.append((name, iter(edges[name])))
        elif (name := stack.pop()[0]) is not None:
            yield name


def detect_recursion(mod: IRModule) -> list[list[GlobalVar]]:
    """The groups of functions that call themselves, directly or through one another."""
    graph = call_graph(mod)
    cycles = (group for group in callees_first(graph) if set(graph[group[0]]).intersection(group))
    return [list(map(mod.get_global_var, group)) for group in cycles]


def impure_calls(expr: Node, mod: IRModule | None = None) -> Iterator[Call]:
    """Those that computing `expr` makes. Making a closure calls nothing."""
    match expr:
        case Call(op=GlobalVar(name)) if mod is not None and name in mod:
            yield from [] if getattr(mod[name], "is_pure", False) else [expr]
        case Call():
            yield from [] if is_pure(expr) else [expr]
        case SeqExpr():
            for value in (*(binding.value for binding in expr.bindings()), expr.body):
                yield from impure_calls(value, mod)
        case If() | While():
            for part in expr.children():
                yield from impure_calls(part, mod)


def contains_impure_call(expr: Expr, own_name: Var | GlobalVar | None = None) -> bool:
    """Whether an expression, or the body of a function, has one, apart from calls of `own_name`."""
    calls = impure_calls(expr.body if isinstance(expr, Function) else expr)
    return any(call.op != own_name for call in calls)


def overwriting_functions(mod: IRModule) -> set[str]:
    """The graph functions that have an in-place call, or that reach one which has."""
    functions = mod.functions_of(Function)
    found: set[str] = set()
    if len(functions) == 1:
        return found
    graph = call_graph(mod)
    for group in callees_first(graph):
        calls = (call for name in group for call in parts_of(functions[name], Call))
        reaches_one = any(callee in found for name in group for callee in graph[name])
        if reaches_one or any(call.op in builtin.IN_PLACE_CALLS for call in calls):
            found.update(group)
    return found


def may_overwrite(value: Expr, overwriting: Collection[str] = ()) -> bool:
    """Whether computing `value` may change a tensor that exists already."""
    match value:
        case Call(op=Op() as callee) if callee is not builtin.INVOKE_PURE_CLOSURE:
            is_effect = not is_pure(value) and callee not in _ONLY_READ
            return is_effect or callee in builtin.IN_PLACE_CALLS
        case Call(op=GlobalVar(name)):
            return name in overwriting or not is_pure(value)
        case Call():
            return bool(overwriting) or not is_pure(value)
        case If() | While():
            return any(may_overwrite(call, overwriting) for call in parts_of(value, Call))
    return False


def possibly_overwritten(func: Function, overwriting: Collection[str] = ()) -> set[Var]:
    """The operands and results of writes, and all that may share memory with them."""
    values = (binding.value for binding in func.bindings())
    if not any(
        isinstance(value, Function) or may_overwrite(value, overwriting) for value in values
    ):
        return set()
    bindings = list(parts_of(func, Binding))
    writes = [binding for binding in bindings if may_overwrite(binding.value, overwriting)]
    sharing: dict[Var, list[Var]] = defaultdict(list)
    for binding in bindings if writes else ():
        if not _is_new_memory(binding.value):
            for var in all_vars(binding.value):
                sharing[var].append(binding.var)
                sharing[binding.var].append(var)
    return set(_finished((binding.var for binding in writes), sharing, set()))


def _is_new_memory(value: Expr) -> bool:
    """Any computation of one tensor may turn out to be a view."""
    is_computed = operator_of(value) or getattr(value, "op", None) is builtin.CALL_TIR
    return bool(is_computed) and len(operands(value)) > 1


def computable_at_compile_time(func: Function, overwriting: Collection[str] = ()) -> list[Var]:
    """The weights, as `num_input` marks them, and the variables that depend on nothing else.

    A value that the function may overwrite must be computed anew for each call.
    """
    written = possibly_overwritten(func, overwriting)
    known = dict.fromkeys(func.params[int(func.attrs.get(NUM_INPUT, len(func.params))) :])
    symbols = {n for var in known for n in dimensions_defined_by(var.struct_info)}
    outer = set(func.dimensions())
    for binding in func.bindings():
        value, is_cast = binding.value, isinstance(binding, MatchCast)
        defined = set(dimensions_defined_by(binding.var.struct_info) if is_cast else ())
        new, outer = defined - outer, outer | defined if is_cast else outer
        if (
            all(var in known and var not in written for var in free_vars(value))
            and binding.var not in written
            and is_pure(value)
            and getattr(value, "op", None) is not builtin.STOP_LIFT_PARAMS
            and (symbols | new).issuperset(free_symbolic_vars(value))
            and (symbols | new).issuperset(free_symbolic_vars(binding.var))
        ):
            known[binding.var] = None
            symbols |= new
    return list(known)

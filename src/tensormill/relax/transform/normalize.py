"""Passes that bring a module into its usual form, and change no result."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from tensormill.base.errors import InvalidValueError
from tensormill.ir import GlobalVar, IRModule
from tensormill.ir.printer import unused_name
from tensormill.ir.rewriting import Rule, rewrite
from tensormill.ir.transform import Pass, each_function, map_functions
from tensormill.relax.analysis.variables import free_vars
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.expr import Binding, DataflowBlock, Function
from tensormill.relax.mutator import must_stay


def Normalize() -> Pass:
    """Bind each nested operation to a variable."""
    return Pass("Normalize", lambda mod: map_functions(mod, Function, BlockBuilder(mod).normalize))


def AttachGlobalSymbol() -> Pass:
    """Export every function under its name in the module."""

    def transform(mod: IRModule) -> IRModule:
        result = mod.clone()
        for name in mod:
            if not hasattr(mod[name], "global_symbol"):  # an ExternFunc is another's
                result[name] = mod[name].with_attr("global_symbol", name)
        return result

    return Pass("AttachGlobalSymbol", transform)


def NormalizeGlobalVar() -> Pass:
    """Name each public function by its `global_symbol`. A private one in the way is renamed."""

    def transform(mod: IRModule) -> IRModule:
        names = {name: symbol for name in mod if (symbol := mod[name].attrs.get("global_symbol"))}
        if len(taken := set(names.values())) < len(names):
            raise InvalidValueError("two functions have the same global_symbol")
        for name in mod:
            if name not in names:
                names[name] = unused_name(name, {*taken, *mod}) if name in taken else name
                taken.add(names[name])

        def renamed(var: GlobalVar) -> GlobalVar | None:
            name = var.name_hint
            return GlobalVar.of(names[name], mod[name]) if names.get(name, name) != name else None

        rules = [Rule(GlobalVar, renamed)]
        return IRModule({names[name]: rewrite(mod[name], rules) for name in mod}, mod.attrs)

    return Pass("NormalizeGlobalVar", transform)


def TopologicalSort(order: str = "depth-first", direction: str = "from-inputs") -> Pass:
    """Reorder each dataflow block. Nothing moves across a check or an in-place call."""
    if order not in ("depth-first", "breadth-first"):
        raise InvalidValueError(f"order is 'depth-first' or 'breadth-first', not {order!r}")
    if direction not in ("from-inputs", "from-outputs"):
        raise InvalidValueError(f"direction is 'from-inputs' or 'from-outputs', not {direction!r}")

    def sort(block: DataflowBlock) -> DataflowBlock:
        bindings: list[Binding] = []
        for is_fixed, group in itertools.groupby(block.bindings, must_stay):
            run = list(group)
            bindings += run if is_fixed else _sorted(run, order, direction)
        return block.replace(bindings=bindings)

    rules = [Rule(DataflowBlock, sort)]
    return each_function(Function, "TopologicalSort", lambda func: rewrite(func, rules))


def _sorted(bindings: Sequence[Binding], order: str, direction: str) -> list[Binding]:
    by_var = {binding.var: binding for binding in bindings}
    producers = {
        each: [by_var[var] for var in free_vars(each.value) if by_var.get(var, each) is not each]
        for each in bindings
    }
    consumers: dict[Binding, list[Binding]] = {binding: [] for binding in bindings}
    for binding in bindings:
        for producer in producers[binding]:
            consumers[producer].append(binding)
    if direction == "from-inputs":
        return list(_as_they_become_ready(producers, consumers, order))
    backwards = {binding: producers[binding][::-1] for binding in bindings}
    return list(_as_they_become_ready(dict(reversed(consumers.items())), backwards, order))[::-1]


def _as_they_become_ready(
    before: Mapping[Binding, list[Binding]], after: Mapping[Binding, list[Binding]], order: str
) -> Iterator[Binding]:
    waiting = {binding: len(needed) for binding, needed in before.items()}
    ready = deque(binding for binding, count in waiting.items() if not count)
    while ready:
        yield (binding := ready.popleft())
        waiting.update((each, waiting[each] - 1) for each in after[binding])
        freed = [each for each in after[binding] if not waiting[each]]
        if order == "depth-first":
            ready.extendleft(freed[::-1])
        else:
            ready.extend(freed)

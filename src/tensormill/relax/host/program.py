"""The host functions of a whole module, with the routines and the tables that they need."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensormill import tir
from tensormill.base.dtype import INT64
from tensormill.base.errors import located
from tensormill.ir import IRModule, rewrite, rule, walk
from tensormill.lowering import words as w
from tensormill.lowering.effects import ONLY_READ, callee_name
from tensormill.lowering.placement import DEVICE_TYPE, Placement
from tensormill.lowering.user_passes import IS_HOST
from tensormill.relax.expr import Function
from tensormill.relax.host import routines
from tensormill.relax.host.functions import Callee, Entry
from tensormill.relax.host.kernels import CALLER, KERNEL
from tensormill.relax.host.tables import DISPATCH, FUNCTION, Tables
from tensormill.relax.mutator import is_group
from tensormill.runtime import graph_abi
from tensormill.runtime.abi import CPU
from tensormill.runtime.graph_abi import Box, Holds, Lookup, Run
from tensormill.tir import PrimFunc, Var, builtin, op
from tensormill.tir.stmt import sequence

_ENTRY = "entry."


@dataclass(frozen=True)
class HostProgram:
    mod: IRModule
    constants: np.ndarray  # bytes
    description: dict[str, Any]  # for the runtime, as JSON; docs/formats.md gives its keys
    symbols: dict[str, str]  # the `global_symbol` of each entry, which is another name for it
    results: dict[str, list[tuple[str, Any]]]  # the name and StructInfo of each entry's results
    entries: dict[str, Entry]  # as they were lowered, with the place of each value
    repeats: bool  # whether its code may run many times in one call

    @property
    def func(self) -> PrimFunc:
        """The entry point of `main`."""
        return self.mod[_ENTRY + "main"]

    @property
    def sites(self) -> list[str]:
        """The kernel of each call."""
        return self.description["sites"]

    def calling(self, symbols: Mapping[str, str]) -> IRModule:
        """`mod`, which calls each kernel by the symbol that it has been compiled under."""

        @rule
        def rename(call: tir.Call) -> tir.Call | None:
            if call.op is not builtin.CALL_KERNEL or not callee_name(call).startswith(KERNEL):
                return None
            symbol = symbols[callee_name(call).removeprefix(KERNEL)]
            return call.replace(args=(tir.StringImm(symbol), *call.args[1:]))

        mod = self.mod.clone()
        for name in self.description["kernels"]:
            mod[CALLER + name] = rewrite(mod[CALLER + name], [rename])
        return mod


def public_graphs(mod: IRModule) -> list[str]:
    """`main`, and those with a `global_symbol`. If there are none such, it is all of them."""
    graphs = {name: f for name, f in mod.functions_of(Function).items() if not is_group(f)}
    named = [
        name for name, func in graphs.items() if "global_symbol" in func.attrs or name == "main"
    ]
    return named or list(graphs)


def lower_to_host(
    mod: IRModule, names: Sequence[str] = ("main",), device_type: int = CPU
) -> HostProgram:
    """`names` get entry points. Every operator must have become a kernel or a view.

    All tensors lie on one device, of the kind that DLPack numbers `device_type`.
    """
    tables, host = Tables(mod, Placement.on(device_type)), IRModule({})
    entries = {name: Entry(tables, name) for name in names}
    for name, entry in entries.items():
        with located(mod[name].span):
            host[_ENTRY + name] = entry.lower()
    for name in tables.callees:
        with located(mod[name].span):
            host[FUNCTION + name] = Callee(tables, name).lower()
    if tables.closures:
        host[_ENTRY + graph_abi.INVOKE] = _invoke()
    for name, kernel in tables.kernels.items():
        host[CALLER + name] = kernel.caller(tables.placement)
    _add_routines(host, tables)
    symbols = {name: host[_ENTRY + name].attrs["global_symbol"] for name in entries}
    description = {
        "functions": {
            key: entry.signature()
            for name, entry in entries.items()
            for key in (name, symbols[name])
        },
        "python_functions": sorted(tables.python_functions),
        "sites": tables.sites,
        "origins": tables.origins,
        "kernels": {name: kernel.description() for name, kernel in tables.kernels.items()},
    }
    for name, entry in entries.items():
        func = host[_ENTRY + name].with_attr(ONLY_READ, entry.only_read())
        host[_ENTRY + name] = (
            func if device_type == CPU else func.with_attr(DEVICE_TYPE, device_type)
        )
    results = {name: entry.results for name, entry in entries.items()}
    repeats = tables.repeats or bool(tables.callees)
    return HostProgram(host, tables.constants(), description, symbols, results, entries, repeats)


def _add_routines(host: IRModule, tables: Tables) -> None:
    pending = list(host)
    while pending:
        for call in walk(host[pending.pop()].body, tir.Call):
            name = callee_name(call) if call.op is builtin.CALL_KERNEL else ""
            if name not in host and (name == DISPATCH or name in routines.ROUTINES):
                routine = routines.ROUTINES.get(name)
                host[name] = routine.func(tables.placement) if routine else _dispatch(tables)
                pending.append(name)


def _dispatch(tables: Tables) -> PrimFunc:
    """A closure's function takes the arguments, and then what it captured. Python has the rest."""
    run, place, callee, given = params = [Var(n, INT64) for n in ("run", "place", "callee", "args")]
    arguments = Var("arguments", INT64)
    cases = (
        w.when(
            w.get(callee, Box.payload) == number,
            w.effect(builtin.CALL_KERNEL, FUNCTION + name, "", run, place, arguments),
        )
        for number, name in enumerate(tables.closures)
    )
    body = w.when(
        routines.holds(callee, Holds.CLOSURE),
        routines.concatenate(run, place, given, callee),
        tir.LetStmt(arguments, w.load(place), sequence(cases)),
        otherwise=routines.call_python(run, place, Lookup.PACKED, callee, given),
    )
    return PrimFunc(tuple(params), body)


def _invoke() -> PrimFunc:
    run, closure, arguments = params = [Var(n, INT64) for n in ("run", "closure", "arguments")]
    result = op.decl_buffer([1], INT64, "result")
    call = w.effect(
        builtin.CALL_KERNEL, DISPATCH, "", run, w.as_word(result.data), closure, arguments
    )
    body = w.on_stack(result, sequence([call, w.put(run, Run.result, result[0])]))
    return PrimFunc(tuple(params), body, attrs={"global_symbol": graph_abi.INVOKE, IS_HOST: True})

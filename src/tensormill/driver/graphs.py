"""Building graphs: their kernels, tuned or not, and the host functions over them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tensormill import dlight
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.base.memo import forget_graphs
from tensormill.base.memory import needing_memory
from tensormill.codegen import ObjectCode, backend_for
from tensormill.driver.generators import delegated, generator_for
from tensormill.driver.kernels import Progress, compile_kernels, with_callees
from tensormill.driver.linking import choose_target, link
from tensormill.driver.lowering import lower_for
from tensormill.driver.tuned import consulting, with_records
from tensormill.driver.tuned_graph import fuse_graph, warn_of_late_weights
from tensormill.driver.workers import Workers
from tensormill.ir import GlobalVar, IRModule, rewrite, rule
from tensormill.ir.transform import Pass, map_functions
from tensormill.relax import Call, ExternFunc, Function, get_pipeline, transform
from tensormill.relax.analysis.measuring import has_nested_calls, require_within_limits
from tensormill.relax.host import HostProgram, lower_to_host, public_graphs
from tensormill.relax.op.builtin import CALL_DPS_PACKED, CALL_TIR
from tensormill.relax.transform.run_codegen import EXTERNAL_MODULES
from tensormill.runtime import Module
from tensormill.runtime.graph_abi import UNBOUND
from tensormill.runtime.vm import VMExecutable
from tensormill.target import Target
from tensormill.tir import PrimFunc

__all__ = ["build"]

_EXEC_MODES = ("bytecode", "compiled")
# Optimizing pays in a loop and shrinks the frames of a recursion, but is slow for a long function.
_MOST_SITES_TO_OPTIMIZE = 50


@needing_memory("build the module")
def build(
    mod: IRModule,
    target: Any = None,
    params: Mapping[str, Any] | None = None,
    relax_pipeline: str | Pass | None = "default",
    tir_pipeline: str | Pass | None = "default",
    exec_mode: str = "bytecode",
    *,
    pipeline: str | Pass | None = "default",
    system_lib: bool | None = None,
    threads: int | None = None,
) -> VMExecutable:
    """Compile the public graphs and kernels of `mod`, for a `VirtualMachine`.

    The default passes always run, after `relax_pipeline` (or `pipeline`, its older name), so a
    module may have gone any part of the way. `tir_pipeline` sees the kernels before they get their
    schedules, which come from the tuning database in force or else from the default rules.
    `params` become constants of each graph that has a parameter of that name.
    Both values of `exec_mode` give native code, and `system_lib` is only a hint.
    """
    if isinstance(mod, Function):
        mod = IRModule.from_expr(mod)
    if not isinstance(mod, IRModule):
        raise InvalidTypeError(f"expected an IRModule to build, not a {type(mod).__name__}")
    if exec_mode not in _EXEC_MODES:
        raise InvalidValueError(f"exec_mode is {' or '.join(_EXEC_MODES)}, not {exec_mode!r}")
    if not callable(tir_pipeline) and tir_pipeline not in ("default", None):
        raise InvalidValueError(f"unknown TIR pipeline {tir_pipeline!r}", hint='use "default"')
    chosen, pyfuncs = choose_target(target, None, mod), dict(getattr(mod, "pyfuncs", {}))
    require_within_limits(mod)
    if has_nested_calls(mod):  # passes recurse into operands, and would repeat what those share
        mod = transform.Normalize()(mod)
    with chosen:
        mod = _bind(with_symbols(mod), params or {})
        for given in (pipeline, relax_pipeline):
            if given not in ("default", "default_build", None):
                mod = (get_pipeline(given) if isinstance(given, str) else given)(mod)
    with consulting(chosen):
        module, host = build_graphs(mod, chosen, tir_pipeline, threads)
    module.pyfuncs = pyfuncs
    return VMExecutable(module, host.mod.script)


def build_graphs(
    mod: IRModule, target: Target, tir_pipeline: str | Pass | None, threads: int | None
) -> tuple[Module, HostProgram]:
    with target:
        mod = prepared(mod)
        public = {n: f for n, f in mod.functions_of(PrimFunc).items() if "global_symbol" in f.attrs}
        names, library = public_graphs(mod), with_callees(mod, public)
        if not names and not public:
            raise InvalidValueError("the module has no public function to build")
        fused = fuse_graph(mod, target)
        host = lower_to_host(fused, names, target.kind.default_device_type)
        kernels = with_callees(fused, host.description["kernels"])
        if callable(tir_pipeline):
            kernels, library = tir_pipeline(kernels), tir_pipeline(library)
    module = module_of(host, kernels, target, threads, None, library)
    module.imports += fused.attrs.get(EXTERNAL_MODULES) or mod.attrs.get(EXTERNAL_MODULES, ())
    return module, host


def prepared(mod: IRModule) -> IRModule:
    """A user's module, as the graph pipeline takes it."""
    return transform.InlineUnclaimedGroups()(_with_kernels_found(with_symbols(mod)))


def with_symbols(mod: IRModule) -> IRModule:
    """Passes keep a function, and its signature, only if it has a `global_symbol`."""
    result = mod.clone()
    for name in public_graphs(mod):
        if "global_symbol" not in mod[name].attrs:
            result[name] = mod[name].with_attr("global_symbol", name)
    return result


def _bind(mod: IRModule, params: Mapping[str, Any]) -> IRModule:
    """TVM documents that `params` are bound, but its callers must pass them. Both ways work here.

    A name that no graph has is meant for an external module, and so is no error.
    """
    for name in public_graphs(mod):
        own = {param.name_hint for param in mod[name].params}
        given: dict[Any, Any] = {key: value for key, value in params.items() if key in own}
        if given:
            warn_of_late_weights(mod, mod[name], given)
            unbound = mod[name].with_attr("global_symbol", name + UNBOUND)
            mod = transform.BindParams(name, given)(mod)
            mod[name + UNBOUND] = unbound
    return mod


def _with_kernels_found(mod: IRModule) -> IRModule:
    """`R.call_dps_packed` may name a kernel of the module, which it then calls without Python."""
    kernels = mod.functions_of(PrimFunc)
    names = {f.attrs["global_symbol"]: n for n, f in kernels.items() if "global_symbol" in f.attrs}

    @rule
    def call_kernel(call: Call) -> Call | None:
        match call.args:
            case ExternFunc(symbol), args if call.op is CALL_DPS_PACKED and symbol in names:
                return call.replace(op=CALL_TIR, args=(GlobalVar(names[symbol]), args))
        return None

    return map_functions(mod, Function, lambda f: rewrite(f, [call_kernel])) if names else mod


def module_of(
    host: HostProgram,
    kernels: IRModule,
    target: Target,
    threads: int | None,
    progress: Progress | None,
    library: IRModule | None = None,
    workers: Workers | None = None,
) -> Module:
    """`library` has the kernels that the outside may call."""
    origins = dict(zip(host.description["sites"], map(", ".join, host.description["origins"])))
    symbols, objects = compile_kernels(
        kernels, host.description["kernels"], target, progress, workers, origins
    )
    entries, public_objects = _compile_library(library, target) if library else ({}, [])
    optimize = host.repeats and len(host.sites) <= _MOST_SITES_TO_OPTIMIZE
    lowered = lower_for(host.calling(symbols), target.launcher)
    code = link(lowered, [*objects, *public_objects], target, optimize)
    entries |= {name: code.entries[symbol] for name, symbol in host.symbols.items()}
    code = replace(code, entries={**entries, **code.entries}, graphs=host.description)
    forget_graphs()
    return Module(code, host.constants, threads)


def _compile_library(mod: IRModule, target: Target) -> tuple[dict[str, str], Sequence[ObjectCode]]:
    """The symbol of each entry point, and the objects."""
    backend = backend_for(target)
    mod = dlight.ApplyDefaultSchedule(*backend.rules, target=target)(with_records(mod, target))
    public = {
        n: f.attrs["global_symbol"]
        for n, f in mod.functions_of(PrimFunc).items()
        if "global_symbol" in f.attrs
    }
    if generator := generator_for(target):
        calls = {n: delegated(generator, n, with_callees(mod, [n]), target) for n in public}
        mod = IRModule({n: f.with_attr("global_symbol", public[n]) for n, f in calls.items()})
    lowered = lower_for(mod, target)
    entries = {symbol: backend.symbol_of(name, lowered[name]) for name, symbol in public.items()}
    imported = map(ObjectCode, backend.imported_objects(lowered, target))
    return entries, [backend.compile(lowered, target), *imported]

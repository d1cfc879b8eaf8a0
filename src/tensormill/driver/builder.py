"""Building TensorIR functions as they are written."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tensormill.base.memo import forget_graphs
from tensormill.base.memory import needing_memory
from tensormill.driver import graphs
from tensormill.driver.generators import generated_module, generator_for
from tensormill.driver.linking import choose_target, link
from tensormill.driver.lowering import lower_for
from tensormill.driver.sources import Computation, as_module, only_entry
from tensormill.ir import IRModule
from tensormill.ir.transform import Pass
from tensormill.lowering.effects import callees
from tensormill.runtime import Executable, Module
from tensormill.runtime.module import ENTRY_NAME
from tensormill.target import Target
from tensormill.tir import PrimFunc


def build(mod: Any = None, *positional: Any, **options: Any) -> Module:
    """Compile TensorIR functions with the schedules that they have.

    After `mod` come `target` and `pipeline`; or, as in TVM 0.19, `args`, `target`, `target_host`.
    `mod` may also be a TE schedule with its `args`, a list of modules, or `{target: module}`.
    Without a target, the current one serves, or else this machine. A `pipeline` pass runs ahead
    of the lowering. `threads` limits the parallel loops.
    """
    is_classic = bool(positional) and (
        isinstance(positional[0], list | tuple)
        or (positional[0] is None and ("target" in options or _is_target(positional[1:])))
    )
    names = ("args", "target", "target_host") if is_classic else ("target", "pipeline")
    try:
        named = dict(zip(names[: len(positional)], positional, strict=True))
        call = inspect.signature(_build).bind(options.pop("inputs", mod), **named, **options)
    except (TypeError, ValueError) as error:
        raise InvalidTypeError(f"build cannot take these arguments: {error}") from None
    return _build(*call.args, **call.kwargs)


def build_module(mod: IRModule, target: Any) -> Module:
    """TVM's last step of a build, which takes functions that are lowered already, or not."""
    return _build(mod, target)


def _is_target(rest: Sequence[object]) -> bool:
    return bool(rest) and isinstance(rest[0], str | dict | Target) and rest[0] != "default"


@needing_memory("build the module")
def _build(
    source: object,
    target: Any = None,
    pipeline: str | Pass | None = "default",
    threads: int | None = None,
    args: object = None,
    target_host: Any = None,
    name: str | None = None,
    binds: object = None,
) -> Module:
    if isinstance(source, Mapping):
        target, source = only_entry(source)
    if isinstance(source, Computation):
        name = name or "default_function"
    with choose_target(target, target_host, IRModule()):
        kernels = _kernels(as_module(source, args, binds, name))
    chosen = choose_target(target, target_host, kernels)
    with chosen:
        if callable(pipeline):
            kernels = pipeline(kernels)
        elif pipeline not in ("default", None):
            raise InvalidValueError(
                f"unknown pipeline {pipeline!r}", hint='the only one is "default"'
            )
        exported, aliases = _exported(kernels)
        if generator := generator_for(chosen):
            return generated_module(generator, exported, chosen, aliases, threads)
        code = link(lower_for(exported, chosen), [], chosen, optimize=True)
    for alias, symbol in aliases.items():
        code.entries.setdefault(alias, code.entries[symbol])
    forget_graphs()
    return Module(code, threads=threads)


def compile(
    mod: IRModule | PrimFunc,
    target: Any = None,
    *,
    relax_pipeline: str | Pass | None = "default",
    tir_pipeline: str | Pass | None = "default",
    threads: int | None = None,
) -> Executable:
    """`relax.build` if `mod` has a graph, or else `build`."""
    if isinstance(mod, IRModule) and len(mod.functions_of(PrimFunc)) < len(list(mod)):
        return graphs.build(mod, target, None, relax_pipeline, tir_pipeline, threads=threads)
    return Executable(_build(mod, target, tir_pipeline, threads))


def _kernels(mod: IRModule) -> IRModule:
    kernels = mod.functions_of(PrimFunc)
    if others := [name for name in mod if name not in kernels]:
        raise UnsupportedError(
            f"{others[0]!r} is a graph, and only TensorIR functions can be built this way",
            hint="relax.build and compile take graphs",
        )
    if not kernels:
        raise InvalidValueError("the module has no function to build")
    return mod


def _exported(mod: IRModule) -> tuple[IRModule, dict[str, str]]:
    """`mod` with a distinct `global_symbol` on each public function, and other names for those.

    Where no function has one, those that no other calls are public.
    """
    functions = mod.functions_of(PrimFunc)
    symbols = {
        n: f.attrs["global_symbol"] for n, f in functions.items() if "global_symbol" in f.attrs
    }
    if not symbols:
        called = set().union(*(callees(func) - {name} for name, func in functions.items()))
        symbols = {name: name for name in functions if name not in called}
    # create_prim_func calls every function "main", so a module's own names come first.
    uses = Counter(symbols.values())
    symbols = {n: s if uses[s] == 1 and s not in symbols else n for n, s in symbols.items()}
    mod, aliases = mod.clone(), dict(symbols)
    for name, symbol in symbols.items():
        mod[name] = functions[name].with_attr("global_symbol", symbol)
        if functions[name].attrs.get("tir.is_entry_func"):
            aliases[ENTRY_NAME] = symbol
    return mod, aliases

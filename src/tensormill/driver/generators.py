"""Back ends that are one function, from a flat module and a target to a runtime module."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from tensormill import tir
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.base.host import thread_count
from tensormill.base.registry import get_global_func, register_global_func
from tensormill.codegen import Backend
from tensormill.driver.lowering import lower
from tensormill.ir import IRModule
from tensormill.runtime import Executable, Module
from tensormill.runtime.python_module import PythonModule
from tensormill.target import Target, kinds
from tensormill.tir import PrimFunc, op

Generator = Callable[[IRModule, Target], Any]

# A generator may hand its module on to `build`, which must not call it again.
_generating: ContextVar[frozenset[str]] = ContextVar("generating", default=frozenset())
_kernel_numbers = itertools.count()


def generator_for(target: Target) -> Generator | None:
    """The user's function that generates code for `target`, if there is one."""
    kind = target.kind.name
    generator = kinds.registered_backend(kind) or get_global_func(kinds.BUILD_PREFIX + kind, True)
    is_ours = generator is _OUR_GENERATORS.get(kind) or isinstance(generator, Backend)
    return None if is_ours or kind in _generating.get() else generator


def generated_module(
    generator: Generator,
    mod: IRModule,
    target: Target,
    aliases: Mapping[str, str],
    threads: int | None,
) -> Module:
    """What `build` returns. `aliases` has other names for the symbols of `mod`."""
    module = _generate(generator, mod, target)
    entries = module.code.entries
    for alias, symbol in aliases.items():
        if symbol in entries:  # or else a module that it imports has the function
            entries.setdefault(alias, entries[symbol])
    if threads is not None:
        module.threads = thread_count(threads)
    return module


def _generate(generator: Generator, mod: IRModule, target: Target) -> Module:
    """Run `generator` on the flat form of `mod`, whose public functions have a `global_symbol`."""
    token = _generating.set(_generating.get() | {target.kind.name})
    try:
        with target:
            made = generator(lower(mod), target)
    finally:
        _generating.reset(token)
    module = _as_module(made, target)
    for func in mod.functions_of(PrimFunc).values():
        symbol = func.attrs.get("global_symbol")
        if symbol is not None and not module.implements_function(symbol, query_imports=True):
            raise InvalidValueError(f"the back end {target.kind.name!r} left out {symbol!r}")
    return module


def _as_module(made: object, target: Target) -> Module:
    if isinstance(made, Mapping):
        return PythonModule(made, target.kind.name)
    if not isinstance(made, Module | Executable):
        raise InvalidTypeError(
            f"the back end {target.kind.name!r} must return a runtime module, or a dict from name "
            f"to function, and not a {type(made).__name__}"
        )
    return made.jit() if isinstance(made, Executable) else made


def delegated(generator: Generator, symbol: str, mod: IRModule, target: Target) -> PrimFunc:
    """What a graph calls in place of `mod[symbol]`: it calls what `generator` makes of that."""
    kernel = mod[symbol]
    extents = {extent for buffer in kernel.buffers for extent in buffer.shape}
    params = (*kernel.params, *(var for var in kernel.shape_vars if var not in extents))
    public = kernel.replace(params=params).with_attr("global_symbol", symbol)
    module = _generate(generator, IRModule({**mod.functions_of(PrimFunc), symbol: public}), target)
    name = f"{target.kind.name}.{symbol}.{next(_kernel_numbers)}"
    function = module.get_function(symbol, query_imports=True)

    def run(*args: Any) -> None:  # a kernel has no result
        function(*args)

    register_global_func(name, run)
    call = op.call_packed(name, *(kernel.buffer_map.get(param, param) for param in params))
    return PrimFunc(kernel.params, tir.Evaluate(call), buffer_map=kernel.buffer_map)


def _build_as(kind: str, mod: IRModule, target: Any) -> Module:
    from tensormill.driver.builder import build

    given = Target(target).export()
    foreign = kinds.own_options(given["kind"]).keys() - kinds.own_options(kind).keys()
    usual = {k: v for k, v in given.items() if k not in foreign}
    return build(mod, target={**usual, "kind": kind})


# As in TVM, our own back ends are global functions too, unless a user has taken their names.
_OUR_GENERATORS = {
    kind: register_global_func(kinds.BUILD_PREFIX + kind, functools.partial(_build_as, kind))
    for kind in kinds.BUILT_IN
    if get_global_func(kinds.BUILD_PREFIX + kind, allow_missing=True) is None
}

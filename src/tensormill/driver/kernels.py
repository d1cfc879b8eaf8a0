"""Compiling the kernels of a graph: each distinct one once, from the cache or on every core."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from tensormill import dlight
from tensormill.base import cache_folder
from tensormill.base.errors import located
from tensormill.base.host import usable_cores
from tensormill.codegen import ObjectCode, backend_for
from tensormill.driver import cache, tuned
from tensormill.driver.generators import delegated, generator_for
from tensormill.driver.lowering import lower_for
from tensormill.driver.workers import Workers
from tensormill.ir import IRModule, Node, digest, rewrite, rule, walk
from tensormill.ir.serial import Table, from_table, to_table
from tensormill.ir.transform import PassContext
from tensormill.lowering.custom_datatypes import has_custom_types
from tensormill.lowering.effects import callee_name, callees
from tensormill.lowering.imports import has_imports
from tensormill.relax.transform.fuse_ops import kernel_stem
from tensormill.schedule.database import TuningRecord, Workload
from tensormill.target import Target
from tensormill.tir import Call, PrimFunc, StringImm, builtin

Progress = Callable[[int, int], None]  # (kernels that are ready, all kernels)
Unit = dict[str, PrimFunc]  # a kernel and those that it calls, by symbol

_NAMING_CALLS = (builtin.CALL_FUNCTION, builtin.CALL_EXTERN)

# A worker process takes about as long to start as this many kernels take to compile.
_KERNELS_PER_WORKER = 6


def with_callees(mod: IRModule, names: Iterable[str]) -> IRModule:
    """These kernels of `mod`, and all that they call."""
    found = list(names)
    kernels = {name: mod[name] for name in found}
    for name in found:
        for callee in sorted(_named_by(kernels[name])):
            if callee not in kernels and callee in mod and isinstance(mod[callee], PrimFunc):
                kernels[callee] = mod[callee]
                found.append(callee)
    return IRModule(kernels)


def _named_by(func: PrimFunc) -> set[str]:
    return {callee_name(call) for call in walk(func.body, Call) if call.op in _NAMING_CALLS}


def _with_records(mod: IRModule, target: Target) -> tuple[IRModule, dict[str, TuningRecord]]:
    """The records that can wait for a worker or the cache, and `mod` with the others replayed."""
    mod, records = mod.clone(), {}
    for name, func in mod.functions_of(PrimFunc).items():
        if record := tuned.record_for(name, func, target):
            if tuned.is_portable(record) and not any(each in mod for each in _named_by(func)):
                records[name] = record
            else:
                mod[name] = tuned.replay_or_warn(name, func, record)
    return mod, records


def _unit(
    mod: IRModule, name: str, target: Target, record: TuningRecord | None
) -> tuple[str, Unit]:
    """A kernel's symbol, and the functions of its object. Objects must share no symbol."""
    own = {
        n: f.without_attr("global_symbol")
        for n, f in with_callees(mod, [name]).functions_of(PrimFunc).items()
    }
    content = *map(digest, own.values()), record and tuned.content_of(record)
    symbol = f"{kernel_stem(name)[:80]}_{cache.key(target, *content)}"
    symbols = {each: symbol if each == name else f"{symbol}.{each}" for each in own}

    @rule
    def rename(call: Call) -> Call | None:
        if call.op not in _NAMING_CALLS or callee_name(call) not in symbols:
            return None
        callee = StringImm(symbols[callee_name(call)])
        return call.replace(op=builtin.CALL_FUNCTION, args=(callee, *call.args[1:]))

    is_alone = len(own) == 1 and name not in callees(own[name])
    return symbol, {symbols[n]: f if is_alone else rewrite(f, [rename]) for n, f in own.items()}


def compile_kernels(
    mod: IRModule,
    names: Iterable[str],
    target: Target,
    progress: Progress | None = None,
    workers: Workers | None = None,
    origins: Mapping[str, str] | None = None,
) -> tuple[dict[str, str], list[ObjectCode]]:
    """The symbol of each of these kernels, and the objects that define those symbols.

    `origins` has a kernel's place in the user's model, for an error.
    """
    mod, records = _with_records(mod, target)
    units = {name: _unit(mod, name, target, records.get(name)) for name in names}
    symbols = {name: symbol for name, (symbol, _) in units.items()}
    PassContext.current().notify("run_before_kernels", symbols)
    distinct = {symbol: unit[symbol] for symbol, unit in units.values()}
    helpers = {symbol: unit for symbol, unit in units.values() if len(unit) > 1}
    portable = {symbol for symbol, func in distinct.items() if _is_portable(func, target)}
    portable -= helpers.keys()
    places = {symbol: (origins or {}).get(name) or None for name, symbol in symbols.items()}
    tunings = {symbol: records.get(name) for name, symbol in symbols.items()}
    refused = set()

    def compile_here(symbol: str) -> ObjectCode:
        func, record = distinct[symbol], tunings[symbol]
        with located(places[symbol]):
            if record:
                try:
                    return compile_kernel(symbol, tuned.replay(func, record), target)
                except tuned.REPLAY_ERRORS as error:
                    tuned.warn_of_refusal(symbol.rpartition("_")[0], error)
                    refused.add(symbol)
            return compile_kernel(symbol, func, target, helpers.get(symbol))

    found = {symbol: cache_folder.KERNELS.read_bytes(symbol) for symbol in portable}
    images = {symbol: ObjectCode.from_bytes(entry) for symbol, entry in found.items() if entry}
    report = progress or (lambda done, total: None)
    report(len(images), len(distinct))
    missing = {s: func for s, func in distinct.items() if s in portable and s not in images}
    with Workers() if workers is None else contextlib.nullcontext(workers) as pool:
        for symbol, image in _compile_all(missing, tunings, target, pool, compile_here):
            images[symbol] = image
            if symbol not in refused:  # so the warning comes each time
                cache_folder.KERNELS.write_bytes(symbol, image.to_bytes())
            report(len(images), len(distinct))
    local = {symbol: func for symbol, func in distinct.items() if symbol not in portable}
    for symbol in local:
        images[symbol] = compile_here(symbol)
        report(len(images), len(distinct))
    local |= {name: func for unit in helpers.values() for name, func in unit.items()}
    imported = backend_for(target).imported_objects(IRModule(local), target)
    return symbols, [*(images[symbol] for symbol in distinct), *map(ObjectCode, imported)]


def _is_portable(func: PrimFunc, target: Target) -> bool:
    """Whether another process would compile `func` alike, without what a user has set up here."""
    return cache.is_usable(target) and not has_custom_types(func) and not has_imports(func)


def compile_kernel(
    symbol: str, func: PrimFunc, target: Target, unit: Unit | None = None
) -> ObjectCode:
    """`unit` has the functions that `func` calls."""
    backend, mod = backend_for(target), IRModule(unit or {symbol: func})
    mod = dlight.ApplyDefaultSchedule(*backend.rules, target=target)(mod)
    if generator := generator_for(target):
        mod = IRModule({symbol: delegated(generator, symbol, mod, target)})
    return backend.compile(lower_for(mod, target), target)


def start_workers(workers: Workers, kernels: int, target: Target) -> None:
    """Start as many processes as that many kernels are worth."""
    if cache.is_usable(target):
        workers.start(min(usable_cores(), kernels // _KERNELS_PER_WORKER) - 1, __name__)


def _compile_all(
    kernels: Mapping[str, PrimFunc],
    records: Mapping[str, TuningRecord | None],
    target: Target,
    workers: Workers,
    compile_here: Callable[[str], ObjectCode],
) -> Iterator[tuple[str, ObjectCode]]:
    """The largest go first, so that all processes end at about the same time."""
    start_workers(workers, len(kernels), target)
    options = PassContext.current().options

    def job(symbol: str) -> tuple[Any, ...]:
        record = records[symbol]
        tuning = record and (record.trace_json, to_table(record.workload.func))
        return _compile_remotely, symbol, to_table(kernels[symbol]), tuning, target, options

    order = sorted(kernels, key=lambda symbol: -sum(1 for _ in walk(kernels[symbol], Node)))
    return workers.share(order, compile_here, job)


def _compile_remotely(
    symbol: str, table: Table, tuning: tuple[Any, Table] | None, target: Target, options: tuple
) -> ObjectCode:
    """A job that fails is done again by the caller, whose user then sees the warning."""
    with (
        PassContext(*options),
        warnings.catch_warnings(action="error", category=dlight.SlowKernelWarning),
    ):
        func = from_table(table)
        if tuning:
            func = tuned.replay(func, TuningRecord(tuning[0], Workload(from_table(tuning[1]))))
        return compile_kernel(symbol, func, target)

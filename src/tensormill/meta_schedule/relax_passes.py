"""Tuning, and applying what was found, as passes over a module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.base.files import PathLike
from tensormill.dlight.base import IS_SCHEDULED
from tensormill.driver import tuned
from tensormill.driver.graphs import prepared
from tensormill.driver.kernels import with_callees
from tensormill.driver.tuned_graph import fuse_graph, kernel_calls
from tensormill.ir import GlobalVar, IRModule, rewrite, rule
from tensormill.ir.transform import Pass
from tensormill.meta_schedule.kernel_names import former_names, labelled
from tensormill.meta_schedule.relax_integration import tune_relax, warn_of_untuned
from tensormill.meta_schedule.tir_integration import tune_tir
from tensormill.relax import Function
from tensormill.schedule.database import Database, JSONDatabase
from tensormill.target import Target
from tensormill.tir import PrimFunc


def MetaScheduleApplyDatabase(
    work_dir: PathLike | None = None, enable_warning: bool = False
) -> Pass:
    """Apply the database in force, or else the one in `work_dir`, for the target in force.

    A graph comes out as a build would leave it, with its layouts, packed weights and every kernel
    scheduled, so bind its weights first. If nothing applies, the module comes out as it went in.
    """

    def apply(mod: IRModule) -> IRModule:
        target, database = _target("MetaScheduleApplyDatabase"), Database.current()
        if database is None and work_dir is None:
            raise InvalidValueError(
                "MetaScheduleApplyDatabase has no database to apply",
                hint="give it a work_dir, or run it inside `with database:`",
            )
        database = database or JSONDatabase(work_dir=work_dir, allow_missing=False)
        with database:
            if enable_warning:
                warn_of_untuned(mod, target, database)
            with tuned.consulting(target) as consultation:
                assert consultation is not None
                result = _applied(mod, target, consultation)
        return result

    return Pass("MetaScheduleApplyDatabase", apply)


def _applied(mod: IRModule, target: Target, consultation: tuned.Consultation) -> IRModule:
    if not mod.functions_of(Function):
        return tuned.with_records(mod, target)
    fused = fuse_graph(prepared(labelled(mod)), target)
    result, called = fused.clone(), {call.name for _, call in kernel_calls(mod)}
    for name, func in mod.functions_of(PrimFunc).items():
        if name not in result and name not in called:
            result[name] = func
    # Those with no record are scheduled too, or else a build would take them apart again.
    for name in dict.fromkeys(call.name for _, call in kernel_calls(fused)):
        result[name] = tuned.scheduled(name, fused[name], target).with_attr(IS_SCHEDULED, True)
    result = tuned.with_records(result, target)
    return _renamed(result, former_names(mod, fused)) if consultation.has_answered else mod


def _renamed(mod: IRModule, names: Mapping[str, str]) -> IRModule:
    """A kernel that the outside or another kernel may call keeps its name, and nothing takes it."""
    kernels = mod.functions_of(PrimFunc)
    fixed = {x for n in kernels for x in with_callees(mod, [n]) if x != n}
    fixed |= {name for name, func in kernels.items() if "global_symbol" in func.attrs}
    names = {old: new for old, new in names.items() if old not in fixed}
    while clashes := [old for old, new in names.items() if new in mod and new not in names]:
        del names[clashes[0]]

    @rule
    def rename(var: GlobalVar) -> GlobalVar | None:
        return GlobalVar(names[var.name_hint]) if var.name_hint in names else None

    result = mod.clone()
    for name in names:
        del result[name]
    for name in mod:
        func = mod[name]
        result[names.get(name, name)] = func if name in kernels else rewrite(func, [rename])
    return result


def MetaScheduleTuneTIR(work_dir: PathLike, max_trials_global: int) -> Pass:
    """Tune into `work_dir`, and leave the module as it is.

    Of a module with a graph, the kernels are those that its build will run.
    """

    def tune(mod: IRModule) -> IRModule:
        target = _target("MetaScheduleTuneTIR")
        if mod.functions_of(Function):
            tune_relax(mod, None, target, work_dir, max_trials_global)
        else:
            tune_tir(mod, target, work_dir, max_trials_global)
        return mod

    return Pass("MetaScheduleTuneTIR", tune)


def MetaScheduleTuneIRMod(
    params: Mapping[str, Any],
    work_dir: PathLike,
    max_trials_global: int,
    max_trials_per_task: int | None = None,
    op_names: Sequence[str] | None = None,
) -> Pass:
    """`tune_relax` for the target in force. It leaves the module as it is."""

    def tune(mod: IRModule) -> IRModule:
        target, trials = _target("MetaScheduleTuneIRMod"), (max_trials_global, max_trials_per_task)
        tune_relax(mod, params, target, work_dir, *trials, op_names)
        return mod

    return Pass("MetaScheduleTuneIRMod", tune)


def _target(name: str) -> Target:
    if (target := Target.current()) is None:
        raise InvalidValueError(f"{name} needs a target", hint="run it inside `with target:`")
    return target

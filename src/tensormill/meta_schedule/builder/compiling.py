"""What a builder's process does: it compiles a kernel as one of a model's, in an object of its own.

The entry point, which checks the arguments and calls it, is compiled once for all candidates.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from tensormill.base.dtype import INT32
from tensormill.base.errors import InvalidTypeError, UnsupportedError
from tensormill.codegen import backend_for
from tensormill.dlight.base import IS_SCHEDULED
from tensormill.driver.generators import generator_for
from tensormill.driver.kernels import compile_kernel, with_callees
from tensormill.driver.linking import link
from tensormill.driver.lowering import lower_for
from tensormill.driver.processes import describe
from tensormill.ir import IRModule, digest
from tensormill.ir.transform import PassContext
from tensormill.lowering.calls import with_result
from tensormill.lowering.placement import DEVICE_TYPE
from tensormill.meta_schedule.arg_info import entry_name
from tensormill.meta_schedule.builder.builder import Artifact, BuilderInput
from tensormill.meta_schedule.surroundings import Surroundings, unpickled
from tensormill.runtime import Executable, Module
from tensormill.runtime.gpu.device_code import DeviceCode
from tensormill.runtime.native_code import NativeCode
from tensormill.target import Target
from tensormill.tir import Evaluate, PrimFunc, builtin, op

_SYMBOL = "measured_kernel"

_entry_points: dict[tuple[str, Target], NativeCode] = {}


class BuildJob(NamedTuple):
    surroundings: Surroundings
    shared: bytes  # the kernel, target, parameters and sketch, and the builder's two hooks
    decisions: bytes


class Built(NamedTuple):
    artifact: Artifact | str | None
    error: str | None
    trace_json: Any = None


def build_job(job: BuildJob) -> Built:
    with job.surroundings.entered():
        kernel, target, params, sketch, f_build, f_export = unpickled(job.shared)
        decisions = pickle.loads(job.decisions)
        mod, trace = BuilderInput(kernel, target, sketch=sketch, decisions=decisions).scheduled
        trace_json = None if trace is None else trace.as_json()
        try:
            if f_build is None:
                code = compile_to_measure(mod, target)
                made = Module(code) if f_export else Artifact(code)
            else:
                made = f_build(mod, target, params)
            return Built(_exported(made, f_export), None, trace_json)
        except Exception as error:
            return Built(None, describe(error), trace_json)


def _exported(made: Any, f_export: Callable[[Module], Any] | None) -> Artifact | str:
    made = made.jit() if isinstance(made, Executable) else made
    if f_export is not None:
        return str(f_export(made))
    if not isinstance(made, Artifact | Module):
        raise InvalidTypeError(f"f_build must return a module, and not a {type(made).__name__}")
    return Artifact(replace(made.code, objects=tuple(made.code.objects)))


def compile_to_measure(mod: IRModule, target: Target) -> NativeCode:
    """The entry of `mod`, with the schedule that it has, under the name "main"."""
    name = entry_name(mod)
    if generator_for(target) is not None:
        raise UnsupportedError(f"the back end {target.kind.name!r} gives no code to measure")
    if with_result(mod[name]) is not mod[name]:
        raise UnsupportedError("a kernel that returns a value cannot be measured")
    unit = {
        _SYMBOL if each == name else each: func.without_attr("global_symbol")
        for each, func in with_callees(mod, [name]).functions_of(PrimFunc).items()
    }
    unit[_SYMBOL] = unit[_SYMBOL].with_attr(IS_SCHEDULED, True)
    kernel = compile_kernel(_SYMBOL, unit[_SYMBOL], target, unit)
    others = (kernel.image, *backend_for(target).imported_objects(IRModule(unit), target))
    entry = _entry_point(mod[name], target)
    return replace(
        entry,
        objects=(*entry.objects, *others),
        source=replace(entry.source, kernels=others),  # type: ignore[type-var]
        device=DeviceCode(target.kind.name, kernel.device_kernels) if target.gpu else None,
    )


def _entry_point(func: PrimFunc, target: Target) -> NativeCode:
    values = (func.buffer_map[p].data if p in func.buffer_map else p for p in func.params)
    call = op.call(INT32, builtin.CALL_KERNEL, _SYMBOL, "", *values, *func.shape_vars)
    attrs = {"global_symbol": "main", DEVICE_TYPE: target.kind.default_device_type}
    caller = PrimFunc(func.params, Evaluate(call), buffer_map=func.buffer_map, attrs=attrs)
    if (key := (digest(caller), target)) not in _entry_points:
        with PassContext():
            lowered = lower_for(IRModule({"main": caller}), target.launcher)
        code = link(lowered, [], target, optimize=False)
        _entry_points[key] = replace(code, objects=tuple(code.objects))
    return _entry_points[key]

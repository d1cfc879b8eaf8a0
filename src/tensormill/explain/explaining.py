"""`explain_model`: an ordinary build and a profile, with a `Recorder` watching."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensormill.api.compile import compile_with
from tensormill.api.locate import locate
from tensormill.api.options import CompileOptions
from tensormill.api.specialize import SpecializingModel
from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.base.extras import require_extra
from tensormill.base.files import PathLike
from tensormill.driver.graphs import build_graphs
from tensormill.driver.kernels import Progress
from tensormill.driver.models import signature_of
from tensormill.driver.static_model import StaticModel
from tensormill.driver.tuned import consulting
from tensormill.explain.kernels import KernelReport, kernel_reports
from tensormill.explain.recording import Recorder
from tensormill.explain.report import Report
from tensormill.explain.sources import is_compiled, relax_module
from tensormill.explain.trial import Feeds, Trial
from tensormill.frontend.onnx.signature import Shapes
from tensormill.ir import IRModule
from tensormill.ir.transform import PassContext
from tensormill.relax.host import public_graphs
from tensormill.runtime.model import Model, read_model
from tensormill.target import Target


def explain_model(
    model: Any,
    target: str | Target | None = None,
    shapes: Shapes | None = None,
    threads: int | None = None,
    *,
    feeds: Feeds | None = None,
    sizes: Mapping[str, int] | None = None,
    seconds: float | None = 0.3,
    progress: Progress | None = None,
    **options: Any,
) -> Report:
    """Report what `compile_model` does with the same arguments, or `relax.build` with a module.

    The model is timed for about `seconds`; with None it is not run. It gets `feeds`, which may be
    a function of its inputs, or else made-up ones, whose open dimensions are 1 or as in `sizes`.
    Of a `.mill` file, only the times can be told.
    `options` are the other keywords of `compile_model`, such as `exact` and `quantize`.
    """
    trial = Trial(feeds, sizes, seconds)
    chosen = CompileOptions(target or "llvm", shapes, threads, **options)
    if is_compiled(model):
        if target or chosen.traces or any(options.values()):
            raise InvalidValueError(f"{os.fspath(model)} is compiled already, and takes no options")
        return _explain_file(model, shapes, threads, trial)
    for package in ("pygraphviz", "rapidfuzz"):  # before the wait for the compiler
        require_extra(package, "a report")
    target, recorder = chosen.target, Recorder()
    with _watched_by(recorder):
        mod = relax_module(model, chosen)
        built = compile_with(model, chosen, progress) if mod is None else _build(mod, chosen)
    if isinstance(built, StaticModel):
        built.program()  # what is exported, and not the stand-in that could run here
        target = built.target
        trial.notes.append("Not timed: the code is for a program of its own, with a static arena.")
        trial.notes.append("In that program a kernel takes its scratch memory as a parameter.")
    elif built is None:
        trial.notes.append("Not timed: only a function `main` of tensors can be.")
    elif isinstance(built, SpecializingModel):
        _specialize(built, trial, recorder)
    else:
        trial.run(built)
    build = recorder.build
    tables = build.plans[0][0].tables
    kernels = kernel_reports(build, tables.sites, target)
    calls = list(zip(tables.sites, map(tuple, tables.origins)))
    title = _title(model)
    return Report(
        title, str(target), calls, kernels, trial.profile, trial.notes, build, trial.feeds
    )


def _title(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        return "/".join(Path(model).parts[-2:])  # most files are called model.onnx
    return getattr(getattr(model, "graph", None), "name", None) or type(model).__name__


def _watched_by(recorder: Recorder) -> PassContext:
    outer = PassContext.current()
    passes = outer.required_pass, outer.disabled_pass
    return PassContext(outer.opt_level, *passes, [*outer.instruments, recorder], outer.config)


def _build(mod: IRModule, options: CompileOptions) -> Model | None:
    """None if the module is built, but does not have the form of a model."""
    if not public_graphs(mod):
        raise InvalidValueError("the module has no graph function to explain")
    with options.in_force(), consulting(options.target):
        module, host = build_graphs(options.quantized(mod), options.target, None, options.threads)
    try:
        return Model(module, *signature_of(host)) if "main" in host.entries else None
    except UnsupportedError:
        return None


def _specialize(model: SpecializingModel, trial: Trial, recorder: Recorder) -> None:
    """Such a model is compiled by its first run."""
    trial.run(model)
    if not model.kernels and not recorder.build.plans:
        raise trial.failure or InvalidValueError(
            f"the model must run to be compiled, since its code depends on {model.dependence}",
            hint="let it run, or give those as constants and shapes",
        )
    trial.notes.append(
        f"The code depends on {model.dependence}: this is the code for these inputs."
    )


def _explain_file(path: PathLike, shapes: Any, threads: int | None, trial: Trial) -> Report:
    model = read_model(locate(path)[0], threads)
    trial.run(model, shapes)
    trial.notes.append("A compiled file keeps no IR. Explain its source model to see the rest.")
    calls = list(zip(model.kernels, map(tuple, model.code.graphs["origins"])))
    kernels = [KernelReport([name]) for name in dict.fromkeys(model.kernels)]
    return Report(_title(path), model.code.triple, calls, kernels, trial.profile, trial.notes)

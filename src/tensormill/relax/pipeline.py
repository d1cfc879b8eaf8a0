"""Sequences of passes, by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tensormill.base.aliases import lazy_names
from tensormill.base.errors import InvalidValueError, did_you_mean
from tensormill.ir import IRModule
from tensormill.ir.transform import Pass, Sequential
from tensormill.relax import transform
from tensormill.schedule.database import Database, JSONDatabase
from tensormill.target import Target

__all__ = [
    "default_build_pipeline", "get_default_pipeline", "get_pipeline", "register_pipeline",
    "static_shape_tuning_pipeline", "zero_pipeline",
]  # fmt: skip

F = TypeVar("F", bound=Callable[..., Any])

PIPELINE_MAP: dict[str, Callable[..., Any]] = {}


def register_pipeline(name: str) -> Callable[[F], F]:
    """A decorator for a function that makes a pipeline of its keyword arguments."""

    def register(make: F) -> F:
        if name in PIPELINE_MAP:
            raise InvalidValueError(f"the pipeline {name!r} is already registered")
        PIPELINE_MAP[name] = make
        return make

    return register


def get_pipeline(name: str = "zero", **kwargs: Any) -> Any:
    """The pass that the pipeline registered as `name` makes of `kwargs`."""
    if name not in PIPELINE_MAP:
        hint = did_you_mean(name, PIPELINE_MAP) or f"there are {', '.join(PIPELINE_MAP)}"
        raise InvalidValueError(f"there is no pipeline {name!r}", hint=hint)
    return PIPELINE_MAP[name](**kwargs)


@register_pipeline("zero")
def zero_pipeline(*, enable_warning: bool = False) -> Pass:
    """Make kernels of the operators, fuse them, and apply the tuning database in force, if any."""

    def apply_database(mod: IRModule) -> IRModule:
        if Database.current() is None:
            return mod
        return transform.MetaScheduleApplyDatabase(enable_warning=enable_warning)(mod)

    passes = [
        transform.LegalizeOps(enable_warning=enable_warning),
        transform.AnnotateTIROpPattern(),
        transform.FoldConstant(),
        transform.FuseOps(),
        transform.FuseTIR(),
        Pass("ApplyCurrentDatabase", apply_database),
    ]
    return Sequential(passes, name="zero")


@register_pipeline("static_shape_tuning")
def static_shape_tuning_pipeline(
    total_trials: int,
    target: Target | str,
    work_dir: str = "tuning_logs",
    cpu_weight_prepack: bool = False,
    max_trials_per_task: int | None = None,
) -> Pass:
    """Tune into `work_dir`, unless `total_trials` is 0, and apply what that holds.

    With `cpu_weight_prepack`, the work on weights alone moves to `main_transform_params`. Only
    weights that are constants are packed, with or without it.
    """

    def run(mod: IRModule) -> IRModule:
        # No kernels are made first: the build makes better ones of the operators themselves.
        mod = transform.DecomposeOpsForInference()(mod)
        with Target(target):
            if total_trials:
                limits = total_trials, max_trials_per_task
                mod = transform.MetaScheduleTuneIRMod({}, work_dir, *limits)(mod)
            with JSONDatabase(work_dir=work_dir):
                mod = transform.MetaScheduleApplyDatabase()(mod)
        return transform.LiftTransformParams()(mod) if cpu_weight_prepack else mod

    return Pass("static_shape_tuning", run)


def get_default_pipeline(target: Target | str) -> Pass:
    """The graph passes that `relax.build` runs for `target`."""
    driver = lazy_names("tensormill")("driver")  # which stands on this package
    return driver.pipeline.graph_pipeline(target if isinstance(target, Target) else Target(target))


@register_pipeline("default")
@register_pipeline("default_build")
def default_build_pipeline() -> Pass:
    """The default pipeline of the target that is current when it runs, or else of the CPU."""

    def run(mod: IRModule) -> IRModule:
        return get_default_pipeline(Target.current() or "llvm")(mod)

    return Pass("default_build", run)

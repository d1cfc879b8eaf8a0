"""A template at given arguments, as a sketch for the tuner."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from tensormill import te
from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.base.surface import internal
from tensormill.classic.autotvm.task.dispatcher import DispatchContext
from tensormill.classic.autotvm.task.space import ConfigEntity, ConfigSpace, InstantiationError
from tensormill.classic.tuning.arguments import deserialize_args, serialize_args
from tensormill.meta_schedule.sketch import Categorical, Decisions, Features, Sketch
from tensormill.meta_schedule.tune_context import TuneContext
from tensormill.schedule import Schedule
from tensormill.schedule.database import TuningRecord
from tensormill.target import Target
from tensormill.tir import PrimFunc
from tensormill.tir.analysis import estimate_tir_flops

Template = Callable[..., Any]  # gives a TE schedule, and the tensors that are its arguments

_templates: dict[str, Template] = {}
_config: ContextVar[ConfigSpace | None] = ContextVar("autotvm config", default=None)


def template(task_name: str, func: Template | None = None) -> Any:
    """Register a function that reads knobs from `get_config()`. A later one takes its name over."""
    if not isinstance(task_name, str):
        raise InvalidTypeError("a template needs a name", hint='write @autotvm.template("name")')

    def register(function: Template) -> Template:
        @functools.wraps(function)
        def configured(*args: Any, **named: Any) -> Any:
            if named:
                raise InvalidTypeError(f"the template {task_name!r} takes no keyword arguments")
            target = Target.current() or Target("llvm")
            config = DispatchContext.current.query(target, (task_name, *args))
            return _call(function, config, args)

        _templates[task_name] = function
        return configured

    return register if func is None else register(func)


def get_config() -> ConfigSpace:
    config = _config.get()
    return DispatchContext.current.query(Target("llvm"), None) if config is None else config


def _call(function: Template, config: ConfigSpace, args: Sequence[Any]) -> Any:
    token = _config.set(config)
    try:
        return function(*args)
    finally:
        _config.reset(token)


@internal("config_of confirms context decisions_of kind")
class Task:
    """What a log says of a task. `create` and `extract_from_program` give those to tune."""

    kind = "template"  # its key in a record's label
    confirms = False  # whether it has a default, which a winner must beat in a race
    config_space: ConfigSpace
    flop: float = 0

    def __init__(self, name: str, args: Any, target: Any = None) -> None:
        self.name, self.args, self.kwargs = name, serialize_args(args), {}  # type: ignore[var-annotated]
        self.target = Target.canon_target(target)
        self.target_host = self.target and self.target.host

    @property
    def workload(self) -> tuple[Any, ...]:
        return self.name, *self.args

    def context(self, strategy: Any) -> TuneContext:
        raise InvalidValueError(
            f"this task {self.name!r} was read from a log, and cannot be tuned",
            hint="make it with autotvm.task.create or extract_from_program",
        )

    def config_of(self, record: TuningRecord) -> ConfigEntity:
        space = self.config_space
        return space.get(space.knob2point(record.origin["decisions"]))

    def decisions_of(self, config: ConfigEntity) -> Decisions:
        return tuple(self.config_space.point2knob(config.index))

    def __repr__(self) -> str:
        return f"Task(func_name={self.name}, args={self.args}, workload={self.workload})"


class TemplateTask(Task):
    def __init__(self, name: str, args: Any, target: Target) -> None:
        super().__init__(name, args, target)
        self.func, self.config_space = _templates[name], ConfigSpace()
        with target:
            self._plain = te.create_prim_func(self.instantiate(self.config_space)[1])
        self.flop = self.config_space.flop or estimate_tir_flops(self._plain)

    def __reduce__(self) -> tuple[Any, ...]:
        """As in TVM, whoever loads it must have registered the template."""
        return create, (self.name, self.args, self.target)

    def instantiate(self, config: ConfigSpace) -> tuple[Any, list[Any]]:
        return _instantiate(self.func, self.args, config)

    def context(self, strategy: Any) -> TuneContext:
        sketch = _TemplateSketch(self.func, self.args, self.config_space, self.target)
        return TuneContext(
            self._plain,
            target=self.target,
            space_generator=[sketch],
            search_strategy=strategy,
            task_name=self.name,
            try_default=False,
        )


def create(task_name: str, args: Sequence[Any], target: Any, target_host: Any = None) -> Task:
    if not isinstance(task_name, str):
        raise InvalidTypeError(f"create takes the name of a template, not {task_name!r}")
    if task_name not in _templates:
        hint = did_you_mean(task_name, _templates) or "register it with @autotvm.template"
        raise InvalidValueError(f"there is no template {task_name!r}", hint=hint)
    return TemplateTask(task_name, args, Target(target, target_host))


def _instantiate(function: Template, args: Any, config: ConfigSpace) -> tuple[Any, list[Any]]:
    config.errors = []
    match _call(function, config, deserialize_args(args)):
        case schedule, [*tensors] if hasattr(schedule, "as_prim_func"):
            if isinstance(config, ConfigEntity) and config.errors:
                raise InstantiationError(f"InstantiationError: {'; '.join(config.errors)}")
            return schedule, tensors
    raise InvalidTypeError(
        f"the template {function.__name__} must return a schedule and a list of its tensors"
    )


class _TemplateSketch(Sketch):
    """A decision is the position of a knob's value."""

    name = "template"

    def __init__(self, function: Template, args: Any, space: ConfigSpace, target: Any) -> None:
        self.function, self.args, self.space, self.target = function, args, space, target
        self.choices = [Categorical(k, range(len(v))) for k, v in space.space_map.items()]

    def apply(self, func: PrimFunc, decisions: Decisions) -> Schedule:
        config = self.space.get(self.space.knob2point(decisions))
        with self.target:
            schedule, tensors = _instantiate(self.function, self.args, config)
            return Schedule(schedule.as_prim_func(tensors))

    def features(self, decisions: Decisions) -> Features:
        features = super().features(decisions)
        for name, entity in self.space.values_at(decisions).items():
            features |= {f"{name}.{at}": float(x) for at, x in enumerate(entity.features())}
        return features

    def prior(self, decisions: Decisions) -> float:
        return 0.5 if self.space.is_index_valid(self.space.knob2point(decisions)) else 0

"""Functions that give the tensors of a computation, and the computations themselves."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

from tensormill import te
from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.base.memo import cached_property
from tensormill.base.surface import internal
from tensormill.classic.absent import absent
from tensormill.classic.te_schedule import prescheduled
from tensormill.classic.tuning.arguments import deserialize_args, serialize_args
from tensormill.meta_schedule.tir_integration import schedule_of
from tensormill.schedule.database import TuningRecord, Workload
from tensormill.tir import PrimFunc
from tensormill.tir.analysis import estimate_tir_flops

__all__ = ["ComputeDAG", "make_workload_key", "register_workload", "workload_key_to_tensors"]

_functions: dict[str, Callable[..., Any]] = {}


def register_workload(func_name: Any, f: Any = None, override: bool = False) -> Any:
    """A decorator, with a name or without. Logs know a kernel by its structure, so a name that
    is registered again is simply taken over.
    """
    if callable(func_name):
        func_name, f = func_name.__name__, func_name
    if not isinstance(func_name, str):
        raise InvalidTypeError(f"expected a function or its name, not {func_name!r}")

    def register(function: Any) -> Any:
        _functions[func_name] = function
        return function

    return register if f is None else register(f)


def make_workload_key(func: Any, args: Sequence[Any]) -> str:
    names = (name for name, function in _functions.items() if function is func)
    name = next(names, getattr(func, "__name__", func))
    _registered(name)
    return json.dumps([name, *serialize_args(args)])


def workload_key_to_tensors(workload_key: str) -> list[te.Tensor]:
    try:
        name, *args = json.loads(workload_key)
    except (TypeError, ValueError):
        raise InvalidValueError(f"{workload_key!r} is not the key of a workload") from None
    tensors = _registered(name)(*deserialize_args(args))
    if not isinstance(tensors, Sequence) or not all(isinstance(x, te.Tensor) for x in tensors):
        raise InvalidTypeError(f"the workload {name!r} must return a list of its tensors")
    return list(tensors)


def _registered(name: str) -> Callable[..., Any]:
    if name not in _functions:
        hint = did_you_mean(str(name), _functions) or "put @register_workload before its function"
        raise InvalidValueError(f"no workload {name!r} is registered", hint=hint)
    return _functions[name]


@internal("func")
class ComputeDAG:
    """From a workload's key or its tensors. That of a network's kernel has only TensorIR."""

    def __init__(self, compute_or_sche: str | Sequence[te.Tensor] | PrimFunc) -> None:
        given = compute_or_sche
        given = workload_key_to_tensors(given) if isinstance(given, str) else given
        self.func = given if isinstance(given, PrimFunc) else te.create_prim_func(list(given))

        def stand_ins() -> list[te.Tensor]:
            return [te.placeholder(x.shape, x.dtype, x.name) for x in self.func.buffers]

        self.tensors = stand_ins() if isinstance(given, PrimFunc) else list(given)

    @cached_property
    def flop_ct(self) -> float:
        return estimate_tir_flops(self.func)

    get_init_state = absent(
        "the states of a ComputeDAG",
        "schedule its tensors with te.create_schedule, or its func with tir.Schedule",
    )
    init_state = property(get_init_state)

    def workload_key(self) -> str:
        return json.dumps([Workload(self.func).key[:32], *serialize_args(self.tensors)])

    def apply_steps_from_state(
        self, state: TuningRecord, layout_rewrite: Any = None
    ) -> tuple[Any, list[te.Tensor]]:
        """A schedule and its arguments, for `lower` and `build`."""
        return prescheduled(schedule_of(state, self.func).func, self.tensors), self.tensors

    def print_python_code_from_state(self, state: TuningRecord) -> str:
        """Steps of a `tir.Schedule`."""
        return str(state.trace)

    def __str__(self) -> str:
        return self.func.script()

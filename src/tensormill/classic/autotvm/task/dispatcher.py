"""Which configuration a template gets when it is called."""

from __future__ import annotations

import logging
from types import SimpleNamespace
from typing import Any, ClassVar, Self

from tensormill.classic.autotvm.task.space import ConfigEntity, ConfigSpace, FallbackConfigEntity
from tensormill.classic.tuning import logs
from tensormill.classic.tuning.arguments import serialize_args
from tensormill.schedule.database import TuningRecord
from tensormill.target import Target

__all__ = ["GLOBAL_SCOPE", "ApplyConfig", "ApplyHistoryBest", "DispatchContext", "FallbackContext"]

DOOR = "autotvm"
GLOBAL_SCOPE = SimpleNamespace(silent=False, in_tuning=False)

logger = logging.getLogger("autotvm")


class DispatchContext:
    """A subclass defines `_query_inside`. What it does not know, the context round it is asked."""

    current: ClassVar[DispatchContext]

    def __init__(self) -> None:
        self._old_ctx = getattr(DispatchContext, "current", self)

    def query(self, target: Any, workload: Any) -> ConfigSpace:
        found = self._query_inside(Target(target), serialize_args(workload))
        return self._old_ctx.query(target, workload) if found is None else found

    def _query_inside(self, target: Target, workload: Any) -> ConfigSpace | None:
        raise NotImplementedError(f"{type(self).__name__} must define _query_inside")

    def __enter__(self) -> Self:
        self._old_ctx, DispatchContext.current = DispatchContext.current, self
        return self

    def __exit__(self, *_: object) -> None:
        DispatchContext.current = self._old_ctx


class FallbackContext(DispatchContext):
    def __init__(self) -> None:
        super().__init__()
        self._warned: set[Any] = set()

    def _query_inside(self, target: Target, workload: Any) -> ConfigSpace:
        if not GLOBAL_SCOPE.silent and workload not in self._warned:
            self._warned.add(workload)
            logger.warning("no log has the task %s, so each knob takes its first value", workload)
        return FallbackConfigEntity()


class ApplyConfig(DispatchContext):
    def __init__(self, config: ConfigSpace) -> None:
        super().__init__()
        self._config, self.workload = config, None

    def _query_inside(self, target: Target, workload: Any) -> ConfigSpace:
        self.workload = workload
        return self._config


class ApplyHistoryBest(DispatchContext):
    """Templates get their fastest configurations, and `relay.build` its kernels' schedules."""

    def __init__(self, records: Any = None) -> None:
        super().__init__()
        self._records: list[TuningRecord] = []
        self.load(records)

    def load(self, records: Any) -> None:
        self._records += logs.records_in(records)

    def _query_inside(self, target: Target, workload: Any) -> ConfigSpace | None:
        own = [each for each in self._records if workload_of(each) == workload]
        best = logs.fastest_for(own, target)
        return None if best is None else config_of(best)

    def __enter__(self) -> Self:
        kernels = [x for x in self._records if "template" not in (logs.label_of(x, DOOR) or {})]
        self._database = logs.database_of(logs.fastest_of_each(kernels)) if kernels else None
        if self._database:
            self._database.__enter__()
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        if self._database:
            self._database.__exit__()
        super().__exit__()


def workload_of(record: TuningRecord) -> Any:
    """The name of the record's task, and then its arguments."""
    label = logs.label_of(record, DOOR) or {}
    return serialize_args(label.get("template") or label.get("kernel"))


def config_of(record: TuningRecord) -> ConfigEntity:
    return ConfigEntity.from_json_dict(logs.label_of(record, DOOR)["config"])


DispatchContext.current = FallbackContext()

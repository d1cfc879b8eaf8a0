"""AutoTVM's tuners. Each is a search strategy and a cost model of `meta_schedule`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tensormill.base.errors import InvalidTypeError
from tensormill.classic.absent import absent
from tensormill.classic.autotvm import callback
from tensormill.classic.autotvm.measure import MeasureInput, MeasureResult, pair_of
from tensormill.classic.autotvm.task import ConfigEntity, Task
from tensormill.classic.autotvm.task.dispatcher import DOOR, logger, workload_of
from tensormill.classic.tuning.logs import records_in
from tensormill.classic.tuning.search import Search
from tensormill.meta_schedule.search_strategy import EvolutionarySearch, GridSearch, ReplayTrace
from tensormill.schedule.database import TuningRecord

DropletTuner = absent("autotvm.tuner.DropletTuner", "use XGBTuner")


class Tuner:
    """A second `tune` goes on from the first."""

    def __init__(self, task: Task, strategy: Any, cost_model: str = "none") -> None:
        if not isinstance(task, Task):
            raise InvalidTypeError(f"a tuner takes an AutoTVM task, not a {type(task).__name__}")
        self.task, self._strategy, self._cost_model = task, strategy, cost_model
        self.reset()

    def reset(self) -> None:
        self.best_config: ConfigEntity | None = None
        self.best_measure_pair: tuple[MeasureInput, MeasureResult] | None = None
        self.best_flops, self.best_iter, self._count = 0.0, 0, 0
        self._search = Search(self._label)

    @property
    def space(self) -> Any:
        return self.task.config_space

    def has_next(self) -> bool:
        return self._count < len(self.space)

    def _label(self, record: TuningRecord) -> dict[str, Any]:
        config = self.task.config_of(record).to_json_dict()
        return {DOOR: {self.task.kind: self.task.workload, "config": config}}

    def load_history(self, data_set: Iterable[Any], min_seed_records: int = 500) -> None:
        """This task's trials are not repeated, and teach the cost model."""
        records = records_in(data_set)
        self._search.remember(x for x in records if workload_of(x) == self.task.workload)

    def tune(
        self,
        n_trial: int,
        measure_option: dict[str, Any],
        early_stopping: int | None = None,
        callbacks: Sequence[callback.Callback] = (),
        si_prefix: str = "G",
    ) -> None:
        unit = callback.unit_of(si_prefix)

        def report(records: list[TuningRecord]) -> None:
            inputs, results = zip(*(pair_of(each, self.task) for each in records))
            for pair in zip(inputs, results):
                flops = self._note(*pair)
                text = "No: %d\t%sFLOPS: %.2f/%.2f\tresult: %s\t%s"
                speeds = flops / unit, self.best_flops / unit
                logger.debug(text, self._count, si_prefix, *speeds, pair[1], pair[0].config)
            for each in callbacks:
                each(self, list(inputs), list(results))

        self._search.run(
            [self.task.context(self._strategy.clone())],
            [1],
            report,
            callbacks,
            max_trials_global=n_trial,
            early_stopping=early_stopping and int(early_stopping),
            cost_model=self._cost_model,
            confirm=self.task.confirms,
            **measure_option,
        )

    def _note(self, given: MeasureInput, result: MeasureResult) -> float:
        best, flops = self.best_measure_pair, callback.flops_of(given, result)
        if not result.error_no and (best is None or result.record.seconds < best[1].record.seconds):
            self.best_config, self.best_measure_pair = given.config, (given, result)
            self.best_flops, self.best_iter = flops, self._count
        self._count += 1
        return flops


class GridSearchTuner(Tuner):
    """`range_idx` has the first index and the last."""

    def __init__(self, task: Task, range_idx: tuple[int, int] | None = None) -> None:
        grid = GridSearch(range_idx[0], range_idx[1] + 1) if range_idx else GridSearch()
        super().__init__(task, grid)


class RandomTuner(Tuner):
    def __init__(self, task: Task) -> None:
        super().__init__(task, ReplayTrace())


class GATuner(Tuner):
    """All but the task are hints."""

    def __init__(
        self, task: Task, pop_size: int = 100, elite_num: int = 3, mutation_prob: float = 0.1
    ) -> None:
        super().__init__(task, EvolutionarySearch())


class XGBTuner(Tuner):
    """All but the task are hints: the model always learns times, from the knobs' values."""

    def __init__(
        self,
        task: Task,
        plan_size: int = 64,
        feature_type: str = "itervar",
        loss_type: str = "reg",
        num_threads: int | None = None,
        optimizer: Any = "sa",
        diversity_filter_ratio: float | None = None,
        log_interval: int = 50,
    ) -> None:
        super().__init__(task, EvolutionarySearch(), "xgb")

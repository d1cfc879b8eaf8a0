"""AutoTVM's tuners. Each is a search strategy and a cost model of `meta_schedule`."""

from __future__ import annotations

import random
from collections.abc import Iterable, Sequence
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tensormill.classic.absent import absent
from tensormill.classic.autotvm import callback
from tensormill.classic.autotvm.measure import MeasureInput, MeasureResult, pair_of
from tensormill.classic.autotvm.task import ConfigEntity, Task
from tensormill.classic.autotvm.task.dispatcher import DOOR, logger, workload_of
from tensormill.classic.tuning.logs import records_in
from tensormill.classic.tuning.search import Search
from tensormill.meta_schedule.candidate import SketchCandidate
from tensormill.meta_schedule.search_strategy import EvolutionarySearch, GridSearch, ReplayTrace
from tensormill.meta_schedule.search_strategy.base import SketchSearch
from tensormill.meta_schedule.utils import require_count
from tensormill.schedule.database import TuningRecord

__all__ = ["DropletTuner", "GATuner", "GridSearchTuner", "RandomTuner", "Tuner", "XGBTuner"]

DropletTuner = absent("autotvm.tuner.DropletTuner", "use XGBTuner")


class Tuner:
    """A second `tune` goes on from the first. A subclass defines `next_batch`, and may `update`."""

    def __init__(self, task: Task, strategy: Any = None, cost_model: str = "none") -> None:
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

    def next_batch(self, batch_size: int) -> Sequence[ConfigEntity]:
        raise NotImplementedError(f"{type(self).__name__} must define next_batch")

    def update(self, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        """Hears of each batch that was measured."""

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
        require_count("n_trial", n_trial, least=0)
        if not isinstance(measure_option, dict) or measure_option.keys() != {"builder", "runner"}:
            raise InvalidTypeError(
                f"expected what autotvm.measure_option gives: {measure_option!r}"
            )
        if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
            raise InvalidTypeError(f"callbacks is a list of functions, not {callbacks!r}")

        def report(records: list[TuningRecord]) -> None:
            inputs, results = zip(*(pair_of(each, self.task) for each in records))
            for pair in zip(inputs, results):
                flops = self._note(*pair)
                text = "No: %d\t%sFLOPS: %.2f/%.2f\tresult: %s\t%s"
                speeds = flops / unit, self.best_flops / unit
                logger.debug(text, self._count, si_prefix, *speeds, pair[1], pair[0].config)
            self.update(list(inputs), list(results))
            for each in callbacks:
                each(self, list(inputs), list(results))

        asks = self._strategy is None or type(self).next_batch.__module__ != __name__
        self._search.run(
            [self.task.context(_Asking(self) if asks else self._strategy.clone())],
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


class _Asking(SketchSearch):
    """Takes its candidates from a tuner's `next_batch`."""

    def __init__(self, tuner: Tuner) -> None:
        self._tuner = tuner

    def propose(self, count: int) -> list[SketchCandidate]:
        (sketch,), tuner = self.sketches, self._tuner
        configs = tuner.next_batch(count) if tuner.has_next() else ()
        return [self._candidate(sketch, tuner.task.decisions_of(each)) for each in configs]


class _IndexTuner(Tuner):
    """`range_idx` has the first index and the last."""

    def __init__(self, task: Task, strategy: Any, range_idx: tuple[int, int] | None) -> None:
        super().__init__(task, None if range_idx else strategy)
        self._left: list[int] = []
        if range_idx:
            first, last = range_idx
            if not 0 <= first <= last < self.space.range_length:
                size = self.space.range_length
                raise InvalidValueError(f"range_idx {range_idx} is not within a space of {size}")
            self._left = list(filter(self.space.is_index_valid, range(first, last + 1)))

    def has_next(self) -> bool:
        return super().has_next() if self._strategy else bool(self._left)

    def next_batch(self, batch_size: int) -> Sequence[ConfigEntity]:
        if self._strategy:
            raise UnsupportedError("without range_idx, this tuner gives its batches only to `tune`")
        batch, self._left = self._left[:batch_size], self._left[batch_size:]
        return list(map(self.space.get, batch))


class GridSearchTuner(_IndexTuner):
    def __init__(self, task: Task, range_idx: tuple[int, int] | None = None) -> None:
        super().__init__(task, GridSearch(), range_idx)


class RandomTuner(_IndexTuner):
    def __init__(self, task: Task, range_idx: tuple[int, int] | None = None) -> None:
        super().__init__(task, ReplayTrace(), range_idx)
        random.shuffle(self._left)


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

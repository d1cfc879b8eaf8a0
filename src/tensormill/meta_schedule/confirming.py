"""From the fastest trials to a chosen schedule.

The best of many noisy times is too good to be true, so it is never chosen by itself. The best few
are checked and raced, with the default and with what was chosen before.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

from tensormill.meta_schedule.budget import Budget, now
from tensormill.meta_schedule.builder import Builder
from tensormill.meta_schedule.runner import RaceResult, Runner, RunnerInput
from tensormill.meta_schedule.runner.race import MARGIN
from tensormill.meta_schedule.task import Entrant, TaskRecord

_CHALLENGERS = 3
_SLACK = 1.05  # a trial so much slower than the chosen one may just have been unlucky
_FAR_BEHIND = 3  # then the default need not run again: to beat the chosen one is to beat it
_ROUTED = 1.0  # seconds behind ten times a trial's time, which no luck or pause explains
_USUAL_SHARE, _GREATEST_SHARE = 0.1, 0.3  # of the time
_GRACE = 0.03
_PLAIN_FLOP_PER_SECOND = 5e8
_RACE_SECONDS, _CALLS_IN_A_RACE = 0.8, 8


class Referee:
    def __init__(
        self, tasks: Sequence[TaskRecord], builder: Builder, runner: Runner, budget: Budget
    ) -> None:
        self._tasks, self._builder, self._runner, self._budget = tasks, builder, runner, budget
        self._seconds_spent = 0.0
        self._overheads: dict[TaskRecord, float] = {}  # what a race took beyond its calls

    def reserve(self, current: TaskRecord | None = None) -> float:
        """The seconds to keep for the last races, if `current` finds a challenger too."""
        racing = (task for task in self._tasks if task is current or _gain(task) > 0)
        return min(sum(map(self._cost, racing)), _GREATEST_SHARE * self._budget.seconds)

    def due(self) -> TaskRecord | None:
        """A task that may well gain by a race now, while the search goes on."""
        task = max(self._tasks, key=_gain, default=None)
        if task is None or not _gain(task):
            return None
        is_leap = task.best_seconds * _FAR_BEHIND < task.chosen_seconds  # a pity to lose to Ctrl-C
        share = _GREATEST_SHARE if is_leap else _USUAL_SHARE
        return (
            task if self._seconds_spent + self._cost(task) < share * self._budget.elapsed else None
        )

    def last(self) -> list[TaskRecord]:
        """The tasks with a race to run at the end, greatest gain first."""
        racing = (task for task in self._tasks if _challengers(task) or _gain(task) > 0)
        return sorted(racing, key=_gain, reverse=True)

    def has_time_for(self, task: TaskRecord) -> bool:
        """An estimate is rough, and a little lateness is better than a lost gain."""
        budget, cost = self._budget, self._cost(task)
        if _gain(task) > 0:
            return budget.elapsed + cost / 2 < budget.seconds * (1 + _GRACE)
        return cost < budget.seconds_left

    def _cost(self, task: TaskRecord) -> float:
        if task not in self._overheads:  # the first race runs the plain loops, as the reference
            default = task.default.record.seconds if task.default else 0
            self._overheads[task] = _RACE_SECONDS + max(task.flop / _PLAIN_FLOP_PER_SECOND, default)
        return self._overheads[task] + _seconds_of_calls(task)

    def race(self, task: TaskRecord) -> bool:
        """False if a challenger failed and none won, so that the next few deserve a turn."""
        started, calls = now(), _seconds_of_calls(task)
        before, challengers = task.chosen, _challengers(task)
        entrants = [*_holders(task), *challengers]
        task.unraced = [each for each in task.unraced if each not in challengers]
        failures = task.failures
        if entrants := self._built(task, entrants):
            first, *rest = (RunnerInput.of(x.built, task.call) for x in entrants if x.built)
            _settle(task, entrants, self._runner.race(first, rest))
        task.start_from_default()
        seconds = now() - started
        self._seconds_spent += min(seconds, calls + _RACE_SECONDS * 2)  # less the reference
        self._overheads[task] = min(max(seconds - calls, 0), 2 * _RACE_SECONDS)
        return task.failures == failures or task.chosen is not before

    def _built(self, task: TaskRecord, entrants: Sequence[Entrant]) -> list[Entrant]:
        if missing := [each for each in entrants if each.built is None]:
            results = self._builder.build_candidates([task.input_of(each) for each in missing])
            for entrant, built in zip(missing, results):
                if built.error_msg:
                    task.disqualify(entrant, built.error_msg)
                else:
                    entrant.built = built
        return [each for each in entrants if each.built is not None]


def _challengers(task: TaskRecord) -> list[Entrant]:
    """The best few that stand a chance."""
    fastest = min([task.chosen_seconds, *(each.record.seconds for each in task.unraced)])
    limit = min(task.chosen_seconds * _SLACK, fastest * 1.25)
    return [each for each in task.unraced if each.record.seconds < limit][:_CHALLENGERS]


def _holders(task: TaskRecord) -> list[Entrant]:
    """Those who keep the title unless they are beaten."""
    default, chosen = task.default, task.chosen
    if chosen is None or chosen.is_like(default):
        trial = task.unraced[0].record.seconds if task.unraced else math.inf
        return [] if default is None or task.default_seconds > _ROUTED + 10 * trial else [default]
    is_far_behind = task.default_seconds > _FAR_BEHIND * task.chosen_seconds
    return [chosen] if default is None or is_far_behind else [default, chosen]


def _gain(task: TaskRecord) -> float:
    """The seconds that a race promises to save, in all the calls of the kernel."""
    # The default may be ahead of what an earlier run chose, from another space.
    best = min([task.default_seconds, *(each.record.seconds for each in task.unraced)])
    if best == math.inf or best >= task.chosen_seconds * (1 - MARGIN):
        return 0.0
    return (task.chosen_seconds - best) * task.task_weight


def _seconds_of_calls(task: TaskRecord) -> float:
    times = [each.record.seconds for each in (*_holders(task), *_challengers(task))]
    times = [each for each in times if each < math.inf]
    fastest = min(times, default=0)
    return sum(each * (2 if each > _FAR_BEHIND * fastest else _CALLS_IN_A_RACE) for each in times)


def _settle(task: TaskRecord, entrants: Sequence[Entrant], race: RaceResult) -> None:
    times = {}
    for entrant, run_secs, error in zip(entrants, race.run_secs, race.errors):
        if error:
            task.disqualify(entrant, error)
        elif run_secs:
            times[entrant] = statistics.median(run_secs)
    if not times:
        return
    winner = entrants[race.winner]
    if winner not in times:
        winner = min(times, key=times.__getitem__)
    elif race.winner == 0 and task.chosen in times and times[task.chosen] < times[winner]:
        winner = task.chosen  # it has won before, and is still ahead
    held = times.get(task.chosen) if task.chosen else None
    if task.default in times:
        task.default_seconds = times[task.default]
    elif (
        held and task.chosen_seconds < math.inf
    ):  # the machine's speed wanders, and the ratio is what was measured
        task.default_seconds *= held / task.chosen_seconds
    if not winner.is_like(task.chosen):
        task.choose(winner, race.run_secs[entrants.index(winner)])
    task.chosen_seconds = times[winner]

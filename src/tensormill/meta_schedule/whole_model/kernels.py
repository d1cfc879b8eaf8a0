"""Which of a model's kernels to search, how hard, and which trials deserve a place in it."""

from __future__ import annotations

from dataclasses import dataclass

from tensormill.driver.tuned import content_of, is_default
from tensormill.meta_schedule.extracted_task import ExtractedTask, tasks_in
from tensormill.meta_schedule.tune_context import TuneContext
from tensormill.meta_schedule.whole_model.bench import Bench, Variant
from tensormill.runtime.model_profile import KernelProfile, Profile
from tensormill.schedule.database import Database, TuningRecord

_LEAST_SHARE = 0.002  # of the model's time
_LEAST_ROOM = 0.15  # a peak is only a guide: data in a cache comes faster than from memory
_WELL_SERVED = 0.2  # of the peak; a default rule that reaches this knows the kernel's kind


@dataclass(frozen=True, eq=False)
class Subject:
    """A kernel worth tuning. `of_peak` is its speed, of what the machine can compute or read."""

    key: str
    task: ExtractedTask
    share: float
    of_peak: float

    @property
    def weight(self) -> float:
        """Effort goes where the most time is to be saved."""
        return self.task.weight * max(1 - self.of_peak, _LEAST_ROOM)

    @property
    def is_well_served(self) -> bool:
        return self.of_peak >= _WELL_SERVED


def subjects_of(bench: Bench, variant: Variant, seconds: float) -> list[Subject]:
    """The dearest first. A kernel whose sizes depend on data cannot be timed by itself."""
    profile, sites = variant.model.profile(bench.feeds, seconds), variant.sites_of_workloads()
    subjects = []
    for key, task in tasks_in(variant.fused, variant.workloads, bench.target, bench.sizes).items():
        calls = [profile.kernels[at] for at in sites.get(key, ())]
        share, task.weight = sum(x.share for x in calls), sum(x.calls for x in calls)
        if share >= _LEAST_SHARE and not task.open_dimensions:
            dearest = max(calls, key=lambda each: each.share)
            subjects.append(Subject(key, task, share, _of_peak(dearest, profile)))
    return sorted(subjects, key=lambda each: -each.share)


def _of_peak(call: KernelProfile, profile: Profile) -> float:
    if (peaks := profile.peaks) is None:
        return 0.0
    return max(call.gflops / peaks.gflops, call.gbytes_per_second / peaks.gbytes_per_second)


def finalists_of(
    context: TuneContext, database: Database, held: TuningRecord | None
) -> list[tuple[float, TuningRecord]]:
    """The trials that beat the default, after their time as a part of its time, fastest first.

    Of those that came to the same code only one is given, and none for the code of `held`.
    """
    trials = sorted(context.trials_in(database), key=lambda each: each.seconds)
    default = next(filter(is_default, trials), None)
    seen, finalists = {_code_of(each) for each in (default, held) if each}, []
    for trial in trials:
        if default and trial.seconds < default.seconds and _code_of(trial) not in seen:
            seen.add(_code_of(trial))
            finalists.append((trial.seconds / default.seconds, trial))
    return finalists


def _code_of(record: TuningRecord) -> str:
    return record.notes.get("digest") or repr(content_of(record))

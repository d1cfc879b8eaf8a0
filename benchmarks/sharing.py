"""Two processes, each with a thread for every core: what is left of one's throughput."""

from __future__ import annotations

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

from benchmarks.engines import ENGINES, OURS, Feeds, Runner, shapes_of
from benchmarks.models import CASES
from benchmarks.race import started, take_turns
from benchmarks.report import print_header, print_row
from benchmarks.worker import Worker

if TYPE_CHECKING:
    from benchmarks.sections import Settings

_LEAD_SECONDS = 0.05  # in which every process gets its feeds and starts to run


def runs_between(run: Runner, feeds: Feeds, begin: float, end: float) -> float:
    """Runs that straddle either time count in part, so none is credited with time spent alone."""
    count, finished = 0.0, time.monotonic()
    while (begun := finished) < end:
        run(feeds)
        finished = time.monotonic()
        count += max(0, min(finished, end) - max(begun, begin)) / (finished - begun)
    return count


def throughput(workers: list[Worker], feeds: Feeds, seconds: float) -> float:
    """The runs that all of `workers` make in a second, over one stretch of time."""
    begin = time.monotonic() + _LEAD_SECONDS
    with ThreadPoolExecutor(len(workers)) as pool:
        job = runs_between, feeds, begin, begin + seconds
        return sum(pool.map(lambda worker: worker.call(*job), workers)) / seconds


def sharing(settings: Settings) -> None:
    print_header("Sharing the cores", "model", "one process", "two, in all", "kept", "worst round")
    for name in settings.chosen(["minilm", "resnet18", "mobilenetv2"]):
        feeds = CASES[name].feeds()
        load = partial(ENGINES[OURS], CASES[name].path(), settings.threads, shapes_of(feeds))
        with started({"a": load, "b": load}, settings.folder / "cache") as pair:
            groups = {"one": [pair["a"]], "two": list(pair.values())}
            trials = {n: partial(throughput, x, feeds, settings.seconds) for n, x in groups.items()}
            rates = take_turns(trials, settings.rounds)
        kept = [two / one for one, two in zip(rates["one"], rates["two"])]
        medians = (f"{statistics.median(each):.0f} runs/s" for each in rates.values())
        print_row(name, *medians, f"{statistics.median(kept):.0%}", f"{min(kept):.0%}")

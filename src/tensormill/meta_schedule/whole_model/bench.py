"""Building one graph under several plans, and timing the results against each other."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tensormill.driver.graphs import prepared
from tensormill.driver.models import model_of
from tensormill.driver.tuned import TUNED_AS, Consultation, warn
from tensormill.driver.tuned_graph import fuse_graph, workload_key
from tensormill.driver.workers import Workers
from tensormill.ir import IRModule
from tensormill.meta_schedule.whole_model.plan import Plan
from tensormill.relax.transform.questions import Question, questions_asked
from tensormill.runtime import Model
from tensormill.schedule.database import Workload
from tensormill.target import Target
from tensormill.tir import PrimFunc

T = TypeVar("T")

_FEWEST_ROUNDS, _MOST_ROUNDS = 7, 200
_FORGETFUL = 0.03  # seconds: a run that long finds little of the last one in the caches
_FIRST_GUESS = 0.25  # seconds to compile a kernel
# Of an output's norm. Winograd's method and the order of a sum change the last few digits.
_TOLERANCE, _COARSE_TOLERANCE = 1e-3, 3e-2


@dataclass(eq=False)
class Variant:
    """The model that a plan gives, with all that its build asked of the plan."""

    plan: Plan
    fused: IRModule
    model: Model
    questions: Mapping[str, Question]
    workloads: Mapping[str, Workload]

    def sites_of_workloads(self) -> dict[str, list[int]]:
        keys = {name: workload_key(self.fused[name]) for name in set(self.model.kernels)}
        sites: dict[str, list[int]] = {}
        for at, name in enumerate(self.model.kernels):
            sites.setdefault(keys[name], []).append(at)
        return sites

    def sites_of(self, question: Question) -> list[int]:
        """The calls that compute a node which the question is about."""
        origins, nodes = self.model.code.graphs["origins"], set(question.nodes)
        return [at for at, places in enumerate(origins) if not nodes.isdisjoint(places)]


class Bench:
    """It starts by building and running the untuned model, which says what is right."""

    def __init__(
        self,
        graph: IRModule,
        target: Target,
        threads: int | None,
        make_feeds: Callable[[Model], Mapping[str, Any]],
    ) -> None:
        self.target, self.threads = target, threads
        self.graph_seconds = self.link_seconds = 0.0  # the parts of a build, as last measured
        self.kernel_seconds = _FIRST_GUESS
        with target:
            self._graph = prepared(graph)
        self.untuned = self._build(Plan(), None)
        self.feeds = make_feeds(self.untuned.model)
        self._expected = self.untuned.model.run(self.feeds)
        self.run_seconds = self._time(self.untuned.model)

    @property
    def sizes(self) -> dict[str, int]:
        """Those that the feeds give to the open dimensions."""
        fed = (spec for spec in self.untuned.model.inputs if spec.name in self.feeds)
        pairs = (x for spec in fed for x in zip(spec.shape, np.shape(self.feeds[spec.name])))
        return {name: size for name, size in pairs if isinstance(name, str)}

    def build(self, plan: Plan, like: Variant | None = None) -> Variant | None:
        """None if its outputs are off. `like` is a variant with the same graph decisions."""
        variant = self._build(plan, like if like and not _schedules_early(like) else None)
        outputs = variant.model.run(self.feeds)
        for name, expected in self._expected.items():
            if not _agrees(outputs[name], expected):
                warn(f"passing over a tuned model, whose output {name!r} is not the untuned one's")
                return None
        return variant

    def build_seconds(self, kernels: int, like: Variant | None = None) -> float:
        """A guess at the time of a build that finds so many kernels in no cache."""
        graph = self.graph_seconds if like is None or _schedules_early(like) else 0
        return graph + self.link_seconds + kernels * self.kernel_seconds + self.run_seconds

    def _build(self, plan: Plan, like: Variant | None) -> Variant:
        ticks: list[tuple[float, int]] = []

        def note(done: int, _: int) -> None:
            ticks.append((time.perf_counter(), done))

        with Consultation(plan) as asked, questions_asked() as questions, Workers() as workers:
            started = time.perf_counter()
            with self.target:
                fused = like.fused if like else fuse_graph(self._graph, self.target)
            middle = time.perf_counter()
            model = model_of(self._graph, fused, self.target, self.threads, note, workers)
        compiling, compiled = (last - first for first, last in zip(ticks[0], ticks[-1]))
        self.graph_seconds = self.graph_seconds if like else middle - started
        self.link_seconds = time.perf_counter() - middle - compiling
        self.kernel_seconds = compiling / compiled if compiled > 2 else self.kernel_seconds
        if like:
            return Variant(plan, fused, model, like.questions, like.workloads)
        return Variant(plan, fused, model, questions, asked.asked)

    def race_seconds(self, entrants: int, wanted: float) -> float:
        runs = _FEWEST_ROUNDS * entrants * (1 + (self.run_seconds < _FORGETFUL))
        return max(wanted, runs * self.run_seconds)

    def race_kernels(self, variants: Sequence[Variant], seconds: float) -> list[np.ndarray]:
        """For each variant, the seconds of each call (a column) in each round (a row)."""
        tables = self._in_turns(variants, seconds, lambda model: model.kernel_times(self.feeds))
        return [np.array(table) / 1e9 for table in tables]

    def race_models(self, variants: Sequence[Variant], seconds: float) -> list[list[float]]:
        return self._in_turns(variants, seconds, self._time)

    def _in_turns(
        self, variants: Sequence[Variant], seconds: float, sample: Callable[[Model], T]
    ) -> list[list[T]]:
        samples: list[list[T]] = [[] for _ in variants]
        deadline = time.perf_counter() + seconds
        for done in range(_MOST_ROUNDS):
            if done >= _FEWEST_ROUNDS and time.perf_counter() > deadline:
                break
            for at in np.roll(range(len(variants)), done):
                if self.run_seconds < _FORGETFUL:  # as in service, the last run was its own
                    variants[at].model.run(self.feeds)
                samples[at].append(sample(variants[at].model))
        return samples

    def _time(self, model: Model) -> float:
        started = time.perf_counter()
        model.run(self.feeds)
        return time.perf_counter() - started


def _schedules_early(variant: Variant) -> bool:
    """Then its graph depends on the plan's schedules, and not only on its decisions."""
    kernels = variant.fused.functions_of(PrimFunc).values()
    return any(TUNED_AS in each.attrs for each in kernels)


def _agrees(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Integers may come of rounding floats, so a few of them may differ."""
    if actual.shape != expected.shape:
        return False
    if expected.dtype.kind in "biu":
        wide = actual.astype("float64") - expected.astype("float64")
        is_step = expected.dtype.itemsize == 1 and expected.dtype.kind != "b"  # quantized
        return int(np.count_nonzero(abs(wide) > 2 * is_step)) <= _COARSE_TOLERANCE * expected.size
    tolerance = _TOLERANCE if expected.dtype.itemsize >= 4 else _COARSE_TOLERANCE
    is_finite = np.isfinite(expected.astype("float64"))
    got, wanted = actual.astype("float64"), expected.astype("float64")
    if not np.array_equal(got[~is_finite], wanted[~is_finite], equal_nan=True):
        return False
    got, wanted = got[is_finite], wanted[is_finite]
    return bool(np.linalg.norm(got - wanted) <= tolerance * np.linalg.norm(wanted))

"""Which kernel is the first to go wrong."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tensormill.debug.closeness import Difference, Expected
from tensormill.debug.findings import Departure
from tensormill.debug.following import Follower, Step
from tensormill.debug.kernel_runs import KernelRun
from tensormill.debug.names import Names

_UNPLACED = Departure(None, None, (), "graph", None, None)


def first_departure(
    runs: Sequence[KernelRun], outputs: Mapping[str, np.ndarray], follower: Follower, names: Names
) -> Departure | None:
    """The graph is at fault only if a difference reaches an output, or lasts for some kernels."""
    found = [*_in_code(runs, follower, names), *_in_graph(outputs, follower, names)]
    return min(found, key=lambda pair: pair[0])[1] if found else None


def first_doubt(follower: Follower, names: Names) -> Departure | None:
    """The first kernel that ends in a tensor of the model with other values, to no effect."""
    step = next((step for step in follower.steps if step.missed), None)
    return _blamed(step, _UNPLACED, names)[1] if step else None


def _in_code(
    runs: Sequence[KernelRun], follower: Follower, names: Names
) -> Iterator[tuple[float, Departure]]:
    if run := next((run for run in runs if run.difference), None):
        stored = [step for step in follower.steps if step.stored_by is run]
        step = next((step for step in stored if step.difference), None)
        tensor = names.name_of(step.value) if step else None
        # The model's layout is the one that the user knows.
        difference = step.difference if step and tensor else run.difference
        yield run.position, Departure(run.name, run.site, run.nodes, "code", tensor, difference)


def _in_graph(
    outputs: Mapping[str, np.ndarray], follower: Follower, names: Names
) -> Iterator[tuple[float, Departure]]:
    if lasting := next((x for x in follower.steps if x.missed and not x.is_hopeful()), None):
        yield _blamed(lasting, _UNPLACED, names)
    for (name, actual), wanted in zip(outputs.items(), follower.outputs, strict=True):
        step, difference = follower.step_of(wanted), None
        if (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype):
            expected = follower.expected(step) if step else Expected(wanted, 0, None)
            is_hopeful = step is not None and step.is_hopeful()
            if (difference := expected.difference(actual, is_hopeful)) is None:
                continue
        nodes = (step.node,) if step and step.node else ()
        wrong = Departure(None, None, nodes, "graph", name, difference)
        yield _blamed(step, wrong, names) if step else (np.inf, wrong)


def _blamed(last: Step, wrong: Departure, names: Names) -> tuple[float, Departure]:
    """The first kernel after the last values that were right."""
    stretch = last.stretch()
    misses: list[tuple[KernelRun, Difference, Step]] = [(*x.missed, x) for x in stretch if x.missed]
    if misses:
        # A later kernel may finish an earlier one's node, as when it unpacks attention's result.
        matched = {x.stored_by for step in stretch for x in step.parents}
        first = min(misses, key=lambda miss: miss[0].position)[0]
        behind = {x for run, _, step in misses if run is first for x in step.stretch()}
        misses += [
            (*x.unmatched, x)
            for x in stretch
            if x.unmatched and x.unmatched[0] not in matched
            if x in behind or x.unmatched[0] is first
        ]
        run, difference, step = min(misses, key=lambda x: (x[0].position, -x[2].position))
        wrong = replace(wrong, tensor=names.name_of(step.value), difference=difference)
    elif suspects := [run for step in stretch for run in step.kernels]:
        run = min(suspects, key=lambda run: run.position)
    elif earlier := [x.stored_by for step in stretch for x in step.parents if x.stored_by]:
        run = max(earlier, key=lambda run: run.position)  # the nodes after it were lost
    else:
        return np.inf, wrong
    wrong = replace(wrong, kernel=run.name, site=run.site, nodes=run.nodes)
    return run.position, wrong if run.is_checked else replace(wrong, cause="unknown")

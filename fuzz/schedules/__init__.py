"""Random steps, legal or not, on random kernels: each is refused, or keeps the result."""

import platform
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from random import Random

from fuzz.fuzzer import Fuzzer
from fuzz.schedules.runs import Runner, compiled, lowered, raced, require_equal
from fuzz.schedules.trial import Trial, accepted
from tensormill import dlight
from tensormill.schedule import Schedule
from tensormill.target import Target

_NARROWER = "llvm -mcpu=x86-64-v2" if platform.machine() == "x86_64" else "llvm"
# LLVM's optimizer takes longer than all our passes, and finds fewer of our faults.
_TARGETS = {"llvm -opt-level=0": 50, "llvm": 40, _NARROWER: 10}
_INTERPRETERS = {None: 6, raced: 2, lowered: 2}


@dataclass(frozen=True)
class Case:
    trial: Trial
    target: str
    interpreter: Runner | None  # a second run, which sees what compiled code may get away with
    by_default: bool  # whether the default rules schedule it


class Schedules(Fuzzer[Case]):
    campaign_size = 20_000
    hang_seconds = 60

    def generate(self, seed: int) -> Case:
        rng, trial = Random(f"run {seed}"), Trial.of_seed(seed, varied=True)
        (target,) = rng.choices(list(_TARGETS), list(_TARGETS.values()))
        (interpreter,) = rng.choices(list(_INTERPRETERS), list(_INTERPRETERS.values()))
        if rng.random() < 0.06:
            return Case(replace(trial, steps=()), target, interpreter, True)
        return Case(trial, target, interpreter, False)

    def check(self, case: Case) -> str:
        trial, sch = case.trial, case.trial.schedule()
        func, label = sch.func, "scheduled" if accepted(sch) else "every step refused"
        if case.by_default:
            func = dlight.schedule_by_rules(func, dlight.CPU_RULES, Target(case.target))
            label = "scheduled by the default rules"
        if run := case.interpreter:
            results = run(func, trial.arguments)
            require_equal(func, results, trial.expected, f"wrong when {run.__name__}")
        results = compiled(func, trial.arguments, case.target)
        require_equal(func, results, trial.expected, "wrong when compiled")
        return label if trial.expected[-1].size else f"{label}, with an empty result"

    def smaller(self, case: Case) -> Iterator[Case]:
        trial, problem, steps = case.trial, case.trial.problem, case.trial.steps
        for length in sorted({len(steps) // 2, 1} - {0}, reverse=True):
            for at in reversed(range(0, len(steps), length)):
                yield replace(case, trial=replace(trial, steps=steps[:at] + steps[at + length :]))
        problems = [replace(problem, most_stages=n) for n in range(1, problem.most_stages)]
        extents = tuple(trial.kernel.extents)
        for at, extent in enumerate(extents):
            for less in sorted({extent // 2, extent - 1} - {0, -1}):
                problems.append(replace(problem, extents=(*extents[:at], less, *extents[at + 1 :])))
        yield from (replace(case, trial=replace(trial, problem=each)) for each in problems)

    def show(self, case: Case) -> str:
        kernel = case.trial.kernel
        sch = Schedule(kernel.func)
        with suppress(Exception):  # then the trace has the steps before the one that fails
            case.trial.take_steps(sch)
        sizes = {var.name: size for var, size in kernel.sizes.items()}
        steps = "the default rules" if case.by_default else sch.trace.simplified()
        return f"{kernel.func}\n{steps}\nfor {case.target}, with the sizes {sizes}"


FUZZER = Schedules()

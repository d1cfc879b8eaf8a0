"""One case: a kernel, and the steps that are tried on it."""

import functools
from dataclasses import dataclass
from random import Random

from fuzz.fuzzer import Wrong
from fuzz.schedules.cache_steps import CACHE_STEPS
from fuzz.schedules.kernels import Kernel, random_kernel
from fuzz.schedules.picks import Step
from fuzz.schedules.runs import Arrays, interpreted
from fuzz.schedules.steps import LOOP_STEPS, unbind
from fuzz.schedules.tile_steps import TILE_STEPS
from tensormill import tir
from tensormill.schedule import Schedule, ScheduleError

STEPS = LOOP_STEPS | CACHE_STEPS | TILE_STEPS
_SCHEDULES_PER_KERNEL = 4  # they share the interpreter's run of it


@dataclass(frozen=True)
class Problem:
    seed: int
    varied: bool
    extents: tuple[int, ...] = ()
    most_stages: int = 4


@functools.lru_cache(maxsize=1)
def _posed(problem: Problem) -> tuple[Kernel, Arrays, Arrays]:
    rng = Random(f"kernel {problem.seed}")
    kernel = random_kernel(rng, problem.varied, problem.extents, problem.most_stages)
    arguments = kernel.arguments(problem.seed)
    return kernel, arguments, interpreted(kernel.func, arguments)


@dataclass(frozen=True)
class Trial:
    problem: Problem
    steps: tuple[tuple[Step, int], ...]  # each with its own seed, so that any may be dropped

    @staticmethod
    def of_seed(seed: int, varied: bool = False) -> "Trial":
        rng = Random(seed)
        steps = rng.choices(list(STEPS), list(STEPS.values()), k=rng.randint(3, 14))
        problem = Problem(seed // _SCHEDULES_PER_KERNEL, varied)
        return Trial(problem, tuple((step, rng.getrandbits(30)) for step in steps))

    @property
    def kernel(self) -> Kernel:
        return _posed(self.problem)[0]

    @property
    def arguments(self) -> Arrays:
        return _posed(self.problem)[1]

    @property
    def expected(self) -> Arrays:
        return _posed(self.problem)[2]

    def schedule(self) -> Schedule:
        sch = Schedule(self.kernel.func)
        self.take_steps(sch)
        return sch

    def take_steps(self, sch: Schedule) -> None:
        for step, seed in self.steps:
            before, count = sch.func, len(sch.trace.insts)
            sch.seed(seed)
            try:
                step(sch, Random(seed))
            except ScheduleError as error:
                if not (error.message if seed % 50 else str(error)):
                    raise Wrong("a refusal gives no reason") from error
                if sch.func is not before and not accepted(sch, count):
                    raise Wrong("a refused step changed the function") from error
        if "bind" in accepted(sch):
            unbind(sch)
        tir.verify_well_formed(sch.func)


def accepted(sch: Schedule, first: int = 0) -> list[str]:
    return [inst.kind for inst in sch.trace.insts[first:] if not inst.kind.is_pure]

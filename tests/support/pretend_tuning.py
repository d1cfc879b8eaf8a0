"""A space whose times are a formula, and a builder and a runner that only look them up."""

import json
import math
from random import Random

from tensormill import meta_schedule as ms
from tensormill import te
from tensormill.ir import walk
from tensormill.meta_schedule.builder import BuilderResult, PyBuilder
from tensormill.meta_schedule.runner import PyRunner, RunnerFuture, RunnerResult
from tensormill.meta_schedule.sketch import Categorical, Sketch, Tiling
from tensormill.schedule import Schedule
from tensormill.tir import Block

TARGET = "llvm -num-cores=2"


def kernel(length=16):
    x = te.placeholder((length,), name="x")
    return te.create_prim_func([x, te.compute((length,), lambda i: x[i] + 1, name="y")])


class Noted(Sketch):
    """Its schedule only notes the decisions on the block, where the builder reads them."""

    def __init__(self, name, *choices):
        self.name, self.choices = name, choices

    def apply(self, func, decisions):
        sch = Schedule(func)
        sch.annotate(sch.get_block("y"), "note", json.dumps([self.name, self.named(decisions)]))
        return sch


def line(count, name="line"):
    return Noted(name, Categorical("x", range(count)))


def tiled(name):
    tiles = [Tiling("i", 1024, 4, 64), Tiling("j", 1024, 4, 64), Tiling("k", 1024, 2, 64)]
    idle = [Categorical(f"idle{at}", range(4)) for at in range(3)]
    return Noted(name, *tiles, Categorical("unroll", [0, 16, 64, 512]), *idle)


def tiled_seconds(name, x):
    """Like a matmul's: 1 ms at best, for one sketch, one tile of registers and one of cache."""
    if name is None:
        return 0.1
    i, j, k = x["i"], x["j"], x["k"]
    if i[3] * j[3] > 1024:
        return "the tile is too large"
    misses = [
        0.5 * abs(math.log2(i[3] / 4)),
        0.6 * abs(math.log2(j[3] / 16)),
        0.15 * abs(math.log2(i[2] * i[3] * j[2] * j[3] * k[1] / 2**16)),
        0.1 * abs(math.log2(k[1] / 32)),
        1.0 * (i[0] * j[0] < 2),
        0.2 * (x["unroll"] != 64),
        {"packed": 0, "plain": 0.3, "poor": 2}[name],
    ]
    return 1e-3 * math.prod(1 + miss for miss in misses)


class Builder(PyBuilder):
    def build(self, build_inputs):
        return [BuilderResult(self._note(each.mod["main"]), None) for each in build_inputs]

    def _note(self, func):
        notes = [x.annotations["note"] for x in walk(func, Block) if "note" in x.annotations]
        name, named = json.loads(str(notes[0])) if notes else (None, None)
        return json.dumps([name, named])


class Runner(PyRunner):
    """`seconds(sketch's name, decisions by name)` gives a time or an error; the default is None."""

    def __init__(self, seconds, noise=0.0):
        self.seconds, self.noise, self.rng = seconds, noise, Random(0)
        self.trials, self.races, self.is_racing = [], [], False

    def run(self, runner_inputs):
        return [RunnerFuture(f_result=lambda x=each: self._result(x)) for each in runner_inputs]

    def _result(self, given):
        if not self.is_racing:
            self.trials.append(given.artifact)
        seconds = self.seconds(*json.loads(given.artifact))
        if isinstance(seconds, str):
            return RunnerResult(None, seconds)
        return RunnerResult([seconds * (1 + self.noise * self.rng.random())], None)

    def race(self, default, challengers):
        self.races.append([json.loads(each.artifact) for each in (default, *challengers)])
        self.is_racing = True
        try:
            return super().race(default, challengers)
        finally:
            self.is_racing = False


def task(sketches, strategy="evolutionary", seed=0, length=16, **options):
    return ms.TuneContext(
        kernel(length),
        target=TARGET,
        space_generator=sketches,
        search_strategy=strategy,
        rand_state=seed,
        task_name=f"length{length}",
        **options,
    )


def tune(tasks, runner, trials=None, **options):
    defaults = {"database": "memory", "cost_model": "none", "builder": Builder()}
    defaults["task_weights"] = [1] * len(tasks)
    return ms.tune_tasks(tasks=tasks, runner=runner, max_trials_global=trials, **defaults | options)


def chosen(database, length=16):
    record = database.query_tuning_record(kernel(length), TARGET)
    assert record.role == "chosen"
    return record.origin["sketch"], *record.origin["decisions"]

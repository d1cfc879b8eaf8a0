"""What tuning gains: on kernels against BLAS, random search and TVM, and on whole models."""

from __future__ import annotations

import os
import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from benchmarks import engines, kernels
from benchmarks.engines import OURS, Feeds, Runner, shapes_of
from benchmarks.models import CASES
from benchmarks.race import race, started
from benchmarks.report import milliseconds, print_header, print_row, ratio
from benchmarks.tuning_kernels import UNFORESEEN, Kernel, matmul
from benchmarks.tuning_peer import kernel_runner, tuned_by_tvm
from benchmarks.worker import Worker

if TYPE_CHECKING:
    from benchmarks.sections import Settings

MATMUL_TRIALS, KERNEL_SECONDS, MODEL_SECONDS = 256, 120, 300
SEARCH_TRIALS, SEARCH_SIZE, SEEDS = 64, 512, range(5)


def _feeds_of(kernel: Kernel) -> Feeds:
    from tensormill import te

    rng = np.random.default_rng(0)
    shapes = {each.name: [int(size) for size in each.shape] for each in kernel(te)[:-1]}
    return {name: rng.standard_normal(shape, "float32") for name, shape in shapes.items()}


def _built(kernel: Kernel, threads: int, default_rules: bool = True, **search: Any) -> Runner:
    """The winner of a search with these options, or with none, the default schedule."""
    os.environ["TENSORMILL_NUM_THREADS"] = str(threads)
    import tensormill as tm
    from tensormill import dlight, te
    from tensormill import meta_schedule as ms

    tensors, target = kernel(te), tm.target.Target({"kind": "llvm", "num-cores": threads})
    mod = tm.IRModule({"main": te.create_prim_func(tensors)})
    if search:
        space = ms.space_generator.PostOrderApply(default_rules=default_rules)
        with tempfile.TemporaryDirectory() as folder:
            database = ms.tune_tir(mod, target, folder, space=space, **{"seed": 0, **search})
        mod = ms.tir_integration.compile_tir(database, mod, target).mod
    else:
        mod = dlight.ApplyDefaultSchedule(*dlight.CPU_RULES, target=target)(mod)
    return kernel_runner(tm.build(mod, target), tensors, tm.runtime.tensor, np.from_dlpack)


def from_naive_loops(settings: Settings) -> None:
    print_header("From naive loops", "kernel", "trials", "search", "tuned", "BLAS", "speed")
    tuned = partial(_built, matmul, settings.threads, False, max_trials_global=MATMUL_TRIALS)
    with started({OURS: tuned, "BLAS": partial(kernels.blas_matmul, settings.threads)}) as pair:
        result = race(pair, _feeds_of(matmul), settings.rounds, settings.seconds)
    times = (milliseconds(result.median(engine)) for engine in pair)
    search = f"{pair[OURS].load_seconds:.0f} s"
    print_row("1024³ matmul", str(MATMUL_TRIALS), search, *times, ratio(result.speed()))


def against_random_search(settings: Settings) -> None:
    print_header("The cost model", "seed", "with the model", "random search", "speed")
    kernel, speeds = partial(matmul, size=SEARCH_SIZE), []
    for seed in SEEDS:
        options = {"max_trials_global": SEARCH_TRIALS, "seed": seed}
        tuned = partial(_built, kernel, settings.threads, False, **options)
        with started({OURS: tuned, "random": partial(tuned, strategy="replay-trace")}) as pair:
            result = race(pair, _feeds_of(kernel), settings.rounds, settings.seconds)
        speeds.append(result.speed())
        print_row(str(seed), *(milliseconds(result.median(x)) for x in pair), ratio(speeds[-1]))
    print_row("**geometric mean**", "", "", f"**{ratio(statistics.geometric_mean(speeds))}**")


def against_tvm(settings: Settings) -> None:
    assert settings.tvm_python
    columns = "untuned", "tuned", "TVM tuned", "TVM's trials", "speed against TVM"
    print_header("Kernels with no rule", "kernel", *columns)
    for name, kernel in UNFORESEEN.items():
        folder = (settings.tvm_records or settings.folder) / kernel.__name__
        ours = partial(_built, kernel, settings.threads)
        theirs = partial(tuned_by_tvm, kernel, settings.threads, KERNEL_SECONDS, folder)
        with (
            Worker(partial(ours, max_seconds=KERNEL_SECONDS)) as tuned,
            Worker(theirs, settings.tvm_python) as tvm,
            Worker(ours) as untuned,
        ):
            workers = {OURS: tuned, "TVM": tvm, "untuned": untuned}
            result = race(workers, _feeds_of(kernel), settings.rounds, settings.seconds)
        times = (milliseconds(result.median(engine)) for engine in ("untuned", OURS, "TVM"))
        print_row(name, *times, (folder / "summary.txt").read_text(), ratio(result.speed("TVM")))


def _tuned_model(path: Path, threads: int, shapes: engines.Shapes, tuning: Path) -> Runner:
    import tensormill as tm

    tm.tune_model(path, tuning=tuning, seconds=MODEL_SECONDS, shapes=shapes, threads=threads)
    model = tm.compile_model(path, shapes=shapes, threads=threads, tuning=tuning)
    return lambda feeds: list(model.run(feeds).values())


def whole_models(settings: Settings) -> None:
    print_header("Tuned models", "model", "tuning", "untuned", "tuned", "speed")
    for name in settings.chosen(["mobilenetv2", "resnet50"]):
        feeds = CASES[name].feeds()
        arguments = CASES[name].path(), settings.threads, shapes_of(feeds)
        loaders = {
            OURS: partial(_tuned_model, *arguments, settings.folder / f"{name}.jsonl"),
            "untuned": partial(engines.compile_tensormill, *arguments),
        }
        with started(loaders, settings.folder / "cache") as pair:
            # The gain is small, so it takes more rounds to show.
            result = race(pair, feeds, 3 * settings.rounds, settings.seconds)
        times = (milliseconds(result.median(engine)) for engine in ("untuned", OURS))
        print_row(name, f"{pair[OURS].load_seconds:.0f} s", *times, ratio(result.speed()))

"""What is measured: each section prints one table."""

from __future__ import annotations

import math
import shutil
import statistics
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import onnx

from benchmarks import (
    classic,
    engines,
    gpu_sections,
    graphs,
    kernels,
    llm,
    memory,
    perplexity,
    profiling,
    pytorch,
    quantized,
    report,
    scaling,
    sharing,
    threads,
    tuning,
)
from benchmarks.engines import ENGINES, OURS, REFERENCE, Feeds, Shapes, shapes_of
from benchmarks.library import library
from benchmarks.models import CASES, HEADLINE, OTHERS, tokens
from benchmarks.race import Race, race, require_agreement, started
from benchmarks.report import megabytes, milliseconds, print_header, print_races, print_row, ratio
from benchmarks.tasks import TASKS
from benchmarks.worker import Loader, Worker, peak_bytes, run_for, run_once

OPEN_SHAPES = [(1, 16), (1, 100), (8, 64), (1, 512)]
_FRESH_PROCESSES = 3
_TVM_ROUNDS = 3  # a run takes seconds


@dataclass(frozen=True)
class Settings:
    models: list[str]  # empty for each section's own
    threads: int
    rounds: int
    seconds: float
    folder: Path  # empty at the start, and gone at the end
    chart: Path | None = None
    tvm_python: str | None = None
    tvm_records: Path | None = None

    def chosen(self, names: Iterable[str]) -> list[str]:
        return self.models or list(names)

    def start(self, name: str, shapes: Shapes | None) -> AbstractContextManager[dict[str, Worker]]:
        arguments = CASES[name].path(), self.threads, shapes
        loaders = {engine: partial(load, *arguments) for engine, load in ENGINES.items()}
        return started(loaders, self.folder / "cache")


def _races(names: Iterable[str], settings: Settings) -> Iterator[tuple[str, Race]]:
    for name in names:
        feeds = CASES[name].feeds()
        with settings.start(name, shapes_of(feeds)) as workers:
            yield name, race(workers, feeds, settings.rounds, settings.seconds)


def models(settings: Settings) -> None:
    results = print_races("Models", _races(settings.chosen(HEADLINE), settings))
    report.print_summary(results)
    if settings.chart:
        report.write_chart(results, settings.chart)


def others(settings: Settings) -> None:
    report.print_summary(print_races("Other models", _races(settings.chosen(OTHERS), settings)))


def one_thread(settings: Settings) -> None:
    print_races("One thread", _races(settings.chosen(HEADLINE), replace(settings, threads=1)))


def shapes(settings: Settings) -> None:
    def races() -> Iterator[tuple[str, Race]]:
        with settings.start("minilm", None) as workers:
            for batch, length in OPEN_SHAPES:
                result = race(workers, tokens(batch, length), settings.rounds, settings.seconds)
                yield f"minilm, open shapes, {batch}×{length}", result
        yield from _races(["resnet50_batch8"], settings)

    print_races("Other shapes", races())


def compile_time(settings: Settings) -> None:
    """Importing the compiler and compiling, each time in a new process."""
    print_header("Compile time", "model", "empty cache", "warm cache")
    for name in settings.chosen(["resnet50", "bert"]):
        load = partial(engines.compile_tensormill, CASES[name].path(), settings.threads)
        seconds = []
        with tempfile.TemporaryDirectory(dir=settings.folder) as cache:
            for _ in range(1 + _FRESH_PROCESSES):
                with Worker(load, cache=Path(cache)) as worker:
                    seconds.append(worker.load_seconds)
        print_row(name, f"{seconds[0]:.1f} s", f"{statistics.median(seconds[1:]):.2f} s")


def explain(settings: Settings) -> None:
    """The two commands' work in turn, each time in a new process and with an empty cache."""
    print_header("Reports", "model", "compile", "report", "report ÷ compile", "size")
    for name in settings.chosen(["bert"]):
        arguments, page = (CASES[name].path(), settings.threads), settings.folder / "report.html"
        times: dict[Loader, list[float]] = {
            partial(engines.compile_tensormill, *arguments): [],
            partial(engines.explain_tensormill, *arguments, page): [],
        }
        for _ in range(_FRESH_PROCESSES):
            for load, seconds in times.items():
                cache = Path(tempfile.mkdtemp(dir=settings.folder))
                with Worker(load, cache=cache) as worker:
                    seconds.append(worker.load_seconds)
                shutil.rmtree(cache)
        compiling, explaining = map(statistics.median, times.values())
        cells = f"{compiling:.1f} s", f"{explaining:.1f} s", ratio(explaining / compiling)
        print_row(name, *cells, f"{page.stat().st_size / 1e6:.1f} MB")


def startup(settings: Settings) -> None:
    """A new process imports its engine, loads the saved model and runs it once."""
    print_header("Start-up", "model", "what", OURS, "against", "theirs", "theirs ÷ ours")
    with Worker(tuple) as idle:
        interpreter = idle.call(peak_bytes)
    for name in settings.chosen(["bert"]):
        path, feeds, saved = CASES[name].path(), CASES[name].feeds(), settings.folder / "model.mill"
        save = partial(engines.compile_tensormill, path, settings.threads, shapes_of(feeds), saved)
        with Worker(save, cache=settings.folder / "cache"):
            loaders = {
                OURS: partial(engines.load_tensormill, saved, settings.threads),
                REFERENCE: partial(engines.load_onnxruntime, path, settings.threads),
            }
        seconds, peaks = _first_results(loaders, feeds)
        floor = _weight_bytes(path) + interpreter
        for what, show, ours, against, theirs in [
            ("load to first result", milliseconds, seconds[OURS], REFERENCE, seconds[REFERENCE]),
            ("peak memory", megabytes, peaks[OURS], REFERENCE, peaks[REFERENCE]),
            ("peak memory", megabytes, peaks[OURS], "weights, Python and NumPy", floor),
        ]:
            print_row(name, what, show(ours), against, show(theirs), ratio(theirs / ours))


def _first_results(
    loaders: dict[str, Loader], feeds: Feeds
) -> tuple[dict[str, float], dict[str, int]]:
    """For each engine, the median time to its first result, and its highest peak of memory."""
    times: dict[str, list[float]] = {name: [] for name in loaders}
    peaks = dict.fromkeys(loaders, 0)
    for _ in range(_FRESH_PROCESSES):
        outputs = {}
        for name, load in loaders.items():
            with Worker(load) as worker:
                seconds, outputs[name] = worker.call(run_once, feeds)
                times[name].append(worker.load_seconds + seconds)
                peaks[name] = max(peaks[name], worker.call(peak_bytes))
        require_agreement(outputs, REFERENCE)
    return {name: statistics.median(each) for name, each in times.items()}, peaks


def _weight_bytes(path: Path) -> int:
    return sum(
        math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        for tensor in onnx.load(path, load_external_data=False).graph.initializer
    )


def thread_pool(settings: Settings) -> None:
    print_header("Threads", "what", "measured", "against a steady run")
    with Worker(partial(threads.empty_loops, settings.threads)) as worker:
        times, _ = worker.call(run_for, {}, settings.seconds)
        idle = worker.call(threads.busy_share_when_idle, {})
    print_row("a parallel loop", f"{statistics.median(times) / threads.LOOPS * 1e6:.2f} µs", "")
    print_row("CPU use while idle", f"{idle:.1%}", "")
    for name in settings.chosen(["mobilenetv2"]):
        feeds, many = CASES[name].feeds(), 4 * settings.threads
        loaders = {
            label: partial(ENGINES[OURS], CASES[name].path(), count, shapes_of(feeds))
            for label, count in {"a": settings.threads, "many": many}.items()
        }
        with started(loaders, settings.folder / "cache") as workers:
            steadily = threads.mean_time, feeds, settings.seconds
            trials = {
                "a steady run": partial(workers["a"].call, *steadily),
                "after a pause": partial(workers["a"].call, threads.after_pauses, feeds),
                f"{many} threads": partial(workers["many"].call, *steadily),
            }
            rounds = [[trial() for trial in trials.values()] for _ in range(settings.rounds)]
        medians = list(map(statistics.median, zip(*rounds)))
        for label, seconds in zip(trials, medians):
            print_row(f"{name}, {label}", milliseconds(seconds), ratio(seconds / medians[0]))


def kernel_language(settings: Settings) -> None:
    makers = {OURS: kernels.guide_matmul, "BLAS": kernels.blas_matmul}
    with started({name: partial(make, settings.threads) for name, make in makers.items()}) as pair:
        result = race(pair, kernels.matrices(), settings.rounds, settings.seconds)
    print_header("Kernels", "what", "measured")
    print_row("the matmul", milliseconds(result.median(OURS)))
    print_row("NumPy's BLAS", milliseconds(result.median("BLAS")))
    print_row("speed against BLAS", ratio(result.speed()))
    for row in kernels.overheads().items():
        print_row(*row)


def relax_graphs(settings: Settings) -> None:
    def row(label: str, ours: Loader, peer: str, theirs: Loader, feeds: Feeds) -> None:
        with started({OURS: ours, peer: theirs}, settings.folder / "cache") as pair:
            result = race(pair, feeds, settings.rounds, settings.seconds)
        times = [milliseconds(result.median(engine)) for engine in result.times]
        print_row(label, times[0], peer, times[1], ratio(result.speed()))

    print_header("Relax", "graph", "through `relax.build`", "against", "its time", "speed")
    threads, path = settings.threads, settings.folder / "graph.onnx"
    compiled = "`compile_model`", partial(engines.compile_tensormill, path, threads)
    for name, graph in graphs.GRAPHS.items():
        with Worker(partial(graph.export, path)):
            constant, given = (partial(graph.relax, threads, each) for each in (False, True))
        row(f"{name}, constant weights", constant, *compiled, graph.feeds())
        eager = "PyTorch eager", partial(graph.pytorch, threads)
        row(f"{name}, weights as arguments", given, *eager, graph.feeds())
    for name in settings.chosen(["resnet18"]):
        zero, default = (
            partial(load, CASES[name].path(), threads)
            for load in (graphs.after_zero_pipeline, engines.compile_tensormill)
        )
        row(f"{name}, after the pipeline `zero`", zero, compiled[0], default, CASES[name].feeds())
    print_row("a call of a tiny function", f"{graphs.tiny_call_seconds() * 1e6:.1f} µs", "", "", "")


def quantized_models(settings: Settings) -> None:
    distance, careful = "distance from the float model", "without saturation"
    columns = OURS, REFERENCE, careful, "speed", f"speed {careful}", distance, f"{REFERENCE}'s"
    print_header("Quantized", "model", *columns)
    for name, model in quantized.MODELS.items():
        if model.original not in settings.chosen([model.original]):
            continue
        feeds, original = model.feeds(0), CASES[model.original].path()
        arguments = model.path(), settings.threads, shapes_of(feeds)
        loaders = {engine: partial(ENGINES[engine], *arguments) for engine in (OURS, REFERENCE)}
        loaders[careful] = partial(ENGINES[REFERENCE], *arguments, may_saturate=False)
        with started(loaders, settings.folder / "cache") as workers:
            with Worker(partial(ENGINES[REFERENCE], original, settings.threads)) as exact:
                ours, theirs, _ = model.distances(workers, exact)
            if not ours <= quantized.MOST_DISTANCE * theirs:
                raise SystemExit(f"{name}: the {distance} is {ours:.1e}, against {theirs:.1e}")
            result = race(workers, feeds, settings.rounds, settings.seconds, ours + theirs)
        times = (milliseconds(result.median(engine)) for engine in workers)
        speeds = (ratio(result.speed(peer)) for peer in (REFERENCE, careful))
        print_row(name, *times, *speeds, f"{ours:.1e}", f"{theirs:.1e}")


def tasks(settings: Settings) -> None:
    print_header("Tasks, with open dimensions", "model", OURS, REFERENCE, "speed", "our compile")
    for name in settings.chosen(TASKS):
        arguments, feeds = (TASKS[name].path(), settings.threads), TASKS[name].feeds()
        loaders = {engine: partial(ENGINES[engine], *arguments) for engine in (OURS, REFERENCE)}
        with started(loaders, settings.folder / f"cache-{name}") as pair:
            result = race(pair, feeds, settings.rounds, settings.seconds)
        times = (milliseconds(result.median(engine)) for engine in pair)
        print_row(name, *times, ratio(result.speed()), f"{pair[OURS].load_seconds:.0f} s")


def untuned_tvm(settings: Settings) -> None:
    assert settings.tvm_python
    print_header("Untuned TVM", "model", OURS, "TVM", "speed against TVM", "TVM's compile")
    for name in settings.chosen(["minilm", "resnet18", "mobilenetv2"]):
        feeds = CASES[name].feeds()
        arguments = CASES[name].path(), settings.threads, shapes_of(feeds)
        with (
            Worker(partial(ENGINES[OURS], *arguments), cache=settings.folder / "cache") as ours,
            Worker(partial(engines.compile_tvm, *arguments), settings.tvm_python) as tvm,
        ):
            result = race({OURS: ours, "TVM": tvm}, feeds, _TVM_ROUNDS, settings.seconds)
        times = (milliseconds(result.median(engine)) for engine in result.times)
        print_row(name, *times, f"{result.speed():.0f}×", f"{tvm.load_seconds:.0f} s")


def torch_compile(settings: Settings) -> None:
    print_header("`torch.compile`", "model", OURS, "Inductor", "speed against Inductor")
    for name in settings.chosen(["resnet50", "bert"]):
        for mode, freezes in (("default", False), ("frozen", True)):
            load = partial(pytorch.compiled, name, settings.threads, freezes)
            loaders = {OURS: partial(load, "tensormill"), "Inductor": partial(load, "inductor")}
            with started(loaders, settings.folder / "cache") as pair:
                result = race(pair, CASES[name].feeds(), settings.rounds, settings.seconds)
            times = (milliseconds(result.median(engine)) for engine in result.times)
            print_row(f"{name}, {mode}", *times, ratio(result.speed()))


DEFAULT = {
    "models": models,
    "shapes": shapes,
    "one-thread": one_thread,
    "compile": compile_time,
    "explain": explain,
    "startup": startup,
    "threads": thread_pool,
    "kernels": kernel_language,
    "graphs": relax_graphs,
    "library": library,
    "torch": torch_compile,
    "quantized": quantized_models,
    "classic": classic.classic,
}
SECTIONS = {
    **DEFAULT,
    "others": others,
    "tasks": tasks,
    "profiling": profiling.profiling,
    "scaling": scaling.scaling,
    "memory": memory.memory,
    "sharing": sharing.sharing,
    "llm": llm.against_llama_cpp,
    "llm-perplexity": perplexity.rises,
    "tvm": untuned_tvm,
    "tune-matmul": tuning.from_naive_loops,
    "tune-search": tuning.against_random_search,
    "tune-kernels": tuning.against_tvm,
    "tune-models": tuning.whole_models,
    "opencl": gpu_sections.opencl,
    "cuda": gpu_sections.cuda,
}

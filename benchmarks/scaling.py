"""Whether the time and the memory of a compile grow in line with the graph."""

from __future__ import annotations

import tempfile
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx

from benchmarks import engines
from benchmarks.large_graphs import ROWS, large_graph
from benchmarks.race import require_agreement
from benchmarks.report import megabytes, print_header, print_row
from benchmarks.worker import Worker, peak_bytes, run_once

if TYPE_CHECKING:
    from benchmarks.sections import Settings

SIZES = (1_000, 10_000)
_SHAPES = ("mixed", "open_dimensions", "residual", "many_outputs", "open_live_tensors")
_MOST_GROWTH = 12


def scaling(settings: Settings) -> None:
    """Each compile has a new process and an empty cache. Importing the compiler is not counted."""
    counts = [f"{size:,} operators" for size in SIZES]
    growth = f"growth (at most {_MOST_GROWTH}×)"
    print_header("Large graphs", "graph", *counts, growth, *(f"peak memory, {x}" for x in counts))
    for shape in _SHAPES:
        seconds, peaks = zip(*(measure(shape, size, settings.folder) for size in SIZES))
        times = [f"{each:.1f} s" for each in seconds]
        cells = *times, f"{seconds[1] / seconds[0]:.1f}×", *map(megabytes, peaks)
        print_row(shape.replace("_", " "), *cells)


def measure(shape: str, operators: int, folder: Path) -> tuple[float, int]:
    """The seconds and the peak bytes of a compile whose result agrees with ONNX Runtime's."""
    model, path = large_graph(shape, operators), folder / "large.onnx"
    onnx.save(model, path)
    random = np.random.default_rng(0)
    feeds = {
        x.name: random.normal(size=[n.dim_value or ROWS for n in x.type.tensor_type.shape.dim])
        for x in model.graph.input
    }
    feeds = {name: array.astype("float32") for name, array in feeds.items()}
    with (
        tempfile.TemporaryDirectory(dir=folder) as cache,
        Worker(_import_compiler, cache=Path(cache)) as worker,
    ):
        seconds, peak, ours = worker.call(_compile_and_run, path, feeds)
    with Worker(partial(engines.load_onnxruntime, path, 1)) as worker:
        _, theirs = worker.call(run_once, feeds)
    require_agreement({engines.OURS: ours, engines.REFERENCE: theirs}, engines.REFERENCE)
    return seconds, peak


def _import_compiler() -> engines.Runner:
    import tensormill.api.compile  # noqa: F401

    return lambda feeds: []


def _compile_and_run(
    idle: engines.Runner, path: Path, feeds: engines.Feeds
) -> tuple[float, int, list[np.ndarray]]:
    started = time.perf_counter()
    run = engines.compile_tensormill(path, 1)
    return time.perf_counter() - started, peak_bytes(idle), run(feeds)

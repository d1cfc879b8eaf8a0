"""Whether memory stays flat over many runs, and over many models that are compiled and dropped."""

from __future__ import annotations

import ctypes
import functools
import gc
import mmap
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from benchmarks.report import print_header, print_row
from benchmarks.worker import Worker

if TYPE_CHECKING:
    import onnx

    from benchmarks.sections import Settings

RUNS, ROUNDS = 100_000, 200
_MOST_GROWTH = 0.02  # of resident memory, once the first tenth is over
_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "Softplus", "Abs")


class _MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


class Reading(NamedTuple):
    resident: int
    heap: int


@functools.cache
def _mallinfo() -> Callable[[], _MallocInfo]:
    """Found once, since each search leaves a class for the collector."""
    function = ctypes.CDLL(None).mallinfo2
    function.restype = _MallocInfo
    return function


def heap_bytes() -> int:
    """What glibc's malloc has given out. It shows a leak too small for resident memory to."""
    counts = _mallinfo()().counts
    return counts[4] + counts[7]  # in mappings of their own, and in the arenas


def _reading() -> Reading:
    gc.collect()
    return Reading(
        int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE, heap_bytes()
    )


def _readings(step: Callable[[int], object], count: int) -> list[Reading]:
    """One after each tenth of the steps."""
    readings = []
    for tenth in np.array_split(range(count), 10):
        for number in tenth.tolist():
            step(number)
        readings.append(_reading())
    return readings


def _network(number: int) -> onnx.ModelProto:
    """Two layers round a softmax. Each number gives other sizes and names, so other kernels."""
    import onnx

    width, activation = 16 + number, _ACTIVATIONS[number % len(_ACTIVATIONS)]
    shape = f"batch{number}, length{number}"
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        network{number} (float[{shape}, 16] x) => (float[{shape}, 16] y) {{
            wide = MatMul(x, up)
            values = {activation}(wide)
            shares = Softmax(values)
            y = MatMul(shares, down)
        }}""")
    random = np.random.default_rng(number)
    for name, sizes in (("up", (16, width)), ("down", (width, 16))):
        weights = random.standard_normal(sizes, "float32") / 8
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model


def _over_runs(_: object, threads: int, count: int) -> list[Reading]:
    import tensormill as tm

    model, random = tm.compile_model(_network(0), threads=threads), np.random.default_rng(0)

    def run(_: int) -> None:
        model.run({"x": np.ones((random.integers(1, 9), random.integers(1, 129), 16), "float32")})

    return _readings(run, count)


def _over_models(_: object, threads: int, count: int) -> list[Reading]:
    import tensormill as tm

    def compile_and_run(number: int) -> None:
        model = tm.compile_model(_network(number), threads=threads)
        model.run({"x": np.ones((2, 64, 16), "float32")})

    return _readings(compile_and_run, count)


def memory(settings: Settings) -> None:
    columns = "resident after a tenth", "after half", "at the end", "heap left by each", "flat"
    print_header("Memory", "what", *columns)
    trials = {
        f"{RUNS:,} runs with changing shapes": (_over_runs, RUNS),
        f"{ROUNDS} rounds of compile, run and drop": (_over_models, ROUNDS),
    }
    for label, (trial, count) in trials.items():
        with Worker(dict, cache=settings.folder / "cache") as worker:
            readings = worker.call(trial, settings.threads, count)
        first, half, last = readings[0], readings[4], readings[-1]
        resident = (f"{each.resident / 1e6:.1f} MB" for each in (first, half, last))
        left = (last.heap - first.heap) / (0.9 * count)
        is_flat = last.resident <= first.resident * (1 + _MOST_GROWTH)
        print_row(label, *resident, f"{left:,.0f} bytes", "yes" if is_flat else "no")

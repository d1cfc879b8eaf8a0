"""Each engine in a process of its own, which is stopped while another is timed.

Idle thread pools spin, so engines in one process would slow each other down.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from benchmarks.models import Feeds

Runner = Callable[[Feeds], list[np.ndarray]]
Loader = Callable[[], Runner]

_TOLERANCE = 1e-4


def _tensormill(path: Path, threads: int) -> Runner:
    import tensormill

    with tempfile.TemporaryDirectory() as empty:  # so that the compile is a cold one
        os.environ["TENSORMILL_CACHE_DIR"] = empty
        model = tensormill.compile_model(path, threads=threads)
    return lambda feeds: list(model.run(feeds).values())


def _onnxruntime(path: Path, threads: int) -> Runner:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def _openvino(path: Path, threads: int) -> Runner:
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda feeds: list(request.infer(feeds, share_inputs=True).values())


ENGINES = {"tensormill": _tensormill, "ONNX Runtime": _onnxruntime, "OpenVINO": _openvino}


def _serve(pipe: Connection, load: Loader, feeds: Feeds) -> None:
    started = time.perf_counter()
    run = load()
    pipe.send(time.perf_counter() - started)
    while seconds := pipe.recv():
        for _ in range(3):  # the other engines have emptied the caches
            run(feeds)
        times: list[float] = []
        while len(times) < 3 or sum(times) < seconds:
            started = time.perf_counter()
            outputs = run(feeds)
            times.append(time.perf_counter() - started)
        pipe.send((statistics.median(times), outputs))


class Engine:
    """A loaded model. `load_seconds` covers importing the engine and loading or compiling."""

    def __init__(self, load: Loader, feeds: Feeds) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, load, feeds))
        self._process.start()
        theirs.close()
        self.load_seconds: float = self._pipe.recv()
        self._signal(signal.SIGSTOP)

    def measure(self, seconds: float) -> tuple[float, list[np.ndarray]]:
        """The median time of a run, and the outputs of the last one."""
        self._signal(signal.SIGCONT)
        self._pipe.send(seconds)
        result = self._pipe.recv()
        self._signal(signal.SIGSTOP)
        return result

    def close(self) -> None:
        if self._process.is_alive():
            self._signal(signal.SIGCONT)
            self._pipe.send(0)
        self._process.join()

    def _signal(self, number: int) -> None:
        assert self._process.pid is not None
        os.kill(self._process.pid, number)


@dataclass(frozen=True)
class Race:
    times: dict[str, list[float]]  # for each engine, one for each round
    load_seconds: dict[str, float]
    error: float  # the first engine's largest, relative to the second

    def median(self, name: str) -> str:
        return f"{statistics.median(self.times[name]) * 1e3:.1f} ms"

    def speed(self, name: str, peer: str) -> str:
        """The median over the rounds of that round's ratio."""
        return f"{statistics.median(np.divide(self.times[peer], self.times[name])):.2f}×"


def race(loaders: dict[str, Loader], feeds: Feeds, rounds: int, seconds: float) -> Race:
    """Time the engines in alternating rounds. All must agree with the second in every round."""
    ours, reference, *_ = order = list(loaders)
    times: dict[str, list[float]] = {name: [] for name in order}
    worst_error = 0.0
    with contextlib.ExitStack() as stack:
        engines = {
            name: stack.enter_context(contextlib.closing(Engine(load, feeds)))
            for name, load in loaders.items()
        }
        for _ in range(rounds):
            outputs = {}
            for name in order:
                median, outputs[name] = engines[name].measure(seconds)
                times[name].append(median)
            errors = {name: _relative_error(outputs[name], outputs[reference]) for name in order}
            for name, error in errors.items():
                if not error < _TOLERANCE:
                    raise SystemExit(f"{name} differs from {reference} by {error:.1e}")
            worst_error = max(worst_error, errors[ours])
            order.append(order.pop(0))
    return Race(times, {name: each.load_seconds for name, each in engines.items()}, worst_error)


def _relative_error(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    pairs = zip(actual, expected, strict=True)
    return float(np.max([np.linalg.norm(a - e) / np.linalg.norm(e) for a, e in pairs]))

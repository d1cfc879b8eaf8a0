"""An exported library, called by a C program, against `Model.run`."""

from __future__ import annotations

import io
import subprocess
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import tensormill as tm
from benchmarks import engines
from benchmarks.engines import Feeds
from benchmarks.models import CASES, tokens
from benchmarks.race import race
from benchmarks.report import megabytes, milliseconds, print_header, print_row, ratio
from benchmarks.worker import Worker
from tensormill.base import toolchain

if TYPE_CHECKING:
    from benchmarks.sections import Settings

_MINILM_LENGTHS = 16, 128


class CProgram:
    """It stands for a `Worker` in a race. Each round is a new process, with no Python in it."""

    def __init__(self, model: tm.Model, folder: Path) -> None:
        self._model, self._path, library = model, folder / "timed_runs", folder / "libnet.so"
        model.export_library(library)
        self.added_bytes = library.stat().st_size - model.constants.nbytes
        source, search = Path(__file__).with_name("timed_runs.c"), f"-Wl,-rpath,{folder}"
        compiler = toolchain.compiler("the section `library`")
        toolchain.run([*compiler, "-O2", "-I", folder, "-o", self._path, source, library, search])

    def call(
        self, _: Callable[..., Any], feeds: Feeds, seconds: float = 0
    ) -> tuple[list[float], list[np.ndarray]]:
        """What `worker.run_for` gives."""
        arrays = (feeds[spec.name] for spec in self._model.inputs)
        given = b"".join(np.int64([x.ndim, *x.shape]).tobytes() + x.tobytes() for x in arrays)
        command = [self._path, str(self._model.threads), str(seconds)]
        done = subprocess.run(command, input=given, capture_output=True)
        if done.returncode:
            raise SystemExit(f"the C program failed ({done.returncode}): {done.stderr.decode()}")
        answer = io.BytesIO(done.stdout)

        def take(count: Any, dtype: str = "int64") -> np.ndarray:
            return np.frombuffer(answer.read(int(count) * np.dtype(dtype).itemsize), dtype)

        outputs = []
        for spec in self._model.outputs:
            shape = take(take(1)[0])
            outputs.append(take(shape.prod(), spec.dtype).reshape(shape))
        return list(map(float, done.stderr.split())), outputs


def library(settings: Settings) -> None:
    columns = "model", "C program", "`Model.run`", "speed", "weights", "the library adds"
    print_header("Exported libraries", *columns)
    for name in settings.chosen(["resnet50", "minilm"]):
        cases = [(name, CASES[name].feeds())]
        if name == "minilm":
            cases = [(f"{name}, {length} tokens", tokens(1, length)) for length in _MINILM_LENGTHS]
        measure(tm.compile_model(CASES[name].path(), threads=settings.threads), cases, settings)


def measure(model: tm.Model, cases: Sequence[tuple[str, Feeds]], settings: Settings) -> None:
    """Both sides run the same code, with the same dimensions left open."""
    model.save(saved := settings.folder / "exported.mill")
    program = CProgram(model, settings.folder)
    with Worker(partial(engines.load_tensormill, saved, model.threads)) as python:
        for label, feeds in cases:
            sides: dict[str, Any] = {"C": program, "Python": python}
            result = race(sides, feeds, settings.rounds, settings.seconds)
            times = (milliseconds(result.median(side)) for side in sides)
            sizes = megabytes(model.constants.nbytes), f"{program.added_bytes / 1e3:.0f} KB"
            print_row(label, *times, ratio(result.speed()), *sizes)

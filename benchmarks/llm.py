"""A language model against llama.cpp, at three widths of weight.

Our time is that of `generate`, with its greedy sampling and its text. `llama-bench` does neither.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from benchmarks import llama_cpp
from benchmarks.engines import OURS
from benchmarks.llama_cpp import MODEL
from benchmarks.race import Race, take_turns
from benchmarks.report import megabytes, print_header, print_row, ratio
from benchmarks.worker import Worker, peak_bytes

if TYPE_CHECKING:
    from benchmarks.sections import Settings
    from tensormill.llm import LanguageModel

Row = tuple[str, ...]


class Width(NamedTuple):
    label: str
    quantize: str | None
    kinds: tuple[str, ...]  # of llama.cpp's files; it runs the one that is faster for it
    aim: float  # for generating


class Task(NamedTuple):
    """Counts of tokens. The context is in the cache already; the rest is read, or generated."""

    context: int = 0
    read: int = 0
    generated: int = 0


WIDTHS = [
    Width("16 bits", None, ("F16", "BF16"), 1.05),
    Width("8 bits", "q8", ("Q8_0",), 1.2),
    Width("4 bits", "q4", ("Q4_0",), 1.2),
]
GENERATE, READ, CONTINUE = Task(generated=128), Task(read=512), Task(2000, generated=128)
_MUST, _READING_AIM = 0.9, 1.3
# A round takes seconds, and `llama-bench` reads the context again in each.
_ROUNDS = {GENERATE: 5, READ: 3, CONTINUE: 1}
_TRIALS = 3
_MOST_Q8_BYTES = 1.15  # for a weight; with more, some are held twice and a token skips them


def load(quantize: str | None, threads: int) -> LanguageModel:
    import tensormill

    return tensormill.load_llm(MODEL, quantize=quantize, threads=threads)


def seconds_for(model: LanguageModel, task: Task) -> float:
    """The same calls of the model as `llama-bench` makes, after one token to warm up."""
    greedy = partial(model.generate, temperature=0, stop_tokens=())
    size, wanted = task.context + max(task.read, 1), max(task.generated, 1)
    prompt = np.random.default_rng(0).integers(1, model.compiled.vocab_size, size).tolist()
    greedy([*prompt[: task.context], 0], max_tokens=1).read()  # the cache forgets all the rest
    started = time.perf_counter()
    stream = greedy(prompt, max_tokens=wanted)
    stream.read()
    seconds = time.perf_counter() - started
    if (stream.answer.reused_tokens, len(stream.answer.tokens)) != (task.context, wanted):
        raise SystemExit(f"{OURS} did other work than {task}")
    return seconds


def held_bytes(model: LanguageModel, tokens: int = 0) -> int:
    """The weights, and the float32 keys and values of so many tokens."""
    compiled = model.compiled
    token_bytes = compiled.layers * 2 * compiled.key_heads * compiled.head_dim * 4
    return compiled.module.constants.nbytes + tokens * token_bytes


def bandwidth(model: LanguageModel, threads: int) -> float:
    """Bytes a second, measured afresh."""
    from tensormill.runtime.peaks import measure_peaks

    measure_peaks.cache_clear()
    return measure_peaks(model.compiled.module.code.support, threads).gbytes_per_second * 1e9


def _first_token_seconds(width: Width, settings: Settings) -> float:
    """From the start of the command to its first byte, with bytecode as after an install."""
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    environment["TENSORMILL_CACHE_DIR"] = str(settings.folder / "cache")
    python = [sys.executable, "-X", f"pycache_prefix={settings.folder / 'bytecode'}"]
    command = [*python, "-m", "tensormill", "generate", MODEL, "--prompt", "What is a compiler?"]
    command += ["--max-tokens", "1", "--temperature", "0", "--threads", str(settings.threads)]
    command += ["--quantize", width.quantize] if width.quantize else []
    with tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=errors
        ) as run:
            first = run.stdout.read(1)
            seconds = time.perf_counter() - started
            run.stdout.read()
        if run.returncode or not first:
            errors.seek(0)
            raise SystemExit(f"`tensormill generate` failed:\n{errors.read()}")
    return seconds


def _faster_kind(width: Width, task: Task, threads: int) -> str:
    """By short trials, since the whole race with both would take too long."""
    if len(width.kinds) == 1:
        return width.kinds[0]
    short = Task(*(count // 8 for count in task))
    trials = {kind: partial(llama_cpp.seconds_for, kind, threads, *short) for kind in width.kinds}
    times = take_turns(trials, _TRIALS)
    return min(times, key=lambda kind: statistics.median(times[kind]))


def _race(
    ours: Worker, kind: str, task: Task, threads: int, **others: Callable[[], float]
) -> tuple[Race, dict[str, list[float]]]:
    """`others` are measured in the same rounds, and given back beside the race."""
    trials = {
        OURS: partial(ours.call, seconds_for, task),
        kind: partial(llama_cpp.seconds_for, kind, threads, *task),
    }
    results = take_turns(trials | others, _ROUNDS[task])
    return Race({name: results.pop(name) for name in trials}, error=np.nan), results


def _speed_row(what: str, task: Task, race: Race, *targets: float) -> Row:
    _, kind = race.times
    ours, theirs = (f"{(task.read + task.generated) / race.median(e):.0f}" for e in race.times)
    cells = what, f"{ours} tokens/s", f"{theirs} tokens/s ({kind})", ratio(race.speed())
    return *cells, *(map(ratio, targets) if targets else ("", ""))


def _bandwidth_row(ours: Worker, race: Race, peaks: list[float], weights: int) -> Row:
    """A token reads each weight once, since the embedding is the last product's matrix too."""
    if ours.call(held_bytes) > _MOST_Q8_BYTES * weights:
        raise SystemExit("cannot tell which bytes a token reads: some weights are held twice")
    read = ours.call(held_bytes, GENERATE.generated // 2) * GENERATE.generated
    rates = np.divide(read, race.times[OURS])
    measured = f"{np.median(rates) / 1e9:.1f} of {np.median(peaks) / 1e9:.1f} GB/s"
    return "share of the bandwidth", measured, "", f"{np.median(rates / peaks):.0%}", "65%", "88%"


def _rows(width: Width, settings: Settings) -> Iterator[Row]:
    threads, is_q8 = settings.threads, width.quantize == "q8"
    loader = partial(load, width.quantize, threads)
    start = partial(Worker, loader, cache=settings.folder / "cache")
    # `other` compiles, and then probes the memory. Neither belongs in our peak.
    with start() as other, start() as ours:
        kind = _faster_kind(width, GENERATE, threads)
        weights, their_bytes = llama_cpp.size(kind)
        sizes = (f"{each / weights:.2f}" for each in (ours.call(held_bytes), their_bytes))
        yield "bytes a weight", *sizes, "", "", ""

        probe = {"peaks": partial(other.call, bandwidth, threads)} if is_q8 else {}
        race, probed = _race(ours, kind, GENERATE, threads, **probe)
        yield _speed_row("generating 128 tokens", GENERATE, race, _MUST, width.aim)
        if is_q8:
            yield _bandwidth_row(ours, race, probed["peaks"], weights)
            race, _ = _race(ours, kind, CONTINUE, threads)
            yield _speed_row("generating after 2,000 tokens", CONTINUE, race)
        race, _ = _race(ours, _faster_kind(width, READ, threads), READ, threads)
        yield _speed_row("reading 512 tokens", READ, race, _MUST, _READING_AIM)

        peak, held = ours.call(peak_bytes), ours.call(held_bytes, sum(CONTINUE if is_q8 else READ))
        over = megabytes(peak - held)
        yield "peak memory, and over weights + cache", megabytes(peak), "", over, "300 MB", ""
        yield "compiling", f"{other.load_seconds:.0f} s", "", "", "", ""
    # The first may write the bytecode.
    _, *starts = (_first_token_seconds(width, settings) for _ in range(1 + _TRIALS))
    yield (
        "first token, from a warm cache",
        "",
        "",
        f"{statistics.median(starts):.2f} s",
        "3 s",
        "1 s",
    )


def against_llama_cpp(settings: Settings) -> None:
    print_header(MODEL, "weights", "what", OURS, llama_cpp.NAME, "result", "must", "aim")
    for width in WIDTHS:
        for row in _rows(width, settings):
            print_row(width.label, *row)

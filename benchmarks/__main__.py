"""Times each model on each engine in alternating rounds, checks the outputs, and prints a table."""

from __future__ import annotations

import argparse
import contextlib
import statistics
from importlib import metadata

import numpy as np

from benchmarks.engines import ENGINES, Engine
from benchmarks.models import CASES
from tensormill.base.host import host_cpu, usable_cores

OURS, REFERENCE = "tensormill", "ONNX Runtime"
PEERS = [name for name in ENGINES if name != OURS]
TOLERANCE = 1e-4
LEAST_ROUNDS = 7


def relative_error(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    pairs = zip(actual, expected, strict=True)
    return float(np.max([np.linalg.norm(a - e) / np.linalg.norm(e) for a, e in pairs]))


def race(model: str, rounds: int, seconds: float, threads: int) -> list[str]:
    """One row of the table. A speed is the median, over the rounds, of that round's ratio."""
    path, feeds = CASES[model].path(), CASES[model].feeds()
    times: dict[str, list[float]] = {name: [] for name in ENGINES}
    worst_error = 0.0
    with contextlib.ExitStack() as stack:
        engines = {
            name: stack.enter_context(contextlib.closing(Engine(name, path, feeds, threads)))
            for name in ENGINES
        }
        order = list(ENGINES)
        for _ in range(rounds):
            outputs = {}
            for name in order:
                median, outputs[name] = engines[name].measure(seconds)
                times[name].append(median)
            errors = {name: relative_error(outputs[name], outputs[REFERENCE]) for name in order}
            for name, error in errors.items():
                if not error < TOLERANCE:
                    raise SystemExit(f"{model}: {name} differs from {REFERENCE} by {error:.1e}")
            worst_error = max(worst_error, errors[OURS])
            order.append(order.pop(0))
    speeds = (statistics.median(np.divide(times[peer], times[OURS])) for peer in PEERS)
    return [
        model,
        *(f"{statistics.median(times[name]) * 1e3:.1f} ms" for name in ENGINES),
        *(f"{speed:.2f}×" for speed in speeds),
        f"{worst_error:.1e}",
        f"{engines[OURS].load_seconds:.1f} s",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(CASES)}; the default is all")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each engine in a round")
    parser.add_argument("--threads", type=int, default=usable_cores())
    options = parser.parse_args()
    if unknown := set(options.models) - set(CASES):
        parser.error(f"unknown model: {', '.join(sorted(unknown))}")
    if options.rounds < LEAST_ROUNDS or options.seconds <= 0:
        parser.error(f"a ratio needs at least {LEAST_ROUNDS} rounds, each of some seconds")

    versions = (f"{name} {metadata.version(name)}" for name in ("onnxruntime", "openvino"))
    print(f"{host_cpu().name}, {options.threads} threads, {', '.join(versions)}\n")
    header = [
        "model",
        *ENGINES,
        *(f"speed against {peer}" for peer in PEERS),
        "error",
        "cold compile",
    ]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for model in options.models or CASES:
        row = race(model, options.rounds, options.seconds, options.threads)
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()

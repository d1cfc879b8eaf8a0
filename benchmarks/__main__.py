"""Times models and kernels against their peers, checks the outputs, and prints tables."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from functools import partial
from importlib import metadata

from benchmarks import kernels
from benchmarks.engines import ENGINES, race
from benchmarks.models import CASES
from tensormill.base.host import host_cpu, usable_cores

OURS, *PEERS = ENGINES
NAMES = [*CASES, "kernels"]
LEAST_ROUNDS = 7


def print_table(header: list[str], rows: Iterable[Iterable[str]]) -> None:
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def model_row(name: str, options: argparse.Namespace) -> list[str]:
    path = CASES[name].path()
    loaders = {engine: partial(load, path, options.threads) for engine, load in ENGINES.items()}
    result = race(loaders, CASES[name].feeds(), options.rounds, options.seconds)
    speeds = (result.speed(OURS, peer) for peer in PEERS)
    compile_time = f"{result.load_seconds[OURS]:.1f} s"
    return [name, *map(result.median, ENGINES), *speeds, f"{result.error:.1e}", compile_time]


def kernel_rows(options: argparse.Namespace) -> dict[str, str]:
    makers = {OURS: kernels.guide_matmul, "BLAS": kernels.blas_matmul}
    loaders = {name: partial(make, options.threads) for name, make in makers.items()}
    result = race(loaders, kernels.matrices(), options.rounds, options.seconds)
    return {
        "the matmul": result.median(OURS),
        "NumPy's BLAS": result.median("BLAS"),
        "speed against BLAS": result.speed(OURS, "BLAS"),
        **kernels.overheads(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=f"any of {', '.join(NAMES)}")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each engine in a round")
    parser.add_argument("--threads", type=int, default=usable_cores())
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"unknown benchmark: {', '.join(sorted(unknown))}")
    if options.rounds < LEAST_ROUNDS or options.seconds <= 0:
        parser.error(f"a ratio needs at least {LEAST_ROUNDS} rounds, each of some seconds")

    versions = (f"{name} {metadata.version(name)}" for name in ("onnxruntime", "openvino", "numpy"))
    print(f"{host_cpu().name}, {options.threads} threads, {', '.join(versions)}")
    if models := [name for name in options.names if name in CASES]:
        speeds = (f"speed against {peer}" for peer in PEERS)
        header = ["model", *ENGINES, *speeds, "error", "cold compile"]
        print_table(header, (model_row(name, options) for name in models))
    if "kernels" in options.names:
        print_table(["what", "measured"], kernel_rows(options).items())


if __name__ == "__main__":
    main()

"""The command `demo`."""

from __future__ import annotations

import time
from pathlib import Path

import click

from tensormill.base.files import writing
from tensormill.cli import options
from tensormill.cli.bench import Timing
from tensormill.cli.failures import FailedCheckError
from tensormill.cli.output import progress_bar, report, say
from tensormill.cli.request import refuse_flags

_TOLERANCE = 1e-4
_BATCH = 2


@click.command(short_help="Compile a small network, check it, and time it.")
@options.target
@options.threads
@options.destination("--save", metavar="FILE.onnx", help="Only write the network, to try out.")
@options.as_json
def demo(target: str | None, threads: int | None, save: Path | None, as_json: bool) -> None:
    """Build a small network, compile it, check it against the reference, and time it."""
    if save is None:
        _compile_and_check(target, threads, as_json)
        return
    refuse_flags({"--target": target, "--threads": threads}, "--save compiles nothing")
    from tensormill.cli.demo_network import demo_network

    with writing(save) as file:
        file.write(demo_network().SerializeToString())
    report(as_json, {"files": [save]}, [f"wrote {save}"])


def _compile_and_check(target: str | None, threads: int | None, as_json: bool) -> None:
    import numpy as np

    from tensormill import relax
    from tensormill.api.compile import compile_model
    from tensormill.cli.demo_network import IMAGE, demo_network
    from tensormill.frontend.onnx import from_onnx

    network = demo_network()
    nodes, started = len(network.graph.node), time.perf_counter()
    if not as_json:
        say(f"a residual convolution block and multi-head attention: {nodes} nodes")
    with progress_bar("optimising the graph") as progress:
        model = compile_model(network, target or "llvm", threads=threads, progress=progress)
    seconds = time.perf_counter() - started
    image = np.random.default_rng(0).standard_normal((_BATCH, *IMAGE), dtype="float32")
    expected = relax.evaluate(from_onnx(network)["main"], image)
    difference = model.run({"image": image})["scores"] - expected
    error = np.linalg.norm(difference) / np.linalg.norm(expected)
    if not error < _TOLERANCE:
        raise FailedCheckError(
            f"the result differs from the reference evaluation: relative error {error:.1e}"
        )
    timing = Timing.measure(model, {"image": image}, seconds=0.5)
    record = {
        "nodes": nodes,
        "kernel_calls": len(model.kernels),
        "compile_seconds": seconds,
        "relative_error": error,
    }
    lines = [
        f"compiled to {len(model.kernels)} kernels in {seconds:.1f} s",
        f"matches the reference evaluation: relative error {error:.1e}",
        f"batch {_BATCH}: {timing}",
    ]
    report(as_json, record | vars(timing), lines)

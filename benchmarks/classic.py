"""The classic stack against the core that it is a door onto."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.engines import OURS, Feeds, Runner, Shapes, compile_tensormill, shapes_of
from benchmarks.models import CASES
from benchmarks.race import race, started
from benchmarks.report import milliseconds, print_header, print_row, ratio

if TYPE_CHECKING:
    from benchmarks.sections import Settings


def through_relay(path: Path, threads: int, shapes: Shapes) -> Runner:
    """As TVM's tutorials do it. A run sets the inputs, and copies the outputs to NumPy."""
    os.environ["TENSORMILL_NUM_THREADS"] = str(threads)
    import onnx

    import tensormill as tvm

    mod, params = tvm.relay.frontend.from_onnx(onnx.load(path), shapes)
    with tvm.transform.PassContext(opt_level=3):
        lib = tvm.relay.build(mod, target="llvm", params=params)
    module = tvm.contrib.graph_executor.GraphModule(lib["default"](tvm.cpu()))

    def run(feeds: Feeds) -> list:
        module.set_input(**feeds)
        module.run()
        return [module.get_output(at).numpy() for at in range(module.get_num_outputs())]

    return run


def classic(settings: Settings) -> None:
    from benchmarks.te_schedules import speed_ratios

    print_header("The classic stack", "what", "its time", "against", "that time", "speed")
    for name in settings.chosen(["resnet50"]):
        feeds = CASES[name].feeds()
        arguments = CASES[name].path(), settings.threads, shapes_of(feeds)
        engines = {"Relay": through_relay, OURS: compile_tensormill}
        loaders = {engine: partial(load, *arguments) for engine, load in engines.items()}
        with started(loaders, settings.folder / "cache") as pair:
            result = race(pair, feeds, settings.rounds, settings.seconds)
        ours, theirs = (milliseconds(result.median(engine)) for engine in engines)
        print_row(f"{name}, through Relay", ours, "`compile_model`", theirs, ratio(result.speed()))
    for kernel, speed in speed_ratios(settings.rounds, settings.seconds).items():
        print_row(f"{kernel}, with a TE schedule", "", "`tir.Schedule`", "", ratio(speed))

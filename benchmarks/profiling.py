"""What a model pays for being able to profile: against a build whose kernels cannot be watched."""

from __future__ import annotations

import statistics
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any
from unittest import mock

import numpy as np

from benchmarks.engines import Feeds, shapes_of
from benchmarks.models import CASES
from benchmarks.race import take_turns
from benchmarks.report import milliseconds, print_header, print_row

if TYPE_CHECKING:
    from benchmarks.sections import Settings

_TINY_KERNELS = 1000


@contextmanager
def _unwatchable() -> Iterator[None]:
    """The host calls each kernel directly, with no caller in between that tests for a clock."""
    from tensormill import tir
    from tensormill.ir import rewrite
    from tensormill.ir.instrument import PassInstrument
    from tensormill.ir.rewriting import Rule
    from tensormill.ir.transform import PassContext, map_functions
    from tensormill.lowering.effects import callee_name
    from tensormill.relax.host import HostProgram
    from tensormill.relax.host.kernels import CALLER

    calling = HostProgram.calling

    def calling_directly(host: HostProgram, symbols: dict[str, str]) -> Any:
        def direct(call: tir.Call) -> tir.Call | None:
            if call.op is not tir.builtin.CALL_KERNEL or not callee_name(call).startswith(CALLER):
                return None
            _, place, _run, _site, *args = call.args
            symbol = tir.StringImm(symbols[callee_name(call).removeprefix(CALLER)])
            return call.replace(args=(symbol, place, *args))

        rules = [Rule(tir.Call, direct)]
        return map_functions(calling(host, symbols), tir.PrimFunc, lambda f: rewrite(f, rules))

    # An instrument keeps the result out of the cache.
    with (
        mock.patch.object(HostProgram, "calling", calling_directly),
        PassContext(instruments=[PassInstrument()]),
    ):
        yield


def _tiny_kernels() -> tuple[Any, Feeds]:
    """The worst case: products of 4×4 matrices, which take little longer than their calls."""
    from onnx import TensorProto, helper

    nodes = [
        helper.make_node("MatMul", [f"x{i}", "w"], [f"x{i + 1}"]) for i in range(_TINY_KERNELS)
    ]
    *inputs, output = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [4, 4])
        for name in ("x0", "w", f"x{_TINY_KERNELS}")
    )
    model = helper.make_model(helper.make_graph(nodes, "chain", inputs, [output]))
    return model, {"x0": np.ones((4, 4), "float32"), "w": np.eye(4, dtype="float32")}


def _median_time(run: Callable[[], object], seconds: float) -> float:
    runs = max(int(seconds / timeit.timeit(run, number=1)), 3)
    return statistics.median(timeit.repeat(run, number=1, repeat=runs))


def _print_costs(name: str, source: Any, feeds: Feeds, settings: Settings) -> None:
    import tensormill as tm

    build = partial(tm.compile_model, source, shapes=shapes_of(feeds), threads=settings.threads)
    model = build()
    with _unwatchable():
        bare, twin = build(), build()
    assert not any(bare.kernel_times(feeds)) and all(model.kernel_times(feeds))
    runs: dict[str, Any] = {
        "bare": bare.run,
        "twin": twin.run,
        "off": model.run,
        "on": model.kernel_times,
    }
    trials = {
        x: partial(_median_time, partial(run, feeds), settings.seconds) for x, run in runs.items()
    }
    times = take_turns(dict(trials), settings.rounds)
    changes = (np.median(np.divide(times[x], times["bare"])) - 1 for x in ("twin", "off", "on"))
    cells = str(len(model.kernels)), milliseconds(statistics.median(times["bare"]))
    print_row(name, *cells, *(f"{change:+.1%}" for change in changes))


def profiling(settings: Settings) -> None:
    columns = "without the means to profile", "the same again", "profiling off", "profiling on"
    print_header("The cost of profiling", "model", "kernel calls", *columns)
    _print_costs("4×4 products", *_tiny_kernels(), settings)
    for name in settings.chosen(["minilm", "mobilenetv2"]):
        _print_costs(name, CASES[name].path(), CASES[name].feeds(), settings)

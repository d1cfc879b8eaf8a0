"""What a runner's process does. It holds one kernel's arguments, and what should come of them."""

from __future__ import annotations

import functools
import pickle
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from tensormill.base.errors import ExecutionError, InvalidValueError
from tensormill.base.memo import cached_property
from tensormill.base.temporary import temporary_folder
from tensormill.ir.transform import PassContext
from tensormill.lowering.gpu.threads import has_kernels
from tensormill.meta_schedule.arg_info import ArgInfo, TensorInfo
from tensormill.meta_schedule.builder.compiling import compile_to_measure
from tensormill.meta_schedule.runner.arguments import Recipe, recipes
from tensormill.meta_schedule.runner.checking import Behaviour, bits_of, blank, count_non_finite
from tensormill.meta_schedule.runner.runner import EvaluatorConfig, KernelCall, RunnerResult
from tensormill.meta_schedule.runner.stopwatch import Kernel, Stopwatch, in_rotation
from tensormill.meta_schedule.surroundings import Surroundings
from tensormill.runtime import Module, load_module
from tensormill.runtime.devices import Device
from tensormill.runtime.native_code import NativeCode
from tensormill.runtime.ndarray import Tensor, tensor
from tensormill.target import Target
from tensormill.tir import PrimFunc

_MOST_CHEAP_STORES = 5e7  # which plain loops carry out in about a tenth of a second


class Options(NamedTuple):
    config: EvaluatorConfig | None
    f_alloc_argument: Callable[..., Any] | None
    f_run_evaluator: Callable[..., Any] | None
    f_cleanup: Callable[[], object] | None


class Subject(NamedTuple):
    device: Device
    args_info: list[ArgInfo]
    call: KernelCall | None


@dataclass(frozen=True)
class Truth:
    """It is kept outside the process too, so that it outlives a crash."""

    inputs: Recipe | list[Any]
    outputs: dict[int, np.ndarray]
    is_certain: bool  # it is the reference's; or else, since that is dear, the first candidate's


class Outcome(NamedTuple):
    result: RunnerResult | None  # None: only the reference can tell whether it is right
    truth: Truth | None = None  # if that is new


class Bench:
    def __init__(self, subject: Subject, options: Options, truth: Truth | None) -> None:
        self._subject, self._options, self._truth = subject, options, truth
        self._device = subject.device
        self._accelerator = self._device.accelerator()
        if call := subject.call:
            host = call.target.launcher
            NativeCode(host.triple, host.features, b"", (), {}).require_runnable()
        self._behaviour = Behaviour.of(call.mod, call.sizes) if call else None
        self._threads = call.threads if call else None
        self._lay_out(truth.inputs if truth else next(self._possible_inputs()))

    def _possible_inputs(self) -> Iterator[Recipe | list[Any]]:
        infos, allocate = self._subject.args_info, self._options.f_alloc_argument
        if allocate is None:
            yield from recipes(infos, not self._behaviour or self._behaviour.has_indices)
        else:
            given = allocate(self._device, [info.as_json() for info in infos], 1)[0]
            yield [np.array(x) if isinstance(x, Tensor | np.ndarray) else x for x in given]

    def _lay_out(self, inputs: Recipe | list[Any]) -> None:
        self._inputs, infos = inputs, self._subject.args_info
        self._initial = inputs.arguments(infos) if isinstance(inputs, Recipe) else inputs
        if self._behaviour:
            for at in self._behaviour.outputs - self._behaviour.in_place:
                blank(self._initial[at])
        self._args = self._copies_on(self._device)
        vars(self).pop("_stopwatch", None)

    def _copies_on(self, device: Device) -> list[Any]:
        return [tensor(x, device) if isinstance(x, np.ndarray) else x for x in self._initial]

    @cached_property
    def _stopwatch(self) -> Stopwatch:
        _, infos, call = self._subject
        cold, between = (call.cold, call.bytes_between) if call else ((), None)
        if self._options.config and self._options.config.enable_cpu_cache_flush:
            cold = tuple(at for at, info in enumerate(infos) if isinstance(info, TensorInfo))
            between = None
        arguments = in_rotation(self._args, () if self._accelerator else cold, between)
        in_place = self._behaviour.in_place if self._behaviour else ()
        return Stopwatch(arguments, {at: self._initial[at] for at in in_place}, self._accelerator)

    def prepare(self) -> Truth | None:
        """The truth, if it is cheap or the inputs cannot be trusted without it."""
        if self._truth or not self._behaviour:
            return None
        is_dear = self._behaviour.stores > _MOST_CHEAP_STORES and not self._behaviour.has_indices
        return None if is_dear else self.consult_reference()

    def consult_reference(self) -> Truth:
        """Find inputs on which the kernel runs as it is written, and gives finite results."""
        assert self._behaviour
        reference, device = self._reference()
        found: list[tuple[int, Truth]] = []
        for inputs in self._possible_inputs():
            self._lay_out(inputs)
            args = self._copies_on(device)
            try:
                reference(*args)
                device.sync()
            except ExecutionError as error:
                refusal = error.message
                continue
            outputs = {at: args[at].numpy() for at in self._behaviour.outputs}
            found.append(
                (sum(map(count_non_finite, outputs.values())), Truth(inputs, outputs, True))
            )
            if not found[-1][0] or len(found) > 1:
                break
        if not found:
            raise InvalidValueError(
                f"the kernel refuses all inputs that were made up for it: {refusal}",
                hint="supply some, with LocalRunner(f_alloc_argument=…)",
            )
        self._truth = min(found, key=lambda pair: pair[0])[1]
        if self._truth.inputs is not self._inputs:
            self._lay_out(self._truth.inputs)
        return self._truth

    def _reference(self) -> tuple[Kernel, Device]:
        """It runs on the CPU, unless its loops are bound to a GPU's threads already."""
        call, behaviour = self._subject.call, self._behaviour
        assert call and behaviour
        is_bound = any(map(has_kernels, call.mod.functions_of(PrimFunc).values()))
        *options, config = PassContext.current().options
        checks = {"tir.instrument_bound_checkers": behaviour.has_indices}
        with PassContext(*options, config | checks):  # type: ignore[call-arg]
            code = compile_to_measure(call.mod, call.target if is_bound else Target("llvm"))
        return Module(code).entry_func, self._device if is_bound else Device("cpu")

    def measure(self, code: bytes, best: float, limit: float) -> Outcome:
        """The process ends with SIGALRM if the first call takes over `limit` seconds."""
        module, known = _loaded(code, self._threads), self._truth
        kernel, options = module.entry_func, self._options
        with _alarm(limit):
            first = self._run_once(kernel)
        verdict = self._verdict()
        if verdict is None or verdict.error_msg:
            return Outcome(verdict)
        if options.f_run_evaluator:
            config = options.config or EvaluatorConfig()
            times = list(
                map(float, options.f_run_evaluator(module, self._device, config, [self._args]))
            )
        elif options.config:
            times = self._stopwatch.as_configured(kernel, options.config)
        else:  # a GPU's first call compiles it
            times = self._stopwatch.adaptively(kernel, 0 if self._accelerator else first, best)
        if options.f_cleanup:
            options.f_cleanup()
        return Outcome(RunnerResult(times, None), None if self._truth is known else self._truth)

    def check(self, code: bytes) -> str | None:
        """The truth is certain by now, if there is one."""
        self._run_once(_loaded(code, self._threads).entry_func)
        verdict = self._verdict()
        assert verdict
        return verdict.error_msg

    def sample(self, code: bytes) -> float:
        return self._stopwatch.sample(_loaded(code, self._threads).entry_func)

    def _run_once(self, kernel: Kernel) -> float:
        for at in self._behaviour.outputs if self._behaviour else ():
            self._args[at].copyfrom(self._initial[at])
        start = perf_counter()
        kernel(*self._args)
        self._device.sync()
        return perf_counter() - start

    def _verdict(self) -> RunnerResult | None:
        """On the call that has just ended. None: a doubt that the reference must settle."""
        behaviour, right = self._behaviour, RunnerResult(None, None)
        if behaviour is None:
            return right
        arrays = {at: np.asarray(x) for at, x in enumerate(self._args) if isinstance(x, Tensor)}
        for at in arrays.keys() - behaviour.outputs:
            if not np.array_equal(bits_of(arrays[at]), bits_of(self._initial[at])):
                return RunnerResult(None, f"wrong result: it changed argument {at}, an input")
        if self._truth is None:
            outputs = {at: arrays[at].copy() for at in behaviour.outputs}
            if any(map(count_non_finite, outputs.values())):
                return None
            self._truth = Truth(self._inputs, outputs, is_certain=False)
        for at, expected in self._truth.outputs.items():
            if difference := behaviour.difference(arrays[at], expected):
                wrong = RunnerResult(None, f"wrong result: argument {at} {difference}")
                return wrong if self._truth.is_certain else None
        return right


@functools.lru_cache(16)
def _loaded(code: bytes, threads: int | None) -> Module:
    """`code` is pickled: a `NativeCode`, or the suffix and the content of a library's file."""
    if not isinstance(given := pickle.loads(code), tuple):
        return Module(given, threads=threads)
    with temporary_folder() as folder:
        (path := Path(folder, f"kernel{given[0]}")).write_bytes(given[1])
        return load_module(path, threads=threads)


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


_bench: list[tuple[Bench, Surroundings]] = []


def set_up(surroundings: Surroundings, subject: bytes, options: bytes, truth: Truth | None) -> Any:
    """Make this process's bench, and prepare it."""
    _bench.clear()
    with surroundings.entered():
        _bench.append((Bench(pickle.loads(subject), pickle.loads(options), truth), surroundings))
    return on_bench(Bench.prepare)


def on_bench(method: Callable[..., Any], *args: Any) -> Any:
    ((bench, surroundings),) = _bench
    with surroundings.entered():
        return method(bench, *args)

"""One run of a compiled model, in which each kernel is checked against its own definition.

The definition gets the very arguments that the code got, so no error carries over from earlier
kernels. That finds the faults of schedules, lowering and back ends.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tensormill import te, tir
from tensormill.base.errors import TVMError, UnsupportedError
from tensormill.debug.closeness import Difference, Expected, Noise, first_difference, tolerance_of
from tensormill.debug.plain_loops import is_small
from tensormill.ir import IRModule
from tensormill.lowering.effects import externs, written_params
from tensormill.runtime import Model, Tensor
from tensormill.runtime.watching import WatchedKernel
from tensormill.schedule.structure import match_stages
from tensormill.te.from_kernel import specialized_stages, stage_tensor
from tensormill.te.grids import match_factors
from tensormill.tir import PrimFunc, op

# The interpreter takes one element at a time, so it gets small calls, and few for each site.
_MOST_CALLS = 4
_MOST_POINTS = 1 << 24  # of a reduction that is no matrix product; NumPy takes a second for these


@dataclass(eq=False)
class KernelRun:
    """One call of a kernel."""

    position: int  # among the calls of the run
    site: int
    name: str
    nodes: tuple[str, ...]
    results: list[np.ndarray]
    defined: list[np.ndarray] = field(default_factory=list)  # kept only if the results differ
    difference: Difference | None = None
    is_checked: bool = False  # against its definition


def watched_run(
    model: Model, kernels: IRModule, feeds: Mapping[str, Any], tolerance: float
) -> tuple[dict[str, np.ndarray], list[KernelRun]]:
    """The outputs, and the calls in order. `kernels` has their definitions."""
    watcher = _Watcher(kernels, model.code.graphs["origins"], tolerance)
    model.set_instrument(watcher)
    try:
        return model.run(feeds), watcher.runs
    finally:
        model.set_instrument(None)


class _Watcher:
    def __init__(self, kernels: IRModule, origins: Sequence[list[str]], tolerance: float) -> None:
        self._kernels, self._origins, self._tolerance = kernels, origins, tolerance
        self._written = written_params(kernels.functions_of(PrimFunc))
        self._calls: Counter[int] = Counter()
        self._before: dict[int, np.ndarray] = {}
        self.runs: list[KernelRun] = []

    def __call__(self, kernel: Any, name: str, is_before: bool, _: Any, *args: Any) -> None:
        if not isinstance(kernel, WatchedKernel):
            return
        written = [at for at in sorted(self._written[name]) if isinstance(args[at], Tensor)]
        contents = {at: args[at].numpy() for at in written}
        if is_before:
            self._before = contents
            return
        site, results = kernel.site, list(contents.values())
        nodes = tuple(self._origins[site])
        self.runs.append(run := KernelRun(len(self.runs), site, name, nodes, results))
        self._calls[site] += 1
        given = [np.asarray(arg) if isinstance(arg, Tensor) else arg for arg in args]
        given = [self._before.get(at, arg) for at, arg in enumerate(given)]
        if expected := self._expected(self._kernels[name], given, written, self._calls[site]):
            run.is_checked, run.difference = True, first_difference(results, expected)
            run.defined = [each.value for each in expected] if run.difference else []

    def _expected(
        self, kernel: PrimFunc, args: Sequence[Any], written: Sequence[int], calls: int
    ) -> list[Expected]:
        """Nothing, if the definition is out of the reference's reach."""
        if match_stages(kernel):
            compute = partial(_by_stages, kernel, args, self._tolerance)
        elif is_small(args) and calls <= _MOST_CALLS and not _calls_c(kernel):
            compute = partial(_interpreted, kernel, args, self._tolerance)
        else:
            return []
        try:
            values = compute(None)
        except TVMError:  # it is too large, or uses what only a machine has
            return []

        def expected(at: int) -> Expected:
            tolerance = tolerance_of(values[at], self._tolerance)
            return Expected(values[at], tolerance, lambda noise: compute(noise)[at])

        return list(map(expected, written))


def _calls_c(kernel: PrimFunc) -> bool:
    """Then it may draw a random key, which a second call would not repeat."""
    return bool(externs(IRModule.from_expr(kernel)))


def _by_stages(
    kernel: PrimFunc, args: Sequence[Any], tolerance: float, noise: Noise | None
) -> list[Any]:
    """The arguments as the kernel leaves them."""
    buffers, stages = specialized_stages(kernel, _scalars(kernel, args))
    places = [at for at, param in enumerate(kernel.params) if param in kernel.buffer_map]
    arrays = {buffer: args[at] for buffer, at in zip(buffers, places)}
    if not stages:
        raise UnsupportedError("the kernel has no stages at these sizes")
    for stage in stages:
        read = {load.buffer for load in stage.loads} - {stage.store.buffer}
        tensors = {each: te.placeholder(arrays[each].shape, each.dtype) for each in read}
        if _is_too_slow(output := stage_tensor(stage, tensors)):
            raise UnsupportedError("the stage is too large for NumPy")
        result = te.evaluate(output, {tensors[x]: arrays[x] for x in read})
        if noise and not stage.is_copy:
            result = noise(result, tolerance_of(result, tolerance), stage.is_reduction)
        arrays[stage.store.buffer] = result
    left = {at: arrays[buffer] for buffer, at in zip(buffers, places)}
    return [left.get(at, arg) for at, arg in enumerate(args)]


def _is_too_slow(output: Any) -> bool:
    axes = *output.op.axis, *output.op.reduce_axis
    points = math.prod(op.const_int(axis.dom.extent) or 1 for axis in axes)
    return points > _MOST_POINTS and bool(output.op.reduce_axis) and not match_factors(output.op)


def _scalars(kernel: PrimFunc, args: Sequence[Any]) -> dict[tir.Var, tir.PrimExpr]:
    numbers: dict[Any, Any] = {}
    for param, arg in zip(kernel.params, args):
        buffer = kernel.buffer_map.get(param)
        numbers.update([(param, arg)] if buffer is None else zip(buffer.shape, arg.shape))
    return {x: op.const(number, x.dtype) for x, number in numbers.items() if isinstance(x, tir.Var)}


def _interpreted(
    kernel: PrimFunc, args: Sequence[Any], tolerance: float, noise: Noise | None
) -> list[Any]:
    """Noise cannot get inside, so it goes on the arguments."""

    def own(array: np.ndarray) -> np.ndarray:
        return np.array(noise(array, tolerance_of(array, tolerance), False) if noise else array)

    copies = [own(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    tir.interpret(kernel, *copies)
    return copies

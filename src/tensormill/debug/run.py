"""`debug_model` and `verify_model`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tensormill.api.options import CompileOptions
from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.base.memo import cached_property
from tensormill.base.surface import internal
from tensormill.debug.departures import first_departure, first_doubt
from tensormill.debug.findings import NonFinite, Verification
from tensormill.debug.following import Follower
from tensormill.debug.kernel_runs import watched_run
from tensormill.debug.names import Names
from tensormill.debug.nonfinite import first_nonfinite
from tensormill.debug.plain_loops import compiling_large_loops
from tensormill.debug.source import Feeds, Source, open_source
from tensormill.driver.graphs import prepared
from tensormill.driver.kernels import Progress
from tensormill.driver.models import model_of
from tensormill.driver.tuned import consulting
from tensormill.driver.tuned_graph import fuse_graph
from tensormill.frontend.onnx.signature import Shapes
from tensormill.ir import IRModule
from tensormill.runtime import Model
from tensormill.runtime.feeds import require_sizes_or_feeds
from tensormill.target import Target


class UnknownTensor(InvalidValueError, KeyError):
    pass


@internal("__init__")
class DebugRun(Mapping[str, Any]):
    """One run of a compiled model. It maps each name of the source model to its tensor.

    `departure` is the first kernel that departs from the reference evaluation, if one does.
    """

    def __init__(self, source: Source, fused: IRModule, model: Model, tolerance: float) -> None:
        self.model, self.feeds, self._source = model, source.feeds, source
        self.outputs, self._runs = watched_run(model, fused, source.feeds, tolerance)
        inputs = source.arguments(model)
        with compiling_large_loops():
            self._follower = Follower(source.mod, list(inputs.values()), self._runs, tolerance)
            self._names = Names(source, inputs, self._follower)
            self.departure = first_departure(self._runs, self.outputs, self._follower, self._names)

    __eq__, __hash__ = object.__eq__, object.__hash__  # a mapping's would compare arrays

    def __getitem__(self, name: str) -> Any:
        """In the source's layout and dtype. In a loop it is the last round's."""
        value = self._value(name)
        departure = self.departure
        if departure and departure.cause != "code" and not self.is_stored(name):
            warnings.warn(
                f"{name!r} is the reference's value, and the compiled model departs from that",
                stacklevel=2,
            )
        return value.copy() if isinstance(value, np.ndarray) else value

    def __iter__(self) -> Iterator[str]:
        return iter(self._names.values)

    def __len__(self) -> int:
        return len(self._names.values)

    def __contains__(self, name: object) -> bool:
        return name in self._names.values

    def is_stored(self, name: str) -> bool:
        """Whether the tensor was read from a kernel's result, and not computed again."""
        step = self._follower.step_of(self._value(name))
        return step is not None and step.stored_by is not None

    @cached_property
    def nonfinite(self) -> NonFinite | None:
        """The node and the kernel where a NaN or an infinity begins."""
        site = self.departure and self.departure.site
        suspect = next((run for run in self._runs if run.site == site), None)
        return first_nonfinite(self._follower, self._names, self.outputs.values(), suspect)

    def verify(self) -> Verification:
        matched = {step.stored_by for step in self._follower.steps} - {None}
        checked = sum(run.is_checked for run in self._runs)
        doubt = None if self.departure else first_doubt(self._follower, self._names)
        counts = len(self._runs), checked, len(matched)
        return Verification(self.departure, self.nonfinite, doubt, *counts)

    def _value(self, name: str) -> Any:
        if name in self:
            return self._names.values[name]
        if name in self._source.names:
            raise UnknownTensor(f"{name!r} has no value in this run, since its node did not run")
        made = (x for x, tensor in self._names.tensors.items() if f" {name!r}" in tensor.node)
        result = next(made, None)
        hint = result and f"that is a node, whose result is {result!r}"
        raise UnknownTensor(
            f"the model has no tensor {name!r}", hint=hint or did_you_mean(str(name), self)
        )

    def __repr__(self) -> str:
        return f"<DebugRun of {len(self._runs):,} kernel calls, with {len(self):,} tensors>"


def debug_model(
    model: Any,
    feeds: Feeds | None = None,
    target: str | Target = "llvm",
    shapes: Shapes | None = None,
    threads: int | None = None,
    *,
    sizes: Mapping[str, int] | None = None,
    progress: Progress | None = None,
    pipeline: Callable[[IRModule], IRModule] | None = None,
    tolerance: float = 0.0,
    **options: Any,
) -> DebugRun:
    """Compile a model as `compile_model` does, and run it once beside the reference evaluation.

    `model` may also be a module with a graph `main`. Without `feeds`, inputs are made up, whose
    open dimensions are 1 or as in `sizes`.
    `pipeline` is a graph pass to test: the compiler sees its result, and the reference does not.
    `tolerance` widens the relative error that the floats of one kernel may have.
    `options` are the other keywords of `compile_model`, such as `exact` and `quantize`.
    """
    chosen = CompileOptions(target, shapes, threads, **options)
    if pipeline is not None and not callable(pipeline):
        raise InvalidTypeError(f"pipeline is a pass, not a {type(pipeline).__name__}")
    if not (isinstance(tolerance, int | float) and 0 <= tolerance < 1):
        raise InvalidValueError(f"tolerance is a share from 0 to below 1, not {tolerance!r}")
    require_sizes_or_feeds(sizes, feeds)
    with chosen.in_force():
        source = open_source(model, feeds, sizes, chosen)
        source = source.rewritten(chosen.quantized) if chosen.quantize else source
        with consulting(chosen.target):
            graph = prepared(pipeline(source.mod) if pipeline else source.mod)
            fused = fuse_graph(graph, chosen.target)
            compiled = model_of(graph, fused, chosen.target, chosen.threads, progress)
        return DebugRun(source, fused, compiled.with_containers(source.containers, {}), tolerance)


def verify_model(
    model: Any,
    feeds: Feeds | None = None,
    target: str | Target = "llvm",
    shapes: Shapes | None = None,
    threads: int | None = None,
    **options: Any,
) -> Verification:
    """Compare a compiled model with the reference, kernel by kernel. See `debug_model`."""
    return debug_model(model, feeds, target, shapes, threads, **options).verify()

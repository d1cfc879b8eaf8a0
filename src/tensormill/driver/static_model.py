"""A model for plain C or for a microcontroller. It keeps its graph, and is compiled on demand."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Mapping, Sequence

from tensormill.base.memo import cached_property
from tensormill.driver.static import StaticProgram, lower_static, require_fixed_shapes
from tensormill.driver.tuned import consulting
from tensormill.driver.tuned_graph import fuse_graph
from tensormill.ir import IRModule
from tensormill.runtime import Model, Module, TensorSpec
from tensormill.runtime.tensor_spec import regrouped
from tensormill.target import Target

# Plain C is for any CPU, so nothing in it follows from the one that is named, or from this one.
_ANY_CPU = {"kind": "c", "device": "micro_dev", "mtriple": "x86_64-linux-gnu", "num-cores": 1}


class StaticModel(Model):
    """Only running it needs a C compiler. `build` gives the module that runs in this process."""

    def __init__(
        self,
        graph: IRModule,
        target: Target,
        build: Callable[[], Module],
        signature: tuple[Sequence[TensorSpec], Sequence[TensorSpec]],
        kernels: Sequence[str],
    ) -> None:
        self.inputs, self.outputs = map(list, signature)
        self.kernels = list(kernels)
        self._results = [spec for spec in self.outputs for _ in range(spec.tensor_count)]
        self.target = Target(_ANY_CPU) if target.kind.name == "c" else target
        self._graph, self._build = graph, build
        self._context = contextvars.copy_context()  # it has the pass context and the tuning

    def with_containers(
        self, inputs: Mapping[str, TensorSpec], outputs: Mapping[str, TensorSpec]
    ) -> Model:
        signature = regrouped(self.inputs, inputs), regrouped(self.outputs, outputs)
        parts = self._graph, self.target, self._build, signature, self.kernels
        return self._context.copy().run(StaticModel, *parts)

    @cached_property
    def _module(self) -> Module:  # type: ignore[override]
        return self._context.copy().run(self._build)

    def program(self) -> StaticProgram:
        """The model with one static arena. One whose memory has no bound is refused."""

        def lower() -> StaticProgram:
            with consulting(self.target):
                return lower_static(fuse_graph(self._graph, self.target), self.target)

        require_fixed_shapes(self.inputs, self.outputs)
        return self._context.copy().run(lower)

"""Each node's output and time, from whole runs of the code that always runs.

The outputs are copied by an instrument, and the times come from the clock of the kernels.
"""

from __future__ import annotations

import shutil
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.base.errors import FileError, InvalidValueError, UnsupportedError, did_you_mean
from tensormill.classic.debugger.debug_result import DebugResult
from tensormill.classic.graph_executor import GraphModule
from tensormill.classic.graph_executor.executor import GraphExecutor
from tensormill.classic.graph_executor.factory import executor_for
from tensormill.classic.graph_executor.graph import ARGUMENT, HOST, KERNEL, is_kernel
from tensormill.classic.graph_executor.inputs import checked_index, copied
from tensormill.contrib.utils import TempDirectory
from tensormill.runtime import BenchmarkResult, Device, Tensor, tensor
from tensormill.runtime.graph_abi import Tally
from tensormill.runtime.profiling import Report, profiled
from tensormill.runtime.timing import make_timer
from tensormill.runtime.watching import Clock

__all__ = ["GraphModuleDebug", "create"]


def create(
    graph_json_str: str, libmod: Any, device: Any, dump_root: str | None = None
) -> GraphModuleDebug:
    """`run` writes into a folder under `dump_root`, or under one that goes with the executor."""
    return GraphModuleDebug(executor_for(graph_json_str, libmod, device), device, None, dump_root)


class GraphModuleDebug(GraphModule):
    """An output is as its kernel wrote it: images are channels-last, and weights are packed."""

    def __init__(
        self,
        module: GraphExecutor,
        device: Any = None,
        graph_json_str: str | None = None,
        dump_root: str | None = None,
    ) -> None:
        super().__init__(module)
        if graph_json_str is not None:
            executor_for(graph_json_str, module.lib, module.device)
        self._graph, self._sites = module.graph, module.program.description["sites"]
        self._kernels = [at for at, node in enumerate(self._graph.nodes) if is_kernel(node)]
        if len(self._kernels) != len(self._sites):
            raise UnsupportedError(
                "the debug executor cannot follow a graph that branches or calls other graphs",
                hint="use profile and set_instrument of a VirtualMachine on its library",
            )
        self._temporary = None if dump_root else TempDirectory()
        root = self._temporary.path if self._temporary else Path(str(dump_root))
        folder = root / f"_tvmdbg_device_{module.device.type.upper()}_{module.device.index}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FileError(f"cannot make the folder {folder}: {error.strerror}") from error
        self._dump_root, self._dump_path = str(root), str(folder)
        self.debug_datum = DebugResult(self._graph, folder)

    def run(
        self,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 1,
        limit_zero_time_iterations: int = 100,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        sort_by_time: bool = True,
        **input_dict: Any,
    ) -> None:
        """Time each node and keep its outputs, write both to the folder, and print the table."""
        self._set_all(input_dict)
        nodes = [at for at, node in enumerate(self._graph.nodes) if self._is_visible(at)]
        outputs = self._outputs_of(nodes)
        times = self.run_individual(
            number, repeat, min_repeat_ms, limit_zero_time_iterations, cooldown_interval_ms,
            repeats_to_cooldown,
        )  # fmt: skip
        self.debug_datum.update(outputs, times)
        self.debug_datum.dump_output_tensor()
        self.debug_datum.dump_chrome_trace()
        self.debug_datum.display_debug_result(sort_by_time)

    def debug_get_output(self, node: int | str, out: Tensor | None = None) -> Tensor:
        """Run, and give the first output of the node with this position or name."""
        return copied(self.get_node_output(node, 0), out)

    def get_node_output(self, node: int | str, index: int = 0) -> Tensor:
        if not self._is_visible(at := self._position(node)):
            raise UnsupportedError(f"no kernel makes the output of the node {node!r}")
        outputs = self._outputs_of([at])[at]
        return outputs[checked_index(index, len(outputs), "output")]

    def _position(self, node: int | str) -> int:
        names = [each["name"] for each in self._graph.nodes]
        if not isinstance(node, str):
            return checked_index(node, len(names), "node")
        if node not in names:
            raise InvalidValueError(
                f"the graph has no node {node!r}", hint=did_you_mean(node, names)
            )
        return names.index(node)

    def _source(self, node: int) -> tuple[int, int | None]:
        """The node whose memory this one shows and, if that is another, which of its outputs."""
        nodes, index = self._graph.nodes, None
        while nodes[node]["op"] == KERNEL and not is_kernel(nodes[node]):
            node, index, _ = nodes[node]["inputs"][0]
        return node, index

    def _is_visible(self, node: int) -> bool:
        return self._graph.nodes[self._source(node)[0]]["op"] != HOST

    def _outputs_of(self, nodes: Sequence[int]) -> dict[int, list[Tensor]]:
        sources = {node: self._source(node) for node in nodes}
        made = self._kernel_outputs({source for source, _ in sources.values()})
        outputs = {}
        for node, (source, index) in sources.items():
            if self._graph.nodes[source]["op"] == ARGUMENT:
                made[source] = [tensor(self.get_input(self._graph.nodes[source]["name"]))]
            outputs[node] = made[source]
            if index is not None:
                (entry,), array = self._graph.entries(node), np.asarray(made[source][index])
                fits = entry.shape.count(-1) <= 1  # or else it keeps the shape of its source
                view = (
                    array.reshape(-1).view(entry.dtype.numpy).reshape(entry.shape)
                    if fits
                    else array
                )
                outputs[node] = [tensor(view)]
        return outputs

    def _kernel_outputs(self, wanted: Collection[int]) -> dict[int, list[Tensor]]:
        program, kernels, outputs = self.module.program, iter(self._kernels), {}

        def copy_results(_: Any, name: str, is_before: bool, result: Any, *args: Any) -> None:
            is_done = not is_before and name in program.description["kernels"]
            if is_done and (node := next(kernels)) in wanted:
                places = self._graph.nodes[node]["attrs"]["output_params"].split(",")
                outputs[node] = [tensor(args[int(at)]) for at in places]

        program.instrument = copy_results
        try:
            self.module.run()
        finally:
            program.instrument = None
        return outputs

    def run_individual(
        self,
        number: int,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        limit_zero_time_iterations: int = 100,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
    ) -> list[list[float]]:
        """For each node and repeat, the mean seconds of a call. A node with no kernel takes 0."""
        clocks = [Clock(self._sites)]  # the first is for the run that warms up
        timer = make_timer(
            lambda: self.module.call(clocks[-1]), Device("cpu"), number, repeat, min_repeat_ms,
            limit_zero_time_iterations, cooldown_interval_ms, repeats_to_cooldown,
        )  # fmt: skip
        replace(timer, prepare=lambda: clocks.append(Clock(self._sites)))()
        tables = np.array([clock.table for clock in clocks[1:]])
        seconds = tables[..., Tally.NANOSECONDS] / tables[..., Tally.CALLS] / 1e9
        times = dict(zip(self._kernels, seconds.T.tolist()))
        return [times.get(at, [0.0] * repeat) for at in range(len(self._graph.nodes))]

    def run_individual_node(
        self, index: int, number: int = 10, *args: Any, **options: Any
    ) -> BenchmarkResult:
        position = self._position(index)
        return BenchmarkResult(self.run_individual(number, *args, **options)[position])

    def profile(self, collectors: Any = None, **input_dict: Any) -> Report:
        """The time of each kernel in one run, after a run to warm up."""
        if collectors:
            raise UnsupportedError("a profile measures only time, and takes no collectors")
        self._set_all(input_dict)
        return profiled(self.module.call, self._sites, self.module.device)

    def exit(self) -> None:
        """Remove the folder that this executor has written, and nothing else of `dump_root`."""
        shutil.rmtree(self._dump_path, ignore_errors=True)
        if self._temporary is not None:
            self._temporary.remove()

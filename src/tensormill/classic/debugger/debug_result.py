"""What a run of the debug executor has found, as a table and as TVM's files."""

from __future__ import annotations

import json
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensormill.base.files import writing
from tensormill.base.surface import internal
from tensormill.classic.graph_executor.graph import ARGUMENT, Graph
from tensormill.classic.param_dict import save_param_dict_to_file
from tensormill.runtime import Tensor

__all__ = ["CHROME_TRACE_FILE_NAME", "GRAPH_DUMP_FILE_NAME", "DebugResult"]

GRAPH_DUMP_FILE_NAME = "_tvmdbg_graph_dump.json"
CHROME_TRACE_FILE_NAME = "_tvmdbg_execution_trace.json"
OUTPUTS_FILE_NAME = "output_tensors.params"
_COLUMNS = ("Node Name", "Ops", "Time(us)", "Time(%)", "Shape", "Inputs", "Outputs")


@internal("__init__ update")
class DebugResult:
    def __init__(self, graph: Graph, folder: Path) -> None:
        self._graph, self._folder = graph, folder
        self._outputs: Mapping[int, Sequence[Tensor]] = {}
        self._microseconds: list[float] = []
        self._write(GRAPH_DUMP_FILE_NAME, {**graph.json, "nodes": self.get_graph_nodes()})

    def update(
        self, outputs: Mapping[int, Sequence[Tensor]], times: Sequence[Sequence[float]]
    ) -> None:
        self._outputs = outputs
        self._microseconds = [statistics.fmean(each) * 1e6 for each in times]

    def get_graph_nodes(self) -> list[dict[str, Any]]:
        """As in TVM, `op` is "param" or the kernel's name, and `inputs` are the names of nodes."""
        nodes = self._graph.nodes

        def described(at: int, node: dict[str, Any]) -> dict[str, Any]:
            first = next(iter(self._graph.entries(at)), None)
            return {
                "op": "param" if node["op"] == ARGUMENT else node["attrs"]["func_name"],
                "name": node["name"],
                "inputs": [nodes[source]["name"] for source, *_ in node["inputs"]],
                "attrs": {**node.get("attrs", {}), "T": f"type: {first and first.dtype}"},
                "shape": list(first.shape) if first else [],
            }

        return [described(*each) for each in enumerate(nodes)]

    def get_output_tensors(self) -> dict[str, Tensor]:
        return {
            f"{self._graph.nodes[node]['name']}____topo-index:{node}____output-num:{at}": output
            for node, outputs in self._outputs.items()
            for at, output in enumerate(outputs)
        }

    def get_debug_result(self, sort_by_time: bool = True) -> str:
        """The table of the nodes that are no inputs or constants."""
        pairs = zip(self.get_graph_nodes(), self._microseconds)
        timed = [(node, time) for node, time in pairs if node["op"] != "param"]
        if sort_by_time:
            timed.sort(key=lambda pair: -pair[1])
        total = sum(self._microseconds)
        rows = [_COLUMNS, tuple("-" * len(title) for title in _COLUMNS)]
        for node, time in timed:
            counts = node["attrs"]["num_inputs"], node["attrs"]["num_outputs"]
            times = f"{time:.3f}", f"{100 * time / (total or 1):.3f}"
            rows.append((node["name"], node["op"], *times, str(tuple(node["shape"])), *counts))
        rows.append(("Total_time", "-", f"{total:.3f}", "-", "-", "-", "-"))
        widths = [max(map(len, column)) for column in zip(*rows)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def display_debug_result(self, sort_by_time: bool = True) -> None:
        print(self.get_debug_result(sort_by_time))

    def dump_output_tensor(self) -> None:
        save_param_dict_to_file(self.get_output_tensors(), self._folder / OUTPUTS_FILE_NAME)

    def dump_chrome_trace(self) -> None:
        events, now = [], 0.0
        for node, time in zip(self._graph.nodes, self._microseconds):
            for phase, moment in (("B", now), ("E", now + time)):
                events.append({"name": node["name"], "ph": phase, "ts": moment, "pid": 1, "tid": 1})
            now += time
        self._write(CHROME_TRACE_FILE_NAME, {"displayTimeUnit": "ns", "traceEvents": events})

    def _write(self, name: str, content: Any) -> None:
        with writing(self._folder / name) as file:
            file.write(json.dumps(content, indent=2).encode())

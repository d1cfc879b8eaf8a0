"""Random ONNX graphs, compiled for one target each, against ONNX's reference and ONNX Runtime."""

import itertools
import re
import warnings
from collections.abc import Iterable

import numpy as np
import onnx

import tensormill as tm
from fuzz.fuzzer import Fuzzer, Wrong
from fuzz.graphs import shrinking
from fuzz.graphs.generation import random_graph
from fuzz.graphs.graph import Graph
from fuzz.graphs.oracles import Invalid
from fuzz.graphs.rounding import Envelope, shaken_outputs
from fuzz.graphs.rulings import Unspecified
from tensormill.dlight.base import SlowKernelWarning

_MOST_SHAKES = 40
# In docs/onnx.md and docs/limits.md.
_STATED_REFUSALS = (
    "runtimes disagree on whether count_include_pad",
    "of the new shape turns out to be 0",
)


class IllConditioned(Exception):
    """Rounding can change a shape, or make an operand invalid."""


def _compare(graph: Graph, run: int, results: dict[str, np.ndarray]) -> None:
    expected = [graph.tensors[name].arrays[run] for name in graph.outputs]
    actual = [results[name] for name in graph.outputs]
    envelopes = list(map(Envelope, expected))

    def first_miss() -> Wrong | None:
        for name, ours, right, envelope in zip(graph.outputs, actual, expected, envelopes):
            place = f"{name} in run {run}"
            if (ours.dtype, ours.shape) != (right.dtype, right.shape):
                forms = f"{ours.dtype}{ours.shape}, not {right.dtype}{right.shape}"
                return Wrong("wrong shape or dtype", f"{place} is {forms}")
            if (misses := envelope.misses(ours)).any():
                where = f"{misses.sum()} of {misses.size}, from {np.argwhere(misses)[0]}"
                values = f"{ours[misses][:4].tolist()}, not {right[misses][:4].tolist()}"
                return Wrong("wrong values", f"{place} has {values} ({where})")
        return None

    shakes = itertools.islice(shaken_outputs(graph, run), _MOST_SHAKES)
    while miss := first_miss():
        try:
            shaken = next(shakes, None)
        except (Invalid, Unspecified):
            raise IllConditioned from None
        if shaken is None:
            raise miss
        for envelope, right, array in zip(envelopes, expected, shaken):
            if array.shape != right.shape:
                raise IllConditioned
            envelope.widen(array)


class GraphFuzzer(Fuzzer[Graph]):
    campaign_size = 5000

    def generate(self, seed: int) -> Graph:
        return random_graph(seed)

    def check(self, case: Graph) -> str:
        note = ", less a node on which the oracles disagree" if case.disputes else ""
        return f"{case.target}: {self._verdict(case)}{note}"

    def results(self, graph: Graph) -> list[dict[str, np.ndarray]]:
        """Ours, for each run."""
        with warnings.catch_warnings(action="error", category=SlowKernelWarning):
            model = tm.compile_model(graph.proto(), graph.target, exact=graph.exact)
            return [model.run(graph.feeds(run)) for run in range(graph.runs)]

    def _verdict(self, graph: Graph) -> str:
        try:
            for run, results in enumerate(self.results(graph)):
                with np.errstate(all="ignore"):
                    _compare(graph, run, results)
        except IllConditioned:
            return "not judged, since rounding can change a shape or an index"
        except tm.TVMError as error:
            if any(words in str(error) for words in _STATED_REFUSALS):
                return "refused, as the docs say"
            gist = re.sub(r"'.*?'|\d+", "_", str(error).partition("\n")[0])
            raise Wrong(f"refused ({gist[-40:]})", str(error)) from error
        return "right"

    def smaller(self, case: Graph) -> Iterable[Graph]:
        return shrinking.smaller(case)

    def show(self, case: Graph) -> str:
        lines = [f"target {case.target!r}, exact={case.exact}, opset {case.opset}"]
        for name in [*case.declared, *case.constants]:
            x = case.tensors[name]
            role = (
                f"input {case.declared[name]}" if name in case.declared else f"constant {x.shape}"
            )
            arrays = x.arrays if name in case.declared else x.arrays[:1]
            values = [array.tolist() if array.size <= 12 else array.shape for array in arrays]
            lines.append(f"{name}: {x.dtype} {role} = {values}")
        for node in case.nodes:
            shapes = ", ".join(str(case.tensors[name].shape) for name in node.outputs)
            lines.append(f"{onnx.printer.to_text(node.proto()).strip()}  # {shapes}")
        return "\n".join([*lines, f"outputs: {', '.join(case.outputs)}"])


FUZZER = GraphFuzzer()

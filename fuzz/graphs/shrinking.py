"""Smaller graphs. None changes the value of a tensor, so the oracles need not be asked again."""

from collections.abc import Iterator
from dataclasses import replace

from fuzz.graphs.graph import Graph, Node, Tensor, declaration


def pruned(graph: Graph) -> Graph:
    """Without what no output needs."""
    needed, nodes = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if needed.intersection(node.outputs):
            needed.update(node.reads, node.outputs)
            nodes.append(node)
    tensors = {name: x for name, x in graph.tensors.items() if name in needed}
    declared = {name: shape for name, shape in graph.declared.items() if name in needed}
    return replace(graph, nodes=nodes[::-1], tensors=tensors, declared=declared)


def _with_results_fed(graph: Graph, dropped: list[Node]) -> Graph:
    fed = {x: declaration(graph.tensors[x].shape) for node in dropped for x in node.outputs}
    nodes = [node for node in graph.nodes if node.outputs[0] not in fed]
    return replace(graph, nodes=nodes, declared=graph.declared | fed)


def _with_one_run(graph: Graph, run: int) -> Graph:
    tensors = {name: Tensor(name, (x.arrays[run],)) for name, x in graph.tensors.items()}
    return replace(graph, runs=1, tensors=tensors)


def _simpler(graph: Graph) -> Iterator[Graph]:
    if graph.target != "llvm":
        yield replace(graph, target="llvm")
    for node in graph.nodes:
        for name in node.outputs:
            if [name] != graph.outputs:
                yield replace(graph, outputs=[name])
    for count in reversed(range(2, len(graph.nodes))):
        yield _with_results_fed(graph, graph.nodes[:count])
    for node in graph.nodes[:-1]:
        yield _with_results_fed(graph, [node])
    for name in graph.outputs if len(graph.outputs) > 2 else ():
        yield replace(graph, outputs=[each for each in graph.outputs if each != name])
    for run in range(graph.runs) if graph.runs > 1 else ():
        yield _with_one_run(graph, run)
    fixed = {name: declaration(graph.tensors[name].shape) for name in graph.declared}
    if fixed != graph.declared:
        yield replace(graph, declared=fixed)


def smaller(graph: Graph) -> Iterator[Graph]:
    return map(pruned, _simpler(graph))

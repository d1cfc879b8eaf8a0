"""The names that the tensors of an exported program go by."""

from __future__ import annotations

from torch import fx

from tensormill.frontend.common import SourceNames, SourceTensor
from tensormill.frontend.torch.exported import ProgramImporter
from tensormill.frontend.torch.importer import describe, tensors_in


def names_in(importer: ProgramImporter) -> SourceNames:
    """Each node's name, each weight's path, and each submodule's path for what it computes last.

    A path goes before a node of the same name, since the author has chosen it.
    """
    paths = {source: spec.target for source, spec in importer.sources if spec.target}
    nodes: SourceNames = {}
    results: SourceNames = {}
    for node, value in importer.env.items():
        is_inner = node.graph is not importer.program.graph
        is_call = node.op == "call_function"
        if not tensors_in(node.meta.get("val")) or (is_inner and not is_call):
            continue
        reads = [paths.get(each, each.name) for each in node.all_input_nodes]
        tensor = SourceTensor(value, describe(node) if is_call else "", reads)
        if not is_inner:  # a branch numbers its nodes afresh
            nodes[paths.get(node, node.name)] = [tensor]
        results.update((path, [tensor]) for path in _modules_around(node) if is_call)
    return nodes | results


def _modules_around(node: fx.Node) -> list[str]:
    return [path for path, _ in node.meta.get("nn_module_stack", {}).values() if path]

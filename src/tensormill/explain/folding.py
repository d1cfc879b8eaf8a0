"""Cutting a large graph into parts, since a layout takes more than linear time."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from tensormill.explain.graph import GraphNode

Edge = tuple[GraphNode, GraphNode]  # from, to

MOST_UNFOLDED = 300  # nodes
_MOST_IN_A_PART = 150


@dataclass
class Sheet:
    """What is laid out as one picture."""

    title: str
    nodes: list[GraphNode]
    edges: list[Edge]
    links: dict[GraphNode, int] = field(default_factory=dict)  # to the sheet that a node stands for


def whole(nodes: Sequence[GraphNode]) -> Sheet:
    return Sheet("", list(nodes), [(source, node) for node in nodes for source in node.inputs])


def folded(nodes: Sequence[GraphNode]) -> list[Sheet]:
    """The whole graph if it is small. Otherwise an overview, and then each part."""
    if len(nodes) <= MOST_UNFOLDED:
        return [whole(nodes)]
    parts = [nodes[start:end] for start, end in itertools.pairwise(_cuts(nodes))]
    home = {node: number for number, part in enumerate(parts, 1) for node in part}
    summaries = [_summary(number, part) for number, part in enumerate(parts, 1)]
    overview = Sheet("overview", summaries, [], {x: at for at, x in enumerate(summaries, 1)})
    sheets = [overview, *(Sheet(x.title, list(part), []) for x, part in zip(summaries, parts))]
    doors: dict[tuple[int, int], GraphNode] = {}

    def door(here: int, there: int) -> GraphNode:
        if (here, there) not in doors:
            node = GraphNode("part", f"{'from' if there < here else 'to'} part {there}")
            doors[here, there], sheets[here].links[node] = node, there
            sheets[here].nodes.insert(0 if there < here else len(sheets[here].nodes), node)
        return doors[here, there]

    for source, node in whole(nodes).edges:
        first, second = home[source], home[node]
        if first == second:
            sheets[first].edges.append((source, node))
        else:
            sheets[first].edges.append((source, door(first, second)))
            sheets[second].edges.append((door(second, first), node))
            overview.edges.append((summaries[first - 1], summaries[second - 1]))
    for sheet in sheets:
        sheet.edges = list(dict.fromkeys(sheet.edges))
    return sheets


def _cuts(nodes: Sequence[GraphNode]) -> list[int]:
    """Each part ends where the fewest values are alive, which is between a network's layers."""
    places = {node: at for at, node in enumerate(nodes)}
    last_uses = {source: at for at, node in enumerate(nodes) for source in node.inputs}
    changes = [0] * (len(nodes) + 1)
    for node, last in last_uses.items():
        changes[places[node] + 1] += 1
        changes[last + 1] -= 1
    alive, cuts = list(itertools.accumulate(changes)), [0]
    while len(nodes) - cuts[-1] > _MOST_IN_A_PART:
        choices = range(cuts[-1] + _MOST_IN_A_PART, cuts[-1] + _MOST_IN_A_PART // 2, -1)
        cuts.append(min(choices, key=alive.__getitem__))
    return [*cuts, len(nodes)]


def _summary(number: int, part: Sequence[GraphNode]) -> GraphNode:
    commonest = Counter(node.title for node in part).most_common(2)
    contents = ", ".join(f"{count} {title}" for title, count in commonest)
    origins = next((node.origins for node in part if node.origins), ())
    return GraphNode("part", f"part {number}: {len(part)} nodes", contents, origins)

"""Where the boxes and the arrows of a sheet go, as Graphviz decides."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from tensormill.explain.folding import Edge, Sheet
from tensormill.explain.graph import GraphNode, Region
from tensormill.explain.graphviz import run_graphviz

Point = tuple[float, float]
Box = tuple[float, float, float, float]  # left, top, width, height

_POINTS_PER_INCH = 72
_SPACING = "ranksep=0.3; nodesep=0.3; nslimit=2; mclimit=0.5"
# Graphviz makes a node of each rank that an edge passes, and is slow with more than this many.
_MOST_DETOURS = 1000
_BOW = 24  # pixels


@dataclass
class Layout:
    """In pixels from the top left corner."""

    size: Point
    boxes: dict[GraphNode, Box]
    regions: dict[Region, Box]
    # From, to, and the points of a chain of cubic curves.
    curves: list[tuple[GraphNode, GraphNode, list[Point]]]


def dot_statements(
    sheet: Sheet, node_style: Callable[[GraphNode], str], region_style: Callable[[Region], str]
) -> Iterator[str]:
    """The body of a graph in the DOT language, whose nodes are named by their places."""
    names = {node: f"n{at}" for at, node in enumerate(sheet.nodes)}
    for node, name in names.items():
        opened = "".join(
            f"subgraph cluster_{x.number} {{ {region_style(x)}; " for x in node.regions
        )
        yield f"{opened}{name} [{node_style(node)}]{' }' * len(node.regions)}"
    for source, node in sheet.edges:
        yield f"{names[source]} -> {names[node]}"


def lay_out(sheet: Sheet, sizes: Mapping[GraphNode, Point]) -> Layout:
    """Graphviz gets sizes and no text, so neither a model's names nor fonts can upset it."""

    def sized(node: GraphNode) -> str:
        width, height = (side / _POINTS_PER_INCH for side in sizes[node])
        return f"width={width:.3f}, height={height:.3f}"

    routed, direct = _split_edges(sheet)
    body = dot_statements(Sheet("", sheet.nodes, routed), sized, lambda _: "margin=22")
    plain = 'node [shape=box, fixedsize=true, label=""]; edge [arrowhead=none]'
    source_text = "\n".join(["digraph {", _SPACING, plain, *body, "}"])
    placed = run_graphviz(source_text)
    *_, width, height = map(float, placed["bb"].split(","))

    def points(text: str) -> list[Point]:
        numbers = list(map(float, text.replace(",", " ").split()))
        return [(x, height - y) for x, y in zip(numbers[::2], numbers[1::2])]

    layout, objects = Layout((width, height), {}, {}, []), placed.get("objects", [])
    by_name = {each["name"]: each for each in objects}
    for at, node in enumerate(sheet.nodes):
        ((x, y),), (wide, high) = points(by_name[f"n{at}"]["pos"]), sizes[node]
        layout.boxes[node] = x - wide / 2, y - high / 2, wide, high
        for region in node.regions:
            (left, bottom), (right, top) = points(by_name[f"cluster_{region.number}"]["bb"])
            layout.regions[region] = left, top, right - left, bottom - top
    for edge in placed.get("edges", []):
        source, node = (sheet.nodes[int(objects[edge[x]]["name"][1:])] for x in ("tail", "head"))
        if "pos" in edge:
            layout.curves.append((source, node, points(edge["pos"])))
        else:  # Graphviz has found no way
            direct.append((source, node))
    layout.curves += [(a, b, _direct(layout.boxes[a], layout.boxes[b], width)) for a, b in direct]
    return layout


def _split_edges(sheet: Sheet) -> tuple[list[Edge], list[Edge]]:
    """Those that Graphviz routes, and the longest of a dense graph, which may pass behind nodes."""
    ranks = dict.fromkeys(sheet.nodes, 0)
    places = {node: at for at, node in enumerate(sheet.nodes)}
    for source, node in sorted(sheet.edges, key=lambda edge: places[edge[1]]):
        ranks[node] = max(ranks[node], ranks[source] + 1)
    latest: dict[GraphNode, int] = {}  # as in Graphviz, a weight stands just above its first user
    for source, node in sorted(sheet.edges, key=lambda edge: -places[edge[0]]):
        ranks[source] = latest[source] = min(latest.get(source, ranks[node]), ranks[node] - 1)
    routed, direct, detours = list[Edge](), list[Edge](), 0
    for source, node in sorted(sheet.edges, key=lambda edge: ranks[edge[1]] - ranks[edge[0]]):
        detours += ranks[node] - ranks[source] - 1
        (routed if detours <= _MOST_DETOURS else direct).append((source, node))
    return routed, direct


def _direct(source: Box, target: Box, width: float) -> list[Point]:
    """From side to side, bowing out to the right edge of the picture."""
    start, end = ((left + wide, top + high / 2) for left, top, wide, high in (source, target))
    return [start, (width + _BOW, start[1]), (width + _BOW, end[1]), end]

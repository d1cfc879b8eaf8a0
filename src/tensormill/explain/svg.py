"""A sheet as SVG. It is built as a tree, so that a name can only ever be text."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from xml.etree.ElementTree import Element, SubElement, tostring

from rich.cells import cell_len

from tensormill.base.text import printable
from tensormill.explain.folding import Sheet
from tensormill.explain.graph import GraphNode
from tensormill.explain.layout import Box, Point, lay_out

_NAMESPACE = "http://www.w3.org/2000/svg"
_CELL, _LINE, _PADDING, _MARGIN = 7.25, 15, 9, 20  # pixels, for the font of graph.css
_MOST_CHARACTERS = 44  # of a line
_ROOM_FOR_A_TIME = 10  # characters, which the report's script fills
_ARROW = 6
_KIND_OF_NODE = re.compile(r"^\S+ node ")  # a box has its operators in its title already


def web_file(name: str) -> str:
    return (resources.files(__package__) / "web" / name).read_text(encoding="utf-8")


def captions(node: GraphNode) -> dict[str, str]:
    """The lines of a node's box, each under its class in the style sheet."""
    first, *others = [_KIND_OF_NODE.sub("", place) for place in node.origins] or [""]
    lines = {
        "title": node.title,
        "origin": f"{first} +{len(others)}" if others else first,
        "weights": f"with {node.weights[0]}" if node.kind == "weighted" else "",
        "result": node.result,
    }
    return {role: _cut(printable(text)) for role, text in lines.items() if text}


def _cut(text: str) -> str:
    half = _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS else f"{text[: half - 1]}…{text[-half:]}"


def _size(node: GraphNode) -> Point:
    widths = {role: cell_len(text) for role, text in captions(node).items()}
    if node.kind == "kernel":
        widths["result"] += _ROOM_FOR_A_TIME
    return max(widths.values(), default=1) * _CELL + 2 * _PADDING, len(widths) * _LINE + _PADDING


def sheet_svg(sheet: Sheet, numbers: Mapping[GraphNode, int]) -> Element:
    """The report's script finds nodes and edges by `numbers`, which a fold's own nodes lack."""
    layout = lay_out(sheet, {node: _size(node) for node in sheet.nodes})
    width, height = (math.ceil(side) + 2 * _MARGIN for side in layout.size)
    svg = _svg(width, height)
    canvas = _add(svg, "g", transform=f"translate({_MARGIN} {_MARGIN})")
    for region, box in layout.regions.items():
        group = _add(canvas, "g", class_="region")
        _rectangle(group, box)
        _add(group, "text", _cut(printable(region.title)), x=box[0] + 8, y=box[1] + _LINE)
    for source, node, points in layout.curves:
        ends = " ".join(str(numbers[each]) for each in (source, node) if each in numbers)
        _add(canvas, "path", class_="edge", d=_arrow(points), data_ends=ends)
    for node, box in layout.boxes.items():
        mark = (
            {"data_node": numbers[node]} if node in numbers else {"data_sheet": sheet.links[node]}
        )
        group = _add(canvas, "g", class_=f"node {node.kind}", **mark)
        _add(group, "title", "\n".join(map(printable, filter(None, [node.title, *node.origins]))))
        _rectangle(group, box)
        for row, (role, text) in enumerate(captions(node).items(), 1):
            _add(group, "text", text, class_=role, x=box[0] + _PADDING, y=box[1] + row * _LINE + 1)
    return svg


def side_by_side(pictures: Sequence[Element], titles: Sequence[str]) -> Element:
    """A picture that stands alone, with its style sheet."""
    widths, heights = ([int(x.attrib[side]) for x in pictures] for side in ("width", "height"))
    top = _MARGIN * any(titles)
    svg = _svg(sum(widths), max(heights) + top)
    _add(svg, "style", web_file("graph.css"))
    _add(svg, "rect", width="100%", height="100%", fill="white")
    for at, (picture, title) in enumerate(zip(pictures, titles)):
        column = _add(svg, "g", transform=f"translate({sum(widths[:at])} {top})")
        _add(column, "text", title, class_="title", x=_MARGIN, y=0)
        column.extend(picture)
    return svg


def markup(svg: Element) -> str:
    return tostring(svg, encoding="unicode")


def _svg(width: int, height: int) -> Element:
    sizes = {"width": str(width), "height": str(height), "viewBox": f"0 0 {width} {height}"}
    return Element("svg", {"xmlns": _NAMESPACE, "class": "tensormill-graph", **sizes})


def _add(parent: Element, tag: str, text: str | None = None, /, **attributes: object) -> Element:
    written = {
        name.rstrip("_").replace("_", "-"): f"{x:.1f}" if isinstance(x, float) else str(x)
        for name, x in attributes.items()
    }
    child = SubElement(parent, tag, written)
    child.text = text
    return child


def _rectangle(parent: Element, box: Box) -> None:
    _add(parent, "rect", x=box[0], y=box[1], width=box[2], height=box[3], rx=6)


def _arrow(points: Sequence[Point]) -> str:
    x, y = points[-1]
    x0, y0 = next((point for point in reversed(points) if point != (x, y)), (x, y - 1))
    back = math.atan2(y0 - y, x0 - x)
    left, right = (
        (x + _ARROW * math.cos(back + turn), y + _ARROW * math.sin(back + turn))
        for turn in (-0.5, 0.5)
    )

    def listed(points: Sequence[Point]) -> str:
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)

    return f"M{listed(points[:1])}C{listed(points[1:])}M{listed([left, (x, y), right])}"

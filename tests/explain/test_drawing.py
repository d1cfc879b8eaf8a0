"""Graphs as SVG and DOT, and what a notebook shows."""

import itertools
import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.explained import HOSTILE, hostile_model, long_model, two_layers
from support.looping_model import looping_model
from support.onnx_graphs import Graph

import tensormill as tm
from tensormill.base.errors import InvalidValueError
from tensormill.explain.folding import MOST_UNFOLDED, folded
from tensormill.explain.graph import GraphNode
from tensormill.frontend.onnx import from_onnx


def groups(drawing, kind):
    root = ElementTree.fromstring(drawing.svg())
    return [each for each in root.iter() if kind in each.get("class", "").split()]


def lines(group):
    return [each.text for each in group.findall("{*}text")]


def test_a_node_has_its_operator_its_name_and_its_shape():
    nodes = groups(tm.draw_graph(two_layers()), "node")
    assert [lines(node)[0] for node in nodes[:-1]] == [
        "x",
        "matmul",
        "nn.relu",
        "matmul",
        "nn.softmax",
    ]
    assert lines(nodes[1]) == ["matmul", "'first'", "with float32[8, 16]", "float32[batch, 16]"]
    tops = [float(node.find("{*}rect").get("y")) for node in nodes]
    assert tops == sorted(set(tops))


@pytest.mark.slow
def test_a_weight_that_is_an_input_stands_by_its_user():
    g = Graph()
    x = g.input("x", [2])
    for layer in range(60):
        x = g.Add(x, g.input(f"bias{layer}", [2]))
    nodes = groups(tm.draw_graph(g.model(x)), "node")
    tops = [float(node.find("{*}rect").get("y")) for node in nodes]
    assert all(abs(a - b) < 100 for a, b in itertools.pairwise(tops))


def test_branches_and_loops_are_regions():
    regions = groups(tm.draw_graph(looping_model()), "region")
    assert {lines(region)[0] for region in regions} == {"loop", "if true"}  # the other is empty


def test_names_stay_text_in_svg():
    drawing = tm.draw_graph(hostile_model())
    tags = {each.tag.partition("}")[2] for each in ElementTree.fromstring(drawing.svg()).iter()}
    assert tags == {"svg", "style", "g", "rect", "text", "title", "path"}
    titles = [node.find("{*}title").text for node in groups(drawing, "node")]
    assert titles[0] == HOSTILE[0]
    assert titles[-1] == "\\x1b[31m\\x00\\u202e\\n]]>&amp;\\N\\"


def test_graphviz_reads_the_names_in_dot_as_text():
    draw = (
        "import sys, pygraphviz; text = sys.stdin.buffer.read().decode();"
        "graph = pygraphviz.AGraph(string=text);"
        "assert (len(graph.nodes()), len(graph.edges())) == (6, 5);"
        "sys.stdout.buffer.write(graph.draw(format='svg', prog='dot'))"
    )
    dot = tm.draw_graph(hostile_model()).dot().encode()
    picture = ElementTree.fromstring(
        subprocess.check_output([sys.executable, "-c", draw], input=dot)
    )
    tm.draw_graph(hostile_model()).svg()
    assert "pygraphviz" not in sys.modules  # a Vulkan driver would crash beside it
    assert "\\x1b[31m\\x00\\u202e\\n]]>&amp;\\N\\" in [
        x.text for x in picture.findall(".//{*}text")
    ]


@settings(max_examples=5)
@given(st.integers(MOST_UNFOLDED + 1, 700), st.integers(0, 1000))
def test_folding_loses_no_node_and_no_edge(count, seed):
    nodes = [GraphNode("operator", str(at)) for at in range(count)]
    for at, node in enumerate(nodes[1:], 1):
        node.inputs = list({nodes[at - 1], nodes[(seed + 7919 * (at % 13)) % at]})
    overview, *parts = folded(nodes)
    homes = {x: at for at, part in enumerate(parts, 1) for x in part.nodes if x.kind != "part"}
    assert list(homes) == nodes
    assert len(overview.nodes) == len(parts)
    drawn = {(part.links.get(a, a), part.links.get(b, b)) for part in parts for a, b in part.edges}
    for node in nodes:
        for source in node.inputs:
            is_inside = homes[source] == homes[node]
            ends = {(source, node)} if is_inside else {(source, homes[node]), (homes[source], node)}
            assert ends <= drawn


@pytest.mark.slow
def test_five_thousand_nodes_are_drawn_in_parts_that_do_not_overlap():
    root = ElementTree.fromstring(tm.draw_graph(long_model(5000)).svg())
    assert len(root.findall(".//*[@data-node]")) == 5003
    for sheet in root.findall("{*}g"):
        sides = ("x", "y", "width", "height")
        boxes = [[float(x.get(side)) for side in sides] for x in sheet.findall(".//{*}rect")]
        for (x, y, width, height), (x1, y1, *_) in itertools.permutations(boxes, 2):
            assert not (x <= x1 < x + width and y <= y1 < y + height)


def test_only_svg_needs_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    drawing = tm.draw_graph(two_layers())
    drawing.save(tmp_path / "g.dot")
    with pytest.raises(tm.TVMError, match=r"tensormill\[explain\]"):
        drawing.save(tmp_path / "g.svg")
    with pytest.raises(InvalidValueError, match=r"saved as \.svg or \.dot"):
        drawing.save(tmp_path / "g.png")
    assert [path.name for path in tmp_path.iterdir()] == ["g.dot"]


def test_a_notebook_shows_highlighted_script_and_a_drawing(monkeypatch, capsys):
    mod, shown = from_onnx(hostile_model()), []
    page = ElementTree.fromstring(mod._repr_html_())
    assert "".join(page.itertext()).strip() == mod.script()
    assert [span.get("style") for span in page.iter("span") if span.text == "def"]
    assert ElementTree.fromstring(mod.draw()._repr_svg_()).tag.endswith("svg")
    notebook = SimpleNamespace(
        get_ipython=lambda: SimpleNamespace(kernel=None),
        display=SimpleNamespace(display=lambda forms, raw: shown.append(forms)),
    )
    monkeypatch.setitem(sys.modules, "IPython", notebook)
    mod.show()
    assert shown == [{"text/html": mod._repr_html_(), "text/plain": mod.script()}]
    assert capsys.readouterr().out == ""

"""A graph alone, as SVG or in Graphviz's language."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensormill import relax
from tensormill.api.compile import imported_graph
from tensormill.api.options import CompileOptions
from tensormill.base.errors import InvalidValueError
from tensormill.base.files import PathLike, writing
from tensormill.base.surface import internal
from tensormill.base.text import printable
from tensormill.explain import svg
from tensormill.explain.folding import folded, whole
from tensormill.explain.graph import Graph, GraphNode
from tensormill.explain.layout import dot_statements
from tensormill.explain.sources import is_compiled, relax_module
from tensormill.frontend.onnx.signature import Shapes
from tensormill.runtime.feeds import made_up_inputs


@internal("__init__")
class Drawing:
    """What `draw_graph` returns. A notebook shows it."""

    def __init__(self, graph: Graph) -> None:
        self._nodes = graph.nodes

    def svg(self) -> str:
        """A large graph is folded: an overview, with its parts beside it."""
        sheets, numbers = folded(self._nodes), {node: at for at, node in enumerate(self._nodes)}
        pictures = [svg.sheet_svg(sheet, numbers) for sheet in sheets]
        return svg.markup(svg.side_by_side(pictures, [sheet.title for sheet in sheets]))

    def dot(self) -> str:
        """The whole graph, for Graphviz. This needs no extra package."""

        def styled(node: GraphNode) -> str:
            return f"label={_label(*svg.captions(node).values())}, class={node.kind}"

        body = dot_statements(whole(self._nodes), styled, lambda x: f"label={_label(x.title)}")
        lines = ["node [shape=box, style=rounded, fontname=monospace]", *body]
        return "digraph model {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"

    def save(self, path: PathLike) -> None:
        """Write an `.svg` or a `.dot` file."""
        write = {".svg": self.svg, ".dot": self.dot}.get(Path(path).suffix.lower())
        if write is None:
            raise InvalidValueError(f"a graph is saved as .svg or .dot, not as {os.fspath(path)}")
        content = write().encode()
        with writing(path) as file:
            file.write(content)

    def _repr_svg_(self) -> str:
        return self.svg()

    def __repr__(self) -> str:
        return f"<Drawing of {len(self._nodes):,} nodes>"


def _label(*lines: str) -> str:
    """Graphviz reads escapes and HTML's entities in a string."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"{}"'.format("\\n".join(printable(line).translate(escapes) for line in lines))


def draw_graph(
    model: Any,
    shapes: Shapes | None = None,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    constants: Mapping[str, Any] | None = None,
) -> Drawing:
    """Draw a Relax module or function, or what `compile_model` takes, as it is imported."""
    options = CompileOptions(
        shapes=shapes,
        example_inputs=example_inputs,
        dynamic_shapes=dynamic_shapes,
        constants=constants,
    )
    if is_compiled(model):
        raise InvalidValueError(
            f"{os.fspath(model)} is compiled already, and no longer has its graph",
            hint="draw the model that it was compiled from",
        )
    mod = relax_module(model, options)
    if mod is None:
        mod = imported_graph(model, options, lambda specs: made_up_inputs(specs, {})).mod
    if not mod.functions_of(relax.Function):
        raise InvalidValueError("the module has no graph function to draw")
    return Drawing(Graph(mod))

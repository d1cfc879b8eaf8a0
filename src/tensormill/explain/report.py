"""The report: its data as JSON, inside one page with the scripts that show it."""

from __future__ import annotations

import base64
import gzip
import hashlib
import html
import json
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from string import Template
from typing import Any

from tensormill.base.files import PathLike, writing
from tensormill.base.memo import cached_property
from tensormill.base.surface import internal
from tensormill.base.text import printable
from tensormill.base.version import __version__
from tensormill.explain.folding import folded
from tensormill.explain.graph import Graph
from tensormill.explain.kernels import KernelReport
from tensormill.explain.memory import memory_as_json
from tensormill.explain.passes import Texts, passes_as_json
from tensormill.explain.recording import FUSED, Build
from tensormill.explain.svg import markup, sheet_svg, web_file
from tensormill.runtime.model_profile import Profile

_STYLES = ("page.css", "graph.css")
_SCRIPTS = (
    "common.js", "code.js", "inspector.js", "graph.js", "kernels.js", "charts.js", "passes.js",
    "search.js", "main.js",
)  # fmt: skip


@internal("__init__")
@dataclass(repr=False)
class Report:
    """What `explain_model` returns. A notebook shows it."""

    title: str
    target: str
    calls: list[tuple[str, tuple[str, ...]]]  # the kernel of each, and the model's nodes in it
    kernels: list[KernelReport]
    profile: Profile | None
    notes: list[str]  # on what was measured, and on what could not be
    _build: Build = field(default_factory=Build)
    _feeds: Mapping[str, Any] = field(default_factory=dict)

    def html(self) -> str:
        """One page that needs no other file and no network."""
        return self._page

    def save(self, path: PathLike) -> None:
        """Write the page."""
        content = self.html().encode()
        with writing(path) as file:
            file.write(content)

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 720px; border: 1px solid #d0d7de"
        page = html.escape(self.html())
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        return f"<Report on {self.title!r}: {len(self.calls)} calls of {len(self.kernels)} kernels>"

    @cached_property
    def _page(self) -> str:
        texts = Texts()
        data = json.dumps(self._as_json(texts), separators=(",", ":"))
        packed = gzip.compress(json.dumps(list(texts.numbers)).encode(), compresslevel=4, mtime=0)
        script = "\n".join(map(web_file, _SCRIPTS))
        return Template(web_file("page.html")).substitute(
            title=html.escape(printable(self.title)),
            style="\n".join(map(web_file, _STYLES)),
            data=data.replace("<", r"\u003c"),  # so that no text can end the element
            texts=base64.b64encode(packed).decode(),
            script=script,
            script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )

    def _as_json(self, texts: Texts) -> dict[str, Any]:
        build, profile = self._build, self.profile
        owners = {name: at for at, kernel in enumerate(self.kernels) for name in kernel.names}
        calls = [
            {
                "name": printable(name),
                "kernel": owners[name],
                "origins": list(map(printable, nodes)),
            }
            for name, nodes in self.calls
        ]
        for call, timed in zip(calls, profile.kernels if profile else ()):
            figures = "calls", "milliseconds", "operations", "bytes"
            call.update({figure: getattr(timed, figure) for figure in figures})
        return {
            "version": __version__,
            "target": printable(self.target),
            "notes": list(map(printable, self.notes)),
            "graphs": [
                {"name": name, **self._graph_as_json(graph, name == FUSED, texts)}
                for name, graph in build.graphs.items()
            ],
            "calls": calls,
            "kernels": [_kernel_as_json(kernel, texts) for kernel in self.kernels],
            "run": profile and _run_as_json(profile),
            "memory": self._memory_as_json(),
            "passes": passes_as_json(build.passes.records, texts),
        }

    def _graph_as_json(self, graph: Graph, is_compiled: bool, texts: Texts) -> dict[str, Any]:
        sites = defaultdict[tuple[str, tuple[str, ...]], deque[int]](deque)
        for site, call in enumerate(self.calls if is_compiled else ()):
            sites[call].append(site)
        sheets, numbers = folded(graph.nodes), {node: at for at, node in enumerate(graph.nodes)}
        homes = {node: at for at, sheet in enumerate(sheets) for node in sheet.nodes}
        nodes = [
            {
                "kind": node.kind,
                "title": printable(node.title),
                "result": printable(node.result),
                "variable": printable(node.variable),
                "origins": list(map(printable, node.origins)),
                "weights": node.weights,
                "attributes": {key: printable(text) for key, text in node.attributes.items()},
                "inputs": [numbers[source] for source in node.inputs],
                "sheet": homes[node],
                "call": left.popleft() if (left := sites[node.title, node.origins]) else None,
            }
            for node in graph.nodes
        ]
        pictures = [
            {"title": sheet.title, "svg": texts.number(markup(sheet_svg(sheet, numbers)))}
            for sheet in sheets
        ]
        return {"nodes": nodes, "sheets": pictures}

    def _memory_as_json(self) -> dict[str, Any] | None:
        if not self._build.plans:
            return None
        graph = self._build.graphs[FUSED]
        numbers = {node: at for at, node in enumerate(graph.nodes)}
        plans = self._build.plans
        body, zones = next((x for x in plans if getattr(x[0], "name", "") == "main"), plans[0])
        memory = memory_as_json(body, zones, graph, numbers, self._feeds)
        for tensor in memory["tensors"]:
            tensor["result"] = printable(tensor["result"])
        return memory | {"sizes": [printable(f"{k} = {n}") for k, n in memory["sizes"].items()]}


def _kernel_as_json(kernel: KernelReport, texts: Texts) -> dict[str, Any]:
    return {
        "names": list(map(printable, kernel.names)),
        "author": kernel.author,
        "note": kernel.note,
        "steps": kernel.steps,
        **{key: texts.number(getattr(kernel, key)) for key in ("before", "after", "program")},
        "code": {language: texts.number(text) for language, text in kernel.code.items()},
        "passes": passes_as_json(kernel.passes, texts),
    }


def _run_as_json(profile: Profile) -> dict[str, Any]:
    peaks = profile.peaks and {
        "gflops": profile.peaks.gflops,
        "gbytes": profile.peaks.gbytes_per_second,
    }
    counts = {"runs": profile.runs, "threads": profile.threads}
    return {"milliseconds": profile.milliseconds, **counts, "peaks": peaks}

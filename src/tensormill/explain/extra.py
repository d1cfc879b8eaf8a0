"""The packages of the extra `explain`, which are loaded when they are needed."""

from __future__ import annotations

import json
import subprocess
import sys
from importlib.util import find_spec
from typing import Any

from tensormill.base.errors import TVMError

PACKAGES = {"pygraphviz": "laying a graph out", "rapidfuzz": "comparing the results of passes"}
_RUN_DOT = """
import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format="json0", prog="dot"))
"""


def require(package: str) -> None:
    if find_spec(package) is None:
        raise TVMError(
            f"{PACKAGES[package]} needs the package {package}",
            hint="pip install 'tensormill[explain]'",
        )


def run_graphviz(dot: str) -> Any:
    """The graph, laid out, in Graphviz's JSON.

    It has a process of its own, since a Vulkan driver crashes beside the libraries in its wheel.
    """
    require("pygraphviz")
    command = [sys.executable, "-P", "-c", _RUN_DOT]
    run = subprocess.run(command, input=dot.encode(), capture_output=True)
    if run.returncode:
        reason = run.stderr.decode(errors="replace").strip()[-500:]
        raise TVMError(f"Graphviz could not lay the graph out (status {run.returncode}): {reason}")
    return json.loads(run.stdout)

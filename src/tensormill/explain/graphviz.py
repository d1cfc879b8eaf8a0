"""Running Graphviz, which the extra `explain` brings."""

from __future__ import annotations

import json
import subprocess
import sys
from typing import Any

from tensormill.base.errors import TVMError
from tensormill.base.extras import require_extra

_RUN_DOT = """
import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format="json0", prog="dot"))
"""


def run_graphviz(dot: str) -> Any:
    """The graph, laid out, in Graphviz's JSON.

    It has a process of its own, since a Vulkan driver crashes beside the libraries in its wheel.
    """
    require_extra("pygraphviz", "laying a graph out")
    command = [sys.executable, "-P", "-c", _RUN_DOT]
    run = subprocess.run(command, input=dot.encode(), capture_output=True)
    if run.returncode:
        reason = run.stderr.decode(errors="replace").strip()[-500:]
        raise TVMError(f"Graphviz could not lay the graph out (status {run.returncode}): {reason}")
    return json.loads(run.stdout)

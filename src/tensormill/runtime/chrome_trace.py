"""A profile in the Trace Event format, which Perfetto and chrome://tracing open."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

Slice = tuple[str, float, Mapping[str, Any]]  # a name, microseconds, and details to show


def chrome_trace(calls: Iterable[Slice], run_microseconds: float) -> str:
    """A clock adds up times and keeps no starts, so the calls are laid end to end under the run."""
    events, start = [], 0.0
    for name, length, details in calls:
        events.append(_event("kernel", name, start, length, details))
        start += length
    run = _event("run", "run", 0.0, max(run_microseconds, start), {})
    return json.dumps({"traceEvents": [run, *events], "displayTimeUnit": "ms"})


def _event(
    kind: str, name: str, start: float, length: float, details: Mapping[str, Any]
) -> dict[str, Any]:
    place = {"ph": "X", "pid": 1, "tid": 1, "ts": start, "dur": length}
    return {"name": name, "cat": kind, **place, "args": details}

"""The options of `relay.build`, and the names under which TVM keeps its executors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensormill.base.errors import UnsupportedError
from tensormill.base.surface import internal, publish

_WITHOUT_PYTHON = "compile_model(…).export_library writes a library for programs without Python"


class _Option:
    """Its `options` are hints: the weights are always linked in, and any library can be loaded."""

    offered: str
    hints: tuple[str, ...]

    def __init__(self, name: str, options: Mapping[str, Any] | None = None) -> None:
        self.name, self._options = name, dict(options or {})
        kind = type(self).__name__.lower()
        if name != self.offered:
            raise UnsupportedError(f"there is no {kind} {name!r}", hint=_WITHOUT_PYTHON)
        for key in self._options.keys() - set(self.hints):
            raise UnsupportedError(f"the {kind} {name!r} has no option {key!r}")

    def __getitem__(self, key: str) -> Any:
        return self._options[key]

    def __contains__(self, key: str) -> bool:
        return key in self._options

    def __repr__(self) -> str:
        return f"{self.name}{self._options or ''}"


@internal("hints offered")
class Executor(_Option):
    offered, hints = "graph", ("link-params",)


@internal("hints offered")
class Runtime(_Option):
    offered, hints = "cpp", ("system-lib",)


__getattr__, __dir__ = publish(__name__, modules="interpreter te_compiler vm")

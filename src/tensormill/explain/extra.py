"""The packages of the extra `explain`, which are imported when they are needed."""

from __future__ import annotations

import importlib
from types import ModuleType

from tensormill.base.errors import TVMError

PACKAGES = {"pygraphviz": "laying a graph out", "rapidfuzz": "comparing the results of passes"}


def require(package: str) -> ModuleType:
    try:
        return importlib.import_module(package)
    except ImportError:
        raise TVMError(
            f"{PACKAGES[package]} needs the package {package}",
            hint="pip install 'tensormill[explain]'",
        ) from None

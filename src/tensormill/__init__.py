"""tensormill: a deep-learning compiler.

Names are imported when they are first used, so that running a saved model loads no compiler.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tensormill.base.errors import TVMError
from tensormill.base.version import __version__

if TYPE_CHECKING:
    from tensormill.api.compile import compile_model
    from tensormill.driver.builder import build
    from tensormill.driver.pipeline import lower
    from tensormill.ir import IRModule
    from tensormill.runtime import Model, load_model

__all__ = [
    "IRModule",
    "Model",
    "TVMError",
    "__version__",
    "build",
    "compile_model",
    "load_model",
    "lower",
]

_HOMES = {
    "IRModule": "ir",
    "Model": "runtime",
    "build": "driver",
    "compile_model": "api.compile",
    "load_model": "runtime",
    "lower": "driver",
}
_PACKAGES = (
    "dlight",
    "ir",
    "lowering",
    "relax",
    "runtime",
    "schedule",
    "target",
    "te",
    "tir",
    "topi",
)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in _PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

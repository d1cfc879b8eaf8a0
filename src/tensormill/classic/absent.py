"""Names of the classic stack that we do not offer.

Old programs import much that they never use, so such a name fails only when it is called.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from tensormill.base.errors import UnsupportedError


def absent(name: str, instead: str) -> Callable[..., NoReturn]:
    """What stands for the function or class `name`. `instead` says how to do its job here."""

    def refuse(*args: Any, **options: Any) -> NoReturn:
        raise UnsupportedError(f"tensormill does not offer {name}", hint=instead)

    refuse.__name__, refuse.__doc__ = name.rpartition(".")[2], f"Not offered: {instead}."
    return refuse


def absent_module(path: str, name: str, instead: str, *submodules: str) -> ModuleType:
    """What `import path` gives for TVM's module `name`. Every name in it is absent."""

    def missing(attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        return absent(f"{name}.{attribute}", instead)

    module = sys.modules[path] = ModuleType(path)
    inner = {x: absent_module(f"{path}.{x}", f"{name}.{x}", instead) for x in submodules}
    vars(module).update(inner, __getattr__=missing, __path__=[])
    return module

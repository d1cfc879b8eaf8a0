"""What is public: each name that can be reached from `tensormill` by way of `__all__`.

A plain module writes its `__all__` out, and a package calls `publish`. A class's members are
public unless they begin with an underscore, or `internal` names them.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import partial
from types import ModuleType
from typing import Any, TypeVar

from tensormill.base.aliases import alias_names, lazy_names

C = TypeVar("C", bound=type)
Find = Callable[[str], Any]


def publish(
    package: str,
    *,
    modules: str = "",
    internal: str = "",
    made: tuple[Find, Callable[[], Iterable[str]]] | None = None,
) -> tuple[Find, Callable[[], list[str]]]:
    """The `__getattr__` and the `__dir__` of a package, which also give it an `__all__`.

    That has what the package defines or imports, and its aliases, but for the `internal` names.
    It has a submodule only if `modules` names it. `made` finds and lists the names that are made
    on demand, such as operators.
    """
    find, made_names = made or (lazy_names(package), tuple)

    def names() -> list[str]:
        held = [name for name, value in vars(sys.modules[package]).items() if _is_ours(value)]
        found = {*held, *alias_names(package), *modules.split(), *made_names()}
        return sorted(name for name in found - set(internal.split()) if not name.startswith("_"))

    def find_or_list(name: str) -> Any:
        return names() if name == "__all__" else find(name)

    return find_or_list, names


def _is_ours(value: object) -> bool:
    """Not a module, nor a tool of `base` or of another library that a package needs for itself."""
    if isinstance(value, ModuleType | bool):  # the bool is TYPE_CHECKING
        return False
    made_from = value.func if isinstance(value, partial) else value
    home = getattr(made_from, "__module__", "tensormill")  # a constant has none
    return home.startswith("tensormill") and not home.startswith("tensormill.base.")


def internal(names: str) -> Callable[[C], C]:
    """Marks members of a public class that only our own code may use.

    With `__init__` among them, users are handed the objects and never make one.
    """

    def mark(cls: C) -> C:
        type.__setattr__(cls, "_internal", frozenset(names.split()))
        type.__setattr__(cls, "__dir__", _public_members)
        return cls

    return mark


def internal_members(cls: type) -> set[str]:
    """What a class or one of its bases has marked. A constructor's mark is not inherited."""
    inherited = {name for base in cls.__mro__ for name in vars(base).get("_internal", ())}
    return inherited - {"__init__"} | set(vars(cls).get("_internal", ()))


def _public_members(self: object) -> set[str]:
    return set(object.__dir__(self)) - internal_members(type(self))

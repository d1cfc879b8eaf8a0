"""Tells Griffe, which only reads the source, which names are public, and which are made later."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from typing import Any

import griffe

from tensormill.base import aliases
from tensormill.base.surface import internal_members
from tensormill.relax import op
from tensormill.schedule import Schedule


class PublicNames(griffe.Extension):
    def on_class_members(self, *, cls: griffe.Class, **_: object) -> None:
        if any(each.callable_path.endswith("surface.internal") for each in cls.decorators):
            module = importlib.import_module(cls.module.path)
            for name in internal_members(getattr(module, cls.name)):
                cls.members.pop(name, None)

    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        _add_aliases(pkg)
        _add_primitives(pkg["schedule.schedule.Schedule"])
        for family in (op, op.nn, op.image, op.memory, op.vision):
            _list_operators(pkg[family.__name__.partition(".")[2]], family)


def _add_aliases(root: griffe.Module) -> None:
    for package, homes in aliases.NAMES.items():
        for home, names in homes.items():
            for name in names.split():
                alias = griffe.Alias(name, f"{root.name}.{home}.{name}")
                (root[package] if package else root).set_member(name, alias)


def _add_primitives(schedule: griffe.Class) -> None:
    """Their annotations name nodes where a caller passes handles, and so are left out."""
    for name in [name for name in schedule.attributes if name in Schedule.STEPS]:
        schedule.set_member(name, _function(name, getattr(Schedule, name), schedule[name].lineno))


def _list_operators(module: griffe.Module, family: Any) -> None:
    """A class defines each, and its function is made when it is first asked for."""
    names = [name for name in family.__all__ if callable(getattr(family, name))]
    for line, name in enumerate(names, 1):
        module.set_member(name, _function(name, getattr(family, name), line))
    module.exports = list(names)


def _function(name: str, function: Callable[..., Any], line: int | None) -> griffe.Function:
    parameters = map(_parameter, inspect.signature(function).parameters.values())
    text = inspect.getdoc(function)
    return griffe.Function(
        name,
        parameters=griffe.Parameters(*parameters),
        docstring=griffe.Docstring(text) if text else None,
        lineno=line,
    )


def _parameter(parameter: inspect.Parameter) -> griffe.Parameter:
    default = None if parameter.default is parameter.empty else repr(parameter.default)
    kind = griffe.ParameterKind[parameter.kind.name.lower()]
    return griffe.Parameter(parameter.name, kind=kind, default=default)

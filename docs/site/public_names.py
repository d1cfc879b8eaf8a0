"""Tells Griffe, which only reads the source, of the public names that are made at run time."""

from __future__ import annotations

import inspect

import griffe

from tensormill.base import aliases
from tensormill.schedule import Schedule


class PublicNames(griffe.Extension):
    def on_module_members(self, *, mod: griffe.Module, **_: object) -> None:
        """A function that hides its own module, as `ir.rewrite` does, looks like a cycle."""
        for name, member in list(mod.members.items()):
            if member.is_alias and member.target_path == f"{mod.path}.{name}.{name}":
                del mod.members[name]

    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        _add_aliases(pkg)
        _add_primitives(pkg["schedule.schedule.Schedule"])


def _add_aliases(root: griffe.Module) -> None:
    for package, homes in aliases.NAMES.items():
        for home, names in homes.items():
            for name in names.split():
                alias = griffe.Alias(name, f"{root.name}.{home}.{name}")
                (root[package] if package else root).set_member(name, alias)


def _add_primitives(schedule: griffe.Class) -> None:
    """Their annotations name nodes where a caller passes handles, and so are left out."""
    for name in [name for name in schedule.attributes if name in Schedule.STEPS]:
        method = getattr(Schedule, name)
        parameters = griffe.Parameters(
            *map(_parameter, inspect.signature(method).parameters.values())
        )
        text = inspect.getdoc(method)
        function = griffe.Function(
            name,
            parameters=parameters,
            docstring=griffe.Docstring(text) if text else None,
            lineno=schedule[name].lineno,
        )
        schedule.set_member(name, function)


def _parameter(parameter: inspect.Parameter) -> griffe.Parameter:
    default = None if parameter.default is parameter.empty else repr(parameter.default)
    kind = griffe.ParameterKind[parameter.kind.name.lower()]
    return griffe.Parameter(parameter.name, kind=kind, default=default)

"""The kinds of target: our own, those that a user registers, and those of installed packages."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tensormill.base.errors import (
    InvalidTypeError,
    InvalidValueError,
    TVMError,
    UnsupportedError,
    did_you_mean,
)
from tensormill.base.registry import get_global_func, list_global_func_names
from tensormill.runtime.abi import CPU
from tensormill.runtime.devices import Device
from tensormill.target import gpus
from tensormill.target.options import require_own_options

ENTRY_POINT_GROUP = "tensormill.backends"
BUILD_PREFIX = "target.build."  # of a global function that is a kind's code generator
LLVM_KINDS = ("llvm", "hexagon")
BUILT_IN = ("llvm", "c", *gpus.OPTIONS, "hexagon")

_backends: dict[str, Any] = {}


class TargetKind(NamedTuple):
    name: str
    default_device_type: int = CPU  # DLPack's number
    default_keys: tuple[str, ...] = ("cpu",)

    def __str__(self) -> str:
        return self.name


def register_backend(kind: str, backend: Any = None, *, override: bool = False) -> Any:
    """Make `kind` a kind of target. Without `backend` this is a decorator.

    `backend` is a subclass of `codegen.Backend` or an instance of one, or else a function from a
    flat `IRModule` and a target to a runtime module.
    """
    if not isinstance(kind, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", kind):
        raise InvalidValueError(f"a kind of target is a name in lower case, not {kind!r}")

    def register(given: Any) -> Any:
        if kind in BUILT_IN:
            raise InvalidValueError(f"the target {kind!r} is built in", hint="choose another name")
        if kind in _backends and not override:
            raise InvalidValueError(
                f"the target {kind!r} is already registered", hint="pass override=True"
            )
        made = given() if isinstance(given, type) else given
        if not callable(made) and not hasattr(made, "module_text"):
            raise InvalidTypeError(
                f"a back end is a codegen.Backend or a function, not a {type(made).__name__}"
            )
        require_own_options(getattr(made, "options", {}))
        _backends[kind] = made
        return given

    return register if backend is None else register(backend)


def registered_backend(kind: str) -> Any:
    return _backends.get(kind)


def own_options(kind: str) -> Mapping[str, Any]:
    """The options that only this kind has, with their defaults."""
    return gpus.OPTIONS.get(kind) or getattr(_backends.get(kind), "options", {})


def lineage(kind: str) -> list[str]:
    """`kind`, and then the built-in kind whose back end it derives from."""
    if kind in BUILT_IN and kind != "hexagon":
        return [kind]
    return [kind, getattr(_backends.get(kind), "base", "llvm")]


def list_kinds() -> list[str]:
    functions = (name for name in list_global_func_names() if name.startswith(BUILD_PREFIX))
    generated = (name.removeprefix(BUILD_PREFIX) for name in functions)
    return list(dict.fromkeys([*BUILT_IN, *_backends, *generated, *_entry_points()]))


def find_kind(name: str) -> TargetKind:
    kind = name.lower()
    if kind in gpus.OPTIONS:
        return TargetKind(kind, Device(kind).device_type, (kind, "gpu"))
    if kind == "hexagon":
        return TargetKind(kind, default_keys=(kind, "cpu"))
    if kind in BUILT_IN or kind in _backends or get_global_func(BUILD_PREFIX + kind, True):
        return TargetKind(kind)
    if entry := _entry_points().get(kind):
        _load(kind, entry)
        return TargetKind(kind)
    known = list_kinds()
    hint = 'use "cuda"' if kind == "nvptx" else f"the kinds of target are {', '.join(known)}"
    raise UnsupportedError(f"unknown target {name!r}", hint=did_you_mean(name, known) or hint)


def _entry_points() -> dict[str, Any]:
    from importlib import metadata  # slow to import, and only an unknown name needs it

    return {entry.name.lower(): entry for entry in metadata.entry_points(group=ENTRY_POINT_GROUP)}


def _load(kind: str, entry: Any) -> None:
    """The entry point names the back end, or a module that registers it."""
    try:
        loaded = entry.load()
        if kind not in _backends and not get_global_func(BUILD_PREFIX + kind, True):
            register_backend(kind, loaded)
    except Exception as error:
        raise TVMError(
            f"the back end {kind!r} cannot be loaded from {entry.value}: {error}"
        ) from error

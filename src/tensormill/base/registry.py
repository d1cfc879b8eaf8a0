"""Packed functions, and the global table through which Python and generated code find them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean

__all__ = [
    "PackedFunc", "get_global_func", "list_global_func_names", "register_func",
    "register_global_func", "remove_global_func",
]  # fmt: skip


class PackedFunc:
    """A function that either side can call, whether it is written in Python or generated."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise InvalidTypeError(f"expected a function, not a {type(function).__name__}")
        self._function = function

    def __call__(self, *args: Any) -> Any:
        return self._function(*args)

    def __repr__(self) -> str:
        return f"<PackedFunc {getattr(self._function, '__qualname__', self._function)}>"


_functions: dict[str, PackedFunc] = {}


def register_global_func(
    func_name: str | Callable[..., Any], f: Callable[..., Any] | None = None, override: bool = False
) -> Any:
    """Register `f` as `func_name`. Without `f` this is a decorator, whose name is optional."""
    if callable(func_name) and f is None:
        func_name, f = getattr(func_name, "__name__", func_name), func_name
    if not isinstance(func_name, str):
        raise InvalidTypeError(f"a global function needs a name, not a {type(func_name).__name__}")
    name = func_name

    def register(function: Callable[..., Any]) -> PackedFunc:
        packed = function if isinstance(function, PackedFunc) else PackedFunc(function)
        if name in _functions and not override:
            raise InvalidValueError(
                f"the global function {name!r} is already registered",
                hint="pass override=True to replace it",
            )
        _functions[name] = packed
        return packed

    return register if f is None else register(f)


register_func = register_global_func


def get_global_func(name: str, allow_missing: bool = False) -> Any:
    """The `PackedFunc` registered as `name`, or None if it may be missing and is."""
    function = _functions.get(name)
    if function is None and not allow_missing:
        raise InvalidValueError(
            f"cannot find the global function {name!r}",
            hint=did_you_mean(str(name), _functions) or "register it with register_global_func",
        )
    return function


def list_global_func_names() -> list[str]:
    return sorted(_functions)


def remove_global_func(name: str) -> None:
    get_global_func(name)
    del _functions[name]

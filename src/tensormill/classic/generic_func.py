"""`target.generic_func`: a function with a version for each key of the current target."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.ir import Span
from tensormill.target import Target

Function = Callable[..., Any]

_NAMED: dict[str, GenericFunc] = {}


class GenericFunc:
    """A call goes to the version for the first of the target's `keys` that has one."""

    def __init__(self, name: str) -> None:
        self.__name__ = name
        self.fdefault: Function | None = None
        self.dispatch_dict: dict[str, Function] = {}

    def set_default(self, func: Function, allow_override: bool = False) -> None:
        if self.fdefault is not None and not allow_override:
            raise self._taken("a default")
        self.fdefault = func

    def register(self, key: Any, func: Any = None, override: bool = False, **named: bool) -> Any:
        """Make `func` the version for a key such as "cpu", or for several; or decorate it."""
        if callable(key):  # the order of TVM's class, as against its decorator
            key, func = func, key
        if func is None:
            return lambda decorated: self.register(key, decorated, override, **named)
        keys: Sequence[str] = [key] if isinstance(key, str) else key
        for each in keys:
            if each in self.dispatch_dict and not (override or named.get("allow_override")):
                raise self._taken(f"a version for {each!r}")
        self.dispatch_dict |= dict.fromkeys(keys, func)
        return func

    def _taken(self, what: str) -> InvalidValueError:
        message = f"{self.__name__} has {what} already"
        return InvalidValueError(message, hint="ask to override it", at=Span.of_caller())

    def get_packed_func(self) -> Function:
        """The version for the current target."""
        target = Target.current()
        keys = [key for key in (target.keys if target else ()) if key in self.dispatch_dict]
        found = self.dispatch_dict[keys[0]] if keys else self.fdefault
        if found is None:
            message = f"{self.__name__} has no version for the target {target}, and no default"
            raise InvalidValueError(message, at=Span.of_caller())
        return found

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.get_packed_func()(*args, **options)


def generic_func(fdefault: Function) -> GenericFunc:
    """Decorate the default version; `.register(key)` decorates the others."""
    return _with_default(GenericFunc(fdefault.__name__), fdefault)


def get_native_generic_func(name: str) -> GenericFunc:
    """The generic function of that name, which is made if there is none."""
    return _NAMED.setdefault(name, GenericFunc(name))


def override_native_generic_func(func_name: str) -> Callable[[Function], GenericFunc]:
    """Like `generic_func`, for the function that is known as `func_name`."""
    return functools.partial(_with_default, get_native_generic_func(func_name))


def _with_default(generic: GenericFunc, fdefault: Function) -> GenericFunc:
    generic.set_default(fdefault, allow_override=True)
    functools.update_wrapper(generic, fdefault, updated=())
    return generic

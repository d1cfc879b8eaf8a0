"""Values that are worked out once, in ways that suit threads, forks and long-lived processes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])

if TYPE_CHECKING:
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property(functools.cached_property):  # noqa: TID251
        """Threads that race may each work it out, and all get the first value that was stored.

        The standard one takes a lock in Python 3.11, which a fork can leave held. Later ones let a
        second value replace the first, whose address native code may have by then.
        """

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return instance.__dict__.setdefault(self.attrname, self.func(instance))


_of_graphs: list[Any] = []


def until_built(maxsize: int) -> Callable[[_Function], _Function]:
    """`lru_cache` for what only the graph in hand will ask again. A build ends by emptying it."""

    def decorate(function: _Function) -> _Function:
        _of_graphs.append(cached := functools.lru_cache(maxsize)(function))
        return cast(_Function, cached)

    return decorate


def forget_graphs() -> None:
    for cached in _of_graphs:
        cached.cache_clear()

"""Small things that the parts of the tuner share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from random import Random
from typing import Any, TypeVar

from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.base.host import usable_cores

__all__ = ["cpu_count", "derived_object", "fork_seed"]

T = TypeVar("T")


def derived_object(cls: type[T]) -> type[T]:
    """TVM's mark for a subclass of one of its `Py…` classes. Here any subclass works as it is."""
    return cls


def create_kind(
    base: type[T], kinds: Mapping[str, Callable[..., T]], kind: Any, *args: Any, **options: Any
) -> T:
    """A new instance of the class that `kind` names; or `kind`, if it is a `base` already."""
    if isinstance(kind, base):
        return kind
    if not isinstance(kind, str):
        raise InvalidTypeError(f"expected a {base.__name__} or the name of one, not {kind!r}")
    if kind not in kinds:
        hint = did_you_mean(kind, kinds) or f"there are {', '.join(map(repr, kinds))}"
        raise InvalidValueError(f"there is no {base.__name__} called {kind!r}", hint=hint)
    return kinds[kind](*args, **options)


def random_from(seed: int | None) -> Random:
    """With None or -1, an unpredictable generator."""
    if seed is not None and not hasattr(seed, "__index__"):
        raise InvalidTypeError(f"a seed must be an int or None, not {seed!r}")
    return Random(None if seed is None or seed == -1 else int(seed))


def fork_seed(seed: int | None, n: int) -> list[int]:
    rng = random_from(seed)
    return [rng.randrange(1, 2**30) for _ in range(n)]


def cpu_count(logical: bool = True) -> int:
    """The cores that this process may use, whether they are physical or logical."""
    return usable_cores()


def core_count(cores: int | str) -> int:
    if cores in ("physical", "logical"):
        return cpu_count()
    require_count('a number of cores that is not "physical" or "logical"', cores)
    return int(cores)


def require_count(name: str, value: Any, least: int = 1) -> None:
    if not hasattr(value, "__index__") or value < least:
        raise InvalidValueError(f"{name} must be an integer of at least {least}, not {value!r}")


def require_share(name: str, value: Any) -> None:
    if not isinstance(value, int | float) or not 0 <= value <= 1:
        raise InvalidValueError(f"{name} must be between 0 and 1, not {value!r}")

"""Named operators and intrinsics, each with a table of attributes."""

from __future__ import annotations

from typing import Any, ClassVar

from tensormill.base.errors import InvalidValueError, did_you_mean


class Op:
    """The callee of a call that is not a function of the module. There is one for each name."""

    _registry: ClassVar[dict[str, Op]] = {}

    def __init__(self, name: str, **attributes: Any) -> None:
        if name in self._registry:
            raise InvalidValueError(f"the operator {name!r} is already registered")
        self.name = name
        self._attributes = attributes
        self._registry[name] = self

    @classmethod
    def get(cls, name: str) -> Op:
        if name not in cls._registry:
            hint = did_you_mean(name, cls._registry)
            raise InvalidValueError(f"there is no operator {name!r}", hint=hint)
        return cls._registry[name]

    def get_attr(self, key: str) -> Any:
        return self._attributes.get(key)

    def __reduce__(self) -> tuple[Any, tuple[str]]:
        return Op.get, (self.name,)

    def __repr__(self) -> str:
        return f"Op({self.name})"

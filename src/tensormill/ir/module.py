"""IRModule: graph functions and loop functions side by side, by name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Self, TypeVar

from tensormill.base.errors import InvalidValueError, did_you_mean
from tensormill.ir.node import Node, node
from tensormill.ir.printer import Printable, Printer, expression, identifier, statement

F = TypeVar("F", bound="BaseFunc")


class BaseFunc(Node):
    __slots__ = ()
    attrs: Mapping[str, Any]

    def with_attr(self, key: str, value: object) -> Self:
        return self.replace(attrs={**self.attrs, key: value})


@node
class GlobalVar(Node):
    """A reference to a function of the module. Two with the same name are the same."""

    name_hint: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GlobalVar) and other.name_hint == self.name_hint

    def __hash__(self) -> int:
        return hash(self.name_hint)


class IRModule(Printable):
    """The one mutable container of the IR. A pass returns a new module and keeps its input."""

    def __init__(self, functions: Mapping[Any, BaseFunc] | None = None) -> None:
        self._functions = {_name(key): func for key, func in (functions or {}).items()}

    @staticmethod
    def from_expr(func: BaseFunc) -> IRModule:
        return IRModule({func.attrs.get("global_symbol", "main"): func})

    @property
    def functions(self) -> dict[GlobalVar, BaseFunc]:
        return {GlobalVar(name): func for name, func in self._functions.items()}

    def functions_of(self, kind: type[F]) -> dict[str, F]:
        """The functions that are instances of `kind`, by name."""
        return {name: func for name, func in self._functions.items() if isinstance(func, kind)}

    def clone(self) -> IRModule:
        return IRModule(self._functions)

    def __getitem__(self, key: str | GlobalVar) -> Any:
        name = _name(key)
        if name not in self._functions:
            hint = did_you_mean(name, self._functions)
            raise InvalidValueError(f"the module has no function {name!r}", hint=hint)
        return self._functions[name]

    def __setitem__(self, key: str | GlobalVar, func: BaseFunc) -> None:
        self._functions[_name(key)] = func

    def __delitem__(self, key: str | GlobalVar) -> None:
        del self._functions[_name(key)]

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str | GlobalVar) and _name(key) in self._functions

    def __len__(self) -> int:
        return len(self._functions)

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)


def _name(key: str | GlobalVar) -> str:
    return key if isinstance(key, str) else key.name_hint


@expression.register
def _(var: GlobalVar, printer: Printer) -> str:
    return f"Module.{identifier(var.name_hint)}"


@statement.register
def _(mod: IRModule, printer: Printer) -> None:
    printer.line("@I.ir_module")
    with printer.indented("class Module"):
        for position, name in enumerate(mod):
            if position:
                printer.line("")
            statement.dispatch(type(mod[name]))(mod[name], printer, identifier(name))

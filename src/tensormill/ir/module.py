"""IRModule: graph functions and loop functions side by side, by name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar

from tensormill.base.aliases import lazy_names
from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.base.surface import internal
from tensormill.ir.nodes import Node, node, set_slot
from tensormill.ir.printer import (
    Printable,
    Printer,
    Text,
    exact,
    expression,
    identifier,
    statement,
    unused_name,
)

F = TypeVar("F", bound="BaseFunc")


class BaseFunc(Node):
    __slots__ = ()
    attrs: Mapping[str, Any]

    def with_attr(self, key: str | Mapping[str, object], value: object = None) -> Self:
        return self.with_attrs({key: value} if isinstance(key, str) else key)

    def with_attrs(self, attr_map: Mapping[str, object]) -> Self:
        return self.replace(attrs={**self.attrs, **attr_map})

    def without_attr(self, attr_key: str) -> Self:
        return self.replace(attrs={k: v for k, v in self.attrs.items() if k != attr_key})


@internal("of")
@node
class GlobalVar(Node):
    """A reference to a function of the module. Two with the same name are the same.

    One that comes from a module remembers the `struct_info` of a graph function.
    """

    __slots__ = ("_struct_info",)
    name_hint: str

    @staticmethod
    def of(name: str, func: BaseFunc) -> GlobalVar:
        var = GlobalVar(name)
        set_slot(var, "_struct_info", getattr(func, "struct_info", None))
        return var

    @property
    def struct_info(self) -> Any:
        return getattr(self, "_struct_info", None)

    def __call__(self, *args: Any) -> Any:
        """A call in a graph, unless it is of a kernel and with numbers alone."""
        if args and hasattr(args[0], "call_class"):  # another dialect says what its calls are
            return args[0].call_class(self, args)
        root = lazy_names("tensormill")  # both dialects stand on this package
        is_in_graph = self.struct_info is not None or any(hasattr(a, "struct_info") for a in args)
        return root("relax").Call(self, args) if is_in_graph else root("tir").call_tir(self, *args)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GlobalVar) and other.name_hint == self.name_hint

    def __hash__(self) -> int:
        return hash(self.name_hint)


@node
class Module(Node):
    """The content of an IRModule at one moment, for the machinery that works on nodes."""

    functions: Mapping[str, BaseFunc]
    attrs: Mapping[str, Any]


@internal("as_node")
class IRModule(Printable):
    """The one mutable container of the IR. A pass returns a new module and keeps its input."""

    def __init__(
        self,
        functions: Mapping[Any, BaseFunc] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self._functions: dict[str, BaseFunc] = {}
        self.attrs = dict(attrs or {})
        self.update(functions or {})

    @staticmethod
    def from_expr(expr: Any, functions: Mapping[Any, BaseFunc] | None = None) -> IRModule:
        name = expr.attrs.get("global_symbol", "main") if isinstance(expr, BaseFunc) else "main"
        return IRModule({**(functions or {}), name: expr})

    def script(self, **options: Any) -> str:
        text = self._own_text()
        return text(self) if text else super().script(**options)

    def astext(self, show_meta_data: bool = True, annotate: Any = None) -> str:
        text = self._own_text()
        return text(self, show_meta_data, annotate) if text else self.script()

    def draw(self) -> Any:
        """A drawing of the graph functions, which a notebook shows and `save` writes."""
        return lazy_names("tensormill")("draw_graph")(self)  # which stands on this package

    def _own_text(self) -> Any:
        """A function that has no form in TVMScript says how its module prints."""
        texts = (getattr(func, "module_text", None) for func in self._functions.values())
        return next(filter(None, texts), None)

    @property
    def functions(self) -> dict[GlobalVar, BaseFunc]:
        return {GlobalVar.of(name, func): func for name, func in self._functions.items()}

    def functions_of(self, kind: type[F]) -> dict[str, F]:
        """The functions that are instances of `kind`, by name."""
        return {name: func for name, func in self._functions.items() if isinstance(func, kind)}

    def clone(self) -> IRModule:
        return IRModule(self._functions, self.attrs)

    def as_node(self, order: Iterable[str] | None = None) -> Module:
        return Module({name: self[name] for name in order or self}, self.attrs)

    def functions_items(self) -> list[tuple[GlobalVar, BaseFunc]]:
        return list(self.functions.items())

    def get_global_vars(self) -> list[GlobalVar]:
        return list(self.functions)

    def get_global_var(self, name: str) -> GlobalVar:
        return GlobalVar.of(name, self[name])

    def update(self, other: IRModule | Mapping[Any, BaseFunc]) -> None:
        if not isinstance(other, IRModule | Mapping):
            raise InvalidTypeError(f"expected a dict of functions, not a {type(other).__name__}")
        for key in other:
            self[key] = other[key]

    def update_func(self, var: str | GlobalVar, func: BaseFunc) -> None:
        self[var] = func

    def get_attr(self, attr_key: str) -> Any:
        return self.attrs.get(attr_key)

    def with_attr(self, attr_key: str, attr_value: object) -> IRModule:
        return IRModule(self._functions, {**self.attrs, attr_key: attr_value})

    def __getitem__(self, key: str | GlobalVar) -> Any:
        name = _name(key)
        if name not in self._functions:
            hint = did_you_mean(name, self._functions)
            raise InvalidValueError(f"the module has no function {name!r}", hint=hint)
        return self._functions[name]

    def __setitem__(self, key: str | GlobalVar, func: BaseFunc) -> None:
        if hasattr(func, "as_function"):  # an expression, which stands for a function of its inputs
            func = func.as_function()
        if not isinstance(func, BaseFunc):
            raise InvalidTypeError(
                f"{_name(key)!r} must be a function of the IR, not a {type(func).__name__}"
            )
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
    name = getattr(key, "name_hint", key)
    if not isinstance(name, str):
        raise InvalidTypeError(f"the name of a function is a string or a GlobalVar, not {key!r}")
    return name


@expression.register
def _(var: GlobalVar, printer: Printer) -> str:
    known = printer.functions.get(var.name_hint)
    if known and printer.knows(printer.functions):  # the function has its own name for the module
        return f"{printer.name(printer.functions, '')}.{known[0].partition('.')[2]}"
    if known or not printer.is_in_function:
        return known[0] if known else f"Module.{identifier(var.name_hint)}"
    return printer.call("I.GlobalVar", var.name_hint)


@exact.register
def _(var: GlobalVar, printer: Printer) -> Any:
    return Text(printer.call("I.GlobalVar", var.name_hint))


@statement.register
def _(mod: IRModule, printer: Printer) -> None:
    title = identifier(printer.own_name) if printer.own_name else "Module"
    spellings: dict[str, str] = {}
    taken = {name for name in mod if identifier(name) == name}
    for name in mod:
        spellings[name] = name if identifier(name) == name else unused_name(identifier(name), taken)
        taken.add(spellings[name])
        printer.functions[name] = f"{title}.{spellings[name]}", mod[name]
    printer.line("@I.ir_module")
    with printer.indented(f"class {title}"):
        if mod.attrs:
            printer.line(printer.call("I.module_attrs", exact(mod.attrs, printer)))
        for position, name in enumerate(mod):
            if position:
                printer.line("")
            statement.dispatch(type(mod[name]))(mod[name], printer, name, spellings[name])

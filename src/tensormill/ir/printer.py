"""The core of the TVMScript printer: lines, indentation and names.

Each IR registers how its own nodes print, with `expression.register` and `statement.register`.
"""

from __future__ import annotations

import importlib
import keyword
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from functools import singledispatch
from typing import Any

import numpy as np

from tensormill.base import limits
from tensormill.base.errors import InvalidValueError, UnsupportedError, did_you_mean
from tensormill.ir import notebook
from tensormill.ir.depth import written_length

_RESERVED = frozenset({"T", "R", "I", "Module", "metadata", "range", "float", *keyword.kwlist})
_PREFIXES = {"tir_prefix": "T", "ir_prefix": "I", "relax_prefix": "R"}
_STRING_OR_PREFIX = re.compile(r'"(?:[^"\\]|\\.)*"|(?<![\w.])[TIR](?=\.)')
# TVM's options that only choose between two spellings of the same program.
_HINTS = (
    "module_alias", "buffer_dtype", "int_dtype", "float_dtype", "verbose_expr",
    "show_all_struct_info", "num_context_lines",
)  # fmt: skip


class Printable:
    """Something that shows itself as TVMScript."""

    __slots__ = ()

    def script(
        self,
        *,
        name: str | None = None,
        indent_spaces: int = 4,
        print_line_numbers: bool = False,
        syntax_sugar: bool = True,
        show_meta: bool = False,
        show_derived: bool = True,
        **options: Any,
    ) -> str:
        """`show_meta` includes the large constants, without which the text cannot be parsed.

        Without `show_derived`, the text has no `T.reads` and `T.writes`, and is not checked for
        being well formed, which makes it shorter and quicker.
        `options` may also give `tir_prefix`, `ir_prefix` and `relax_prefix`.
        """
        for key, value in options.items():
            if value and key not in (*_PREFIXES, *_HINTS):
                hint = did_you_mean(
                    key, [*_PREFIXES, *_HINTS, "name", "indent_spaces", "show_meta"]
                )
                raise UnsupportedError(f"the printer has no option {key!r}", hint=hint)
        if indent_spaces < 1:
            raise InvalidValueError(f"indent_spaces must be at least 1, not {indent_spaces}")
        prefixes = {old: options[key] for key, old in _PREFIXES.items() if key in options}
        printer = Printer(name, " " * indent_spaces, syntax_sugar, prefixes.values())
        printer.shows_derived = show_derived
        statement(self, printer)
        lines = printer.lines
        if prefixes:
            lines = [_STRING_OR_PREFIX.sub(lambda m: prefixes.get(m[0], m[0]), x) for x in lines]
        if printer.metadata and show_meta:
            lines = [_metadata_line(printer), "", *lines]
        elif printer.metadata and len(lines) > 1:
            lines = [*lines, "", "# The metadata is left out: show_meta=True includes it."]
        if print_line_numbers:
            width = len(str(len(lines)))
            lines = [f"{number:>{width}} {line}" for number, line in enumerate(lines, 1)]
        return "\n".join(lines)

    def show(self, style: str | None = None, black_format: Any = None, **options: Any) -> None:
        """Print `script(**options)`. A notebook highlights it, in a `style` of Pygments.

        `black_format` is a hint.
        """
        notebook.show(self.script(**options), style)

    def _repr_html_(self) -> str:
        return notebook.highlighted(self.script())

    def __repr__(self) -> str:
        return self.script()


def _metadata_line(printer: Printer) -> str:
    formats = importlib.import_module("tensormill.ir.json_format")  # which stands on this module
    nodes = [node for kind in printer.metadata.values() for _, node in kind.values()]
    text = formats.save_json(formats.Metadata(nodes))
    return f"metadata = {printer.call('tvm.ir.load_json', text)}"


def metadata_key(node: object) -> str:
    return f"{type(node).__module__.removeprefix('tensormill.')}.{type(node).__name__}"


class Text(str):
    """Script that is finished, as opposed to a string in it."""


class Printer:
    def __init__(
        self,
        own_name: str | None = None,
        indent: str = "    ",
        uses_sugar: bool = True,
        taken: Iterable[str] = (),
    ) -> None:
        self.own_name = own_name  # what the user calls the function or module
        self.uses_sugar = uses_sugar
        self._is_measured = False  # whether it is inside an expression
        self.shows_derived = True  # what an analysis finds, and the parser would find again
        self.is_in_function = False  # if not, the text is a fragment, and declares nothing
        self.lines: list[str] = []
        self.metadata: dict[str, dict[int, tuple[int, object]]] = {}  # see `stored`
        self.functions: dict[str, tuple[str, Any]] = {}  # of the module: text and function by name
        self.notes: dict[Any, Any] = {}  # what a declaration leaves for the uses of its variable
        self._indent = indent
        self._depth = 0
        self._names: dict[int, str] = {}
        self._taken: set[str] = {*taken, own_name or ""}

    @contextmanager
    def function(self) -> Iterator[None]:
        outer, self.is_in_function = self.is_in_function, True
        yield
        self.is_in_function = outer

    def line(self, text: str) -> None:
        self.lines.append(self._indent * self._depth + text if text else "")

    @contextmanager
    def indented(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth += 1
        before = len(self.lines)
        yield
        if len(self.lines) == before:
            self.line("pass")
        self._depth -= 1

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Names that are given inside are free again afterwards."""
        outer = len(self._names)
        yield
        while len(self._names) > outer:
            self._taken.discard(self._names.popitem()[1])

    def knows(self, variable: object) -> bool:
        return id(variable) in self._names

    def name(self, variable: object, hint: str) -> str:
        """The identifier of `variable`; on first sight, an unused one close to `hint`."""
        if not self.knows(variable):
            self._names[id(variable)] = unused_name(identifier(hint), self._taken)
            self._taken.add(self._names[id(variable)])
        return self._names[id(variable)]

    def alias(self, variable: object, text: str) -> None:
        """Print `variable` as `text`, which is not a name of its own."""
        self._names[id(variable)] = text

    def stored(self, node: object) -> str:
        """A reference to `node`, which has no text of its own, in the table of metadata."""
        kind = self.metadata.setdefault(key := metadata_key(node), {})
        number, _ = kind.setdefault(id(node), (len(kind), node))
        return f"metadata[{self.text(key)}][{number}]"

    def text(self, value: Any) -> str:
        if self._is_measured or not hasattr(value, "_depth"):
            return expression(value, self)
        # What an expression shares is written out, which may double it at each level.
        limits.PRINTED.require(written_length(value, limits.PRINTED.most), value.span)
        self._is_measured = True
        try:
            return expression(value, self)
        finally:
            self._is_measured = False

    def listing(self, values: Iterable[object]) -> str:
        return ", ".join(self.text(value) for value in values)

    def name_and_attrs(self, attrs: Mapping[str, Any], name: str | None) -> tuple[str, dict]:
        """The name to print a function under, and the attributes that this does not imply."""
        symbol, shown = attrs.get("global_symbol"), dict(attrs)
        if name is None:
            name = self.own_name or (symbol if isinstance(symbol, str) else "main")
        if isinstance(symbol, str) and symbol == name:
            del shown["global_symbol"]
        return name, shown

    def call(self, callee: str, /, *args: object, **options: object) -> str:
        """`callee(args, options)`, without the options that are None."""
        named = [f"{key}={self.text(value)}" for key, value in options.items() if value is not None]
        return f"{callee}({', '.join([*map(self.text, args), *named])})"

    def emit(self, node: object) -> None:
        statement(node, self)


def identifier(hint: str) -> str:
    """A valid ASCII name that resembles `hint`, which may be any text."""
    name = re.sub(r"\W+", "_", hint, flags=re.ASCII).strip("_") or "v"
    if name[0].isdigit():
        return f"v{name}"
    return f"{name}_" if name in _RESERVED else name


def unused_name(name: str, taken: Collection[str]) -> str:
    """`name`, with a number added if it is taken."""
    if name not in taken:
        return name
    # Starting from the count of names keeps a thousand variables with one hint from colliding.
    number = 1 if f"{name}_99" not in taken else len(taken)
    while f"{name}_{number}" in taken:
        number += 1
    return f"{name}_{number}"


@singledispatch
def expression(value: object, printer: Printer) -> str:
    """The text of a node or a plain value, on one line."""
    match value:
        case Text():
            return str(value)
        case Enum():
            return printer.text(value.value)
        case str():
            return '"{}"'.format(value.encode("unicode_escape").decode().replace('"', r"\""))
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case tuple():
            return f"({printer.listing(value)}{',' * (len(value) == 1)})"
        case list():
            return f"[{printer.listing(value)}]"
        case Mapping():
            pairs = (f"{printer.text(key)}: {printer.text(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        case Printable():
            fields = {field.name: getattr(value, field.name) for field in value.node_fields}  # type: ignore[attr-defined]
            return printer.call(type(value).__name__, **fields)
    return repr(value)


@singledispatch
def exact(value: Any, printer: Printer) -> Any:
    """`value` for a place that converts nothing, where a constant node differs from a number."""
    if isinstance(value, Mapping):
        return {key: exact(item, printer) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(exact(item, printer) for item in value)
    return value.item() if isinstance(value, np.generic) else value


@singledispatch
def statement(node: object, printer: Printer) -> None:
    """Add the lines of `node` to `printer`."""
    printer.line(printer.text(node))

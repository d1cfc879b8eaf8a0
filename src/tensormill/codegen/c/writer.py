"""Writing the text of a C-family module: its declarations, and the lines of a function."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from string import Template
from typing import NamedTuple

from tensormill.base.dtype import FLOAT16, DataType
from tensormill.codegen.c import helpers
from tensormill.codegen.c.dialect import Dialect
from tensormill.codegen.c.names import Names, is_free, mangled, string_literal
from tensormill.runtime.abi import SHOWN_VALUES

Bounds = tuple[int, int]


class Binding(IntEnum):
    """How tightly an expression holds together."""

    LITERAL = 0
    NAME = 1
    POSTFIX = 2
    PREFIX = 3
    PRODUCT = 4
    SUM = 5
    COMPARISON = 6
    LOOSE = 7


class Code(NamedTuple):
    """One lane of a value: an expression with no effect."""

    text: str
    binding: Binding = Binding.NAME
    bounds: Bounds | None = None  # of an integer, if they are narrower than its type's

    def __str__(self) -> str:
        return self.text

    def within(self, loosest: Binding) -> str:
        return self.text if self.binding <= loosest else f"({self.text})"


def applied(function: str, *args: object) -> Code:
    return Code(f"{function}({', '.join(map(str, args))})", Binding.POSTFIX)


def converted(type_name: str, code: Code, bounds: Bounds | None = None) -> Code:
    return Code(f"({type_name}){code.within(Binding.PREFIX)}", Binding.PREFIX, bounds)


def integer_literal(dialect: Dialect, dtype: DataType, number: int) -> Code:
    """A small int64 is written without a suffix, and so has the type int."""
    suffix = "" if dtype.is_signed and abs(number) < 2**31 else dialect.literal_suffixes.get(dtype)
    text = f"{number}{suffix or ''}"
    if dtype.is_bool:
        text = "true" if number else "false"
    elif number == dtype.limits[0] and number < -(2**16):
        text = f"({number + 1}{suffix or ''} - 1)"  # its negation has no literal
    return Code(text, Binding.LITERAL, (number, number))


class ModuleWriter:
    def __init__(self, dialect: Dialect, has_fma: bool) -> None:
        self.dialect = dialect
        self.has_fma = has_fma
        self.functions: dict[str, str] = {}  # the identifier of each function that is defined
        self.imported = ""  # C that the functions bring along
        self.provided: set[str] = set()  # the functions that it or the preamble defines
        self.prototypes: list[str] = []
        self.definitions: list[str] = []
        self._externals: dict[str, str] = {}
        self.helpers: dict[str, str] = {}  # each comes after those that it uses

    def external(self, symbol: str, result: str, parameters: Sequence[str]) -> str:
        """Declare a function that lies outside, and give the identifier to call it by."""
        if symbol in self.provided:
            return symbol
        signature = f"({', '.join(parameters) or 'void'})"
        plain = f"{result} {symbol}{signature};"
        is_usable = is_free(symbol, self.dialect) or symbol.startswith("tm_function_")
        is_ours = symbol in helpers.LIBC or symbol == "context"
        if is_usable and not is_ours and self._externals.setdefault(symbol, plain) == plain:
            return symbol
        # The name is no identifier, or is declared with other types.
        name = f"tm_extern_{mangled(symbol)}_{mangled(result + signature)}"
        self._externals[name] = f"{result} {name}{signature} __asm__({string_literal(symbol)});"
        return name

    def support(self, name: str) -> str:
        if name not in self.helpers:
            text = helpers.SUPPORT[name]
            for callee in re.findall(r"(\w+)\(", text):
                if callee in helpers.LIBC:
                    self._externals[callee] = helpers.LIBC[callee]
                elif callee in helpers.SUPPORT and callee != name:
                    self.support(callee)
            self.helpers[name] = f"{self.dialect.helper_qualifier} {text}"
        return name

    def operation(self, kind: str, operand: DataType, result: DataType) -> str:
        """Define one of `helpers.OPERATIONS` for these dtypes, and give its identifier."""
        name = f"tm_{kind}_{operand}" + (f"_to_{result}" if result is not operand else "")
        name = f"tm_{kind}" if FLOAT16 in (operand, result) else name  # it only converts
        if name not in self.helpers:
            type_of, (parameters, body) = (
                self.dialect.type_of,
                self.dialect.operation(kind, operand),
            )
            least, greatest = (integer_literal(self.dialect, result, n) for n in result.limits)
            text = f"{self.dialect.helper_qualifier} $R {name}({parameters}) {{\n  {body}\n}}"
            self.helpers[name] = Template(text).substitute(
                T=type_of(operand), R=type_of(result), U=type_of(DataType(f"uint{operand.bits}")),
                W=type_of(DataType(f"uint{max(operand.bits, 32)}")), bits=operand.bits,
                least=least, greatest=greatest,
            )  # fmt: skip
        return name

    def structures(self) -> str:
        return helpers.structures()

    def tidied(self, parameters: Sequence[str], lines: list[str]) -> list[str]:
        """The body of a function, as it is printed."""
        return lines

    def text(self) -> str:
        parts = [
            self.dialect.preamble.rstrip(),
            self.imported,
            self.structures(),
            "\n".join(self._externals.values()),
            *self.helpers.values(),
            "\n".join(self.prototypes),
            *self.definitions,
        ]
        return "\n\n".join(filter(None, parts)) + "\n"


class FunctionWriter:
    """One function that takes the context and returns a status."""

    def __init__(self, module: ModuleWriter, callees: Iterable[str]) -> None:
        self.module = module
        self.dialect = module.dialect
        self.names = Names(module.dialect, ["context", *module.provided, *callees])
        self.prologue: list[str] = []
        self.lines: list[str] = []

    def do(self, line: str) -> None:
        self.lines.append(line)

    def define(self, hint: str, type_name: str, code: Code) -> Code:
        name = self.names.fresh(hint)
        declared = f"{type_name} const" if type_name.endswith("*") else f"const {type_name}"
        self.do(f"{declared} {name} = {code};")
        return Code(name, Binding.NAME, code.bounds)

    def pinned(self, dtype: DataType, code: Code) -> Code:
        """The value that `code` has now, in a form that costs nothing to repeat."""
        if code.binding <= Binding.NAME:
            return code
        return self.define("t", self.dialect.type_of(dtype), code)

    @contextmanager
    def aside(self) -> Iterator[list[str]]:
        """What the body writes goes to a list, to become a block."""
        outer, self.lines = self.lines, []
        with self.names.block():
            yield self.lines
        self.lines = outer

    def block(self, head: str, lines: Sequence[str], otherwise: Sequence[str] = ()) -> None:
        self.lines += [f"{head} {{".lstrip(), *indented(lines)]
        if otherwise:
            self.lines += ["} else {", *indented(otherwise)]
        self.do("}")

    def failure(self, message: str, *shown: Code) -> str:
        """The statement that records a failure and returns."""
        padding = ["0"] * (SHOWN_VALUES - len(shown))
        fail = self.module.support("tensormill_fail")
        return f"return {applied(fail, 'context', string_literal(message), *shown, *padding)};"


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]

"""Writing the lines of one WGSL function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tensormill.codegen.c.names import Names
from tensormill.codegen.c.writer import Binding, Code, indented
from tensormill.codegen.wgsl.words import WGSL


def infix(a: Code, symbol: str, b: Code) -> Code:
    if symbol in ("*", "/", "%", "+", "-"):
        binding = Binding.SUM if symbol in "+-" else Binding.PRODUCT
        return Code(f"{a.within(binding)} {symbol} {b.within(Binding(binding - 1))}", binding)
    if symbol in ("&", "|", "^", "<<", ">>"):
        return Code(
            f"{a.within(Binding.PREFIX)} {symbol} {b.within(Binding.PREFIX)}", Binding.LOOSE
        )
    # Without the brackets, `f(a < b, c > d)` would be read as a template.
    return Code(f"({a.within(Binding.SUM)} {symbol} {b.within(Binding.SUM)})", Binding.POSTFIX)


def negated(condition: Code) -> Code:
    return Code(f"!{condition.within(Binding.PREFIX)}", Binding.PREFIX)


def member(code: Code, name: str) -> Code:
    return Code(f"{code.within(Binding.POSTFIX)}.{name}", Binding.POSTFIX)


def integer(number: int, suffix: str = "") -> Code:
    text = "i32(-2147483648)" if number == -(2**31) else f"{number}{suffix}"
    return Code(text, Binding.LITERAL, (number, number))


def unsigned(number: int) -> Code:
    return integer(number, "u")


class Writer:
    def __init__(self) -> None:
        self.names = Names(WGSL, [])
        self.lines: list[str] = []

    def do(self, line: str) -> None:
        self.lines.append(line)

    def define(self, hint: str, code: Code) -> Code:
        name = self.names.fresh(hint)
        self.do(f"let {name} = {code};")
        return Code(name)

    def pinned(self, code: Code) -> Code:
        """The value that `code` has now, in a form that costs nothing to repeat."""
        return code if code.binding <= Binding.NAME else self.define("t", code)

    def at_run_time(self, code: Code) -> Code:
        """An operation on constants alone is an error in WGSL if it overflows."""
        return self.define("t", code) if code.binding is Binding.LITERAL else code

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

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


def _reads_memory(code: Code) -> bool:
    return "[" in code.text


class Writer:
    def __init__(self) -> None:
        self.names = Names(WGSL, [])
        self.lines: list[str] = []
        # Not every driver sees that a value is computed or loaded twice.
        self._held: dict[tuple[str, int | None], Code] = {}
        self._changes = 0  # of the memory that threads share, as far as this thread may see them

    def do(self, line: str) -> None:
        self.lines.append(line)

    def define(self, hint: str, code: Code) -> Code:
        name = self.names.fresh(hint)
        self.do(f"let {name} = {code};")
        return Code(name)

    def pinned(self, code: Code) -> Code:
        """The value that `code` has now, in a form that costs nothing to repeat."""
        if code.binding <= Binding.NAME:
            return code
        return self.define("t", code) if _reads_memory(code) else self._named(code, None)

    def settled(self, code: Code) -> Code:
        """The same, but only so that no store changes it."""
        return self.pinned(code) if _reads_memory(code) else code

    def fetched(self, cell: Code) -> Code:
        """What a cell of a tensor or of shared memory holds now. Its index is `settled`."""
        return self._named(cell, self._changes)

    def note_change(self) -> None:
        self._changes += 1

    def _named(self, code: Code, moment: int | None) -> Code:
        if (code.text, moment) not in self._held:
            self._held[code.text, moment] = self.define("t", code)
        return self._held[code.text, moment]

    def at_run_time(self, code: Code) -> Code:
        """An operation on constants alone is an error in WGSL if it overflows."""
        return self._named(code, None) if code.binding is Binding.LITERAL else code

    @contextmanager
    def aside(self) -> Iterator[list[str]]:
        """What the body writes goes to a list, to become a block."""
        outer, count, self.lines = self.lines, len(self._held), []
        with self.names.block():
            yield self.lines
        self.lines = outer
        while len(self._held) > count:
            self._held.popitem()

    @contextmanager
    def repeatedly(self) -> Iterator[None]:
        self.note_change()  # an earlier round may have made one
        with self.aside() as lines:
            yield
        self.block("loop", lines)

    def block(self, head: str, lines: Sequence[str], otherwise: Sequence[str] = ()) -> None:
        self.lines += [f"{head} {{".lstrip(), *indented(lines)]
        if otherwise:
            self.lines += ["} else {", *indented(otherwise)]
        self.do("}")

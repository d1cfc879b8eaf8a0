"""The text of a script, and the Python values that it can see."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import linecache
import re
from collections.abc import Container, Iterator
from types import CodeType, FrameType
from typing import Any

from tensormill.base.errors import DiagnosticError
from tensormill.base.memo import cached_property
from tensormill.ir import Span

Definition = ast.FunctionDef | ast.ClassDef


class Source:
    """A whole file, notebook cell or string, parsed."""

    def __init__(self, name: str, text: str) -> None:
        self.name, text = name, text.removeprefix("\ufeff")
        self.lines = re.split(r"\r\n|\r|\n", text)
        # Indented text is parsed under a header, since dedenting would change its strings.
        first = next((line for line in self.lines if line.strip()[:1] not in ("", "#")), "")
        self._skipped = int(first.lstrip("\f")[:1].isspace())
        try:
            tree = ast.parse("if 1:\n" * self._skipped + text)
        except SyntaxError as error:
            line = min(max((error.lineno or 1) - self._skipped, 1), len(self.lines))
            column = error.offset or 1
            at = Span(name, line, line, column, column + 1, self.lines[line - 1])
            raise DiagnosticError(error.msg, at=at) from None
        except (RecursionError, MemoryError, ValueError) as error:
            raise DiagnosticError(f"Python cannot read this: {error}", at=Span(name)) from None
        self.body = tree.body
        if self._skipped:
            self.body = [*tree.body[0].body, *tree.body[1:]]  # type: ignore[attr-defined]

    def span(self, node: Any) -> Span:
        line, end_line = node.lineno - self._skipped, node.end_lineno - self._skipped
        text = self.lines[line - 1]
        end = _column(self.lines[end_line - 1], node.end_col_offset)
        return Span(self.name, line, end_line, _column(text, node.col_offset), end, text)

    @cached_property
    def definitions(self) -> list[Definition]:
        return list(_definitions(self.body))

    def lost_names(self, node: Definition, known: Container[str]) -> set[str]:
        """What the signatures in `node` take from the functions round it, and is not `known`.

        A closure does not hold a name that only annotations use. So such a name is gone once its
        function has returned, and a global namesake must not be taken for it.
        """
        used = {
            each.id
            for func in _definitions([node])
            if isinstance(func, ast.FunctionDef)
            for part in filter(None, (func.args, func.returns))
            for each in ast.walk(part)
            if isinstance(each, ast.Name) and each.id not in known
        }
        outer = (
            each
            for each in (self.definitions if used else ())
            if isinstance(each, ast.FunctionDef)
            and each.lineno < node.lineno <= (each.end_lineno or 0)
        )
        return used & {name for func in outer for name in _local_names(func)}

    def class_at(self, name: str, line: int) -> ast.ClassDef | None:
        """The innermost class called `name` that holds `line`."""
        classes = [d for d in self.definitions if isinstance(d, ast.ClassDef) and d.name == name]
        holding = [each for each in classes if first_line(each) <= line <= (each.end_lineno or 0)]
        return holding[-1] if holding else None


def _definitions(nodes: Any) -> Iterator[Definition]:
    for node in nodes:
        if isinstance(node, Definition):
            yield node
        if not isinstance(node, ast.expr):
            yield from _definitions(ast.iter_child_nodes(node))


@functools.lru_cache(maxsize=8)
def _local_names(func: ast.FunctionDef) -> set[str]:
    names, declared = set(), set()
    pending: list[ast.AST] = [func.args, *func.body]
    while pending:
        match node := pending.pop():
            case ast.arg(arg=name) | ast.Name(id=name, ctx=ast.Store()):
                names.add(name)
            case ast.Global() | ast.Nonlocal():
                declared.update(node.names)
            case ast.FunctionDef() | ast.ClassDef() | ast.Lambda() | ast.comprehension():
                pass  # a scope of its own
            case _:
                pending += ast.iter_child_nodes(node)
    return names - declared


def _column(line: str, byte_offset: int) -> int:
    return 1 + (byte_offset if line.isascii() else len(line.encode()[:byte_offset].decode()))


def first_line(node: Definition) -> int:
    return min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])


_parsed = functools.lru_cache(maxsize=8)(Source)


def source_of(code: CodeType, namespace: dict[str, Any]) -> Source:
    linecache.checkcache(code.co_filename)
    return _parsed(code.co_filename, "".join(linecache.getlines(code.co_filename, namespace)))


def no_source(name: str) -> DiagnosticError:
    return DiagnosticError(
        f"cannot find the source of {name!r}",
        hint="define it in a file or a notebook, or give its text to script.from_source",
    )


def find_function(func: Any) -> tuple[Source, ast.FunctionDef]:
    code = func.__code__
    source = source_of(code, func.__globals__)
    for node in source.definitions:
        is_named = isinstance(node, ast.FunctionDef) and node.name == code.co_name
        if is_named and first_line(node) == code.co_firstlineno:
            return source, node  # type: ignore[return-value]
    raise no_source(func.__name__)


def callers() -> Iterator[FrameType]:
    """The running Python frames outside this package, innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__package__") != __package__:
            yield frame
        frame = frame.f_back


def enclosing_frames(code: CodeType) -> Iterator[FrameType]:
    """The running frames whose text holds that of `code`, innermost first."""
    for frame in callers():
        if any(constant is code for constant in frame.f_code.co_consts):
            yield frame
            code = frame.f_code


def local_values(frames: list[FrameType]) -> dict[str, Any]:
    """The local variables of `frames`; the first frame's win."""
    local = (frame for frame in reversed(frames) if frame.f_locals is not frame.f_globals)
    return {name: value for frame in local for name, value in frame.f_locals.items()}


def closure_values(func: Any) -> dict[str, Any]:
    values = {}
    for name, cell in zip(func.__code__.co_freevars, func.__closure__ or ()):
        with contextlib.suppress(ValueError):  # the variable has no value yet
            values[name] = cell.cell_contents
    return values


def captured_by(func: Any) -> dict[str, Any]:
    """What `func` sees now. Only the frames have the names that its annotations alone use."""
    return {**func.__globals__, **locals_of(func)}


def locals_of(func: Any) -> dict[str, Any]:
    return {**local_values(list(enclosing_frames(func.__code__))), **closure_values(func)}

"""The parser's core: scopes, dispatch to a dialect, and errors that point at the source."""

from __future__ import annotations

import ast
import builtins
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tensormill.base.errors import DiagnosticError, TVMError, did_you_mean
from tensormill.ir import Span
from tensormill.script.ir_builder import IRBuilder
from tensormill.script.parser.evaluator import PYTHON
from tensormill.script.parser.source import Definition, Source

Handler = Callable[["Parser", Any], Any]

running: ContextVar[Parser | None] = ContextVar("parser", default=None)


@dataclass(frozen=True)
class Dialect:
    """What the syntax means in one kind of function.

    `expressions` overrides Python's meaning. `define` builds a function from its definition and
    its decorator's options, and `declare` tells the module of it first, and returns its GlobalVar.
    """

    name: str
    statements: Mapping[type, Handler]
    expressions: Mapping[type, Handler] = field(default_factory=dict)
    define: Any = None
    declare: Any = None


@dataclass(frozen=True)
class Unusable:
    """What a name is bound to when using it is an error."""

    message: str
    hint: str | None = None


def with_globals(
    source: Source, node: Definition, local: Mapping[str, Any], outermost: Mapping[str, Any]
) -> dict[str, Any]:
    """All that a definition sees, given the values of the functions round it."""
    lost = {
        name: Unusable(
            f"{name!r} belongs to a function that has returned, and only an annotation uses it",
            "use it in the body too, or pass it to the function that applies the decorator",
        )
        for name in source.lost_names(node, local)
    }
    return {**outermost, **lost, **local}


@dataclass
class Scope:
    is_loop: bool = False
    is_function: bool = False
    names: dict[str, Any] = field(default_factory=dict)
    read_from_outside: set[str] = field(default_factory=set)


class Parser:
    def __init__(self, source: Source, captured: Mapping[str, Any], dialect: Dialect) -> None:
        self.source, self.captured, self.dialect = source, captured, dialect
        self.builder = IRBuilder.current()
        self.scopes = [Scope()]
        self.annotations: Mapping[str, Any] = {}  # those that Python has evaluated already
        self.checks_functions = True
        self.is_macro = False
        self._ended: dict[str, Any] = {}  # the names whose scope has ended

    @contextmanager
    def speaking(self, dialect: Dialect) -> Iterator[None]:
        outer, self.dialect = self.dialect, dialect
        token = running.set(self)
        try:
            yield
        finally:
            self.dialect = outer
            running.reset(token)

    @contextmanager
    def scope(self, is_loop: bool = False, is_function: bool = False) -> Iterator[None]:
        self.scopes.append(Scope(is_loop, is_function))
        try:
            yield
        finally:
            self._ended.update(self.scopes.pop().names)

    def define(self, name: str, value: object) -> None:
        self.scopes[-1].names[name] = value

    def reassign(self, name: str, hint: str) -> None:
        """Note an assignment to `name` in a body that runs later, if at all.

        It only hides an outer `name`, where a reader of Python expects an update. So that is
        refused wherever the difference would show.
        """
        is_carried = False
        for scope in reversed(self.scopes):
            if name in scope.names and scope is not self.scopes[-1]:
                if is_carried:
                    raise DiagnosticError(f"a loop cannot update {name!r}", hint=hint)
                message = f"{name!r} is assigned again at {self.builder.span}, in an inner block"
                scope.names[name] = Unusable(message, hint)
            if name in scope.names or scope.is_function:
                return
            is_carried |= scope.is_loop and name in scope.read_from_outside

    def visible(self) -> Mapping[str, Any]:
        inner_first: list[Any] = [scope.names for scope in reversed(self.scopes)]
        return ChainMap(*inner_first, self.captured, vars(builtins))  # type: ignore[arg-type]

    def lookup(self, name: str) -> Any:
        for scope in reversed(self.scopes):
            if name in scope.names:
                return _usable(scope.names[name])
            scope.read_from_outside.add(name)
        if name in self.captured:
            return _usable(self.captured[name])
        if name in self._ended:
            raise DiagnosticError(
                f"{name!r} is not defined here", hint="a name ends with the indented block it is in"
            )
        if hasattr(builtins, name):
            return getattr(builtins, name)
        own = [name for scope in self.scopes for name in scope.names]
        hint = did_you_mean(name, own) or did_you_mean(name, self.visible())
        raise DiagnosticError(f"{name!r} is not defined", hint=hint)

    def span(self, node: ast.AST) -> Span:
        return self.source.span(node)

    def error(self, node: ast.AST, message: str, hint: str | None = None) -> DiagnosticError:
        return DiagnosticError(message, at=self.span(node), hint=hint)

    @contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        """What the body builds, and what it raises, points at `node`."""
        outer, self.builder.span = self.builder.span, self.span(node)
        try:
            yield
        except Exception as error:
            raise self._diagnosed(error, node) from _cause(error)
        finally:
            self.builder.span = outer

    def _diagnosed(self, error: Exception, node: ast.AST) -> DiagnosticError:
        if isinstance(error, RecursionError):
            return self.error(node, "this is nested too deeply", "does a macro call itself?")
        if not isinstance(error, TVMError):
            return self.error(node, f"{type(error).__name__}: {error}")
        at = error.at if isinstance(error.at, Span) and error.at.text else self.span(node)
        return DiagnosticError(error.message, at=at, hint=error.hint and error.filled(error.hint))

    def eval(self, node: ast.expr) -> Any:
        handler = self.dialect.expressions.get(type(node)) or PYTHON.get(type(node))
        try:
            if handler is None:
                raise DiagnosticError(f"a script cannot use this expression ({_kind(node)})")
            return handler(self, node)
        except Exception as error:
            raise self._diagnosed(error, node) from _cause(error)

    def visit(self, body: Sequence[ast.stmt]) -> None:
        for node in body:
            with self.at(node):
                handler = self.dialect.statements.get(type(node))
                if handler is None:
                    raise DiagnosticError(f"{self.dialect.name} has no `{_kind(node)}` statement")
                handler(self, node)

    def bind(self, target: ast.expr, value: Any, bind_one: Callable[[Any, Any], None]) -> None:
        """Unpack `value` over `target` as Python does, and call `bind_one` on each pair."""
        if not isinstance(target, ast.Tuple | ast.List):
            with self.at(target):
                bind_one(target, value)
            return
        if not hasattr(value, "__iter__"):
            value = [value]
        items, targets = list(value), target.elts
        for position, each in enumerate(targets):
            if isinstance(each, ast.Starred) and len(items) >= len(targets) - 1:
                end = len(items) - (len(targets) - 1 - position)
                items[position:end] = [items[position:end]]
        if len(items) != len(targets):
            raise self.error(target, f"{len(targets)} names are given {len(items)} values")
        for each, item in zip(targets, items):
            self.bind(each.value if isinstance(each, ast.Starred) else each, item, bind_one)

    def bind_python(self, target: ast.expr, value: Any) -> None:
        """An assignment with Python's meaning."""
        self.bind(target, value, lambda name, item: self.define(self.name_of(name), item))

    def name_of(self, target: ast.expr) -> str:
        if not isinstance(target, ast.Name):
            raise self.error(target, "a name is needed here")
        return target.id


def _usable(value: Any) -> Any:
    if isinstance(value, Unusable):
        raise DiagnosticError(value.message, hint=value.hint)
    return value


def _cause(error: BaseException) -> BaseException | None:
    """The failure in the user's own Python, if any. Our errors need no traceback under them."""
    return error.__cause__ if isinstance(error, TVMError | RecursionError) else error


def _kind(node: ast.AST) -> str:
    words = {"FunctionDef": "def", "ClassDef": "class", "ImportFrom": "import", "Delete": "del"}
    return words.get(type(node).__name__, type(node).__name__.lower())

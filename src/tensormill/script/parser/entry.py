"""The decorator of a function, such as `T.prim_func`."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tensormill.base.errors import InvalidTypeError, did_you_mean
from tensormill.script.ir_builder import IRBuilder
from tensormill.script.parser.core import Dialect, Parser, with_globals
from tensormill.script.parser.source import Source, find_function, locals_of


@dataclass(frozen=True)
class FunctionDecorator:
    """Parses the function that it decorates. Called with options, it gives another decorator."""

    dialect: Dialect
    options: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self, func: Any = None, **options: Any) -> Any:
        known = list(inspect.signature(self.dialect.define).parameters)[2:]
        for name in options.keys() - known:
            raise InvalidTypeError(f"there is no option {name!r}", hint=did_you_mean(name, known))
        configured = FunctionDecorator(self.dialect, {**self.options, **options})
        if func is None:
            return configured
        if not inspect.isfunction(func):
            raise InvalidTypeError(f"expected a Python function, not a {type(func).__name__}")
        source, node = find_function(func)
        if _is_in_module(source, node):
            return func  # the module parses it, once every function is declared
        with IRBuilder() as builder:
            captured = with_globals(source, node, locals_of(func), func.__globals__)
            parser = Parser(source, captured, self.dialect)
            parser.annotations = func.__annotations__
            configured.define(parser, node)
        return builder.get()

    def declare(self, p: Parser, node: ast.FunctionDef) -> Any:
        with p.speaking(self.dialect), p.at(node), p.scope(is_function=True):
            return self.dialect.declare(p, node, **self.options)

    def define(self, p: Parser, node: ast.FunctionDef) -> None:
        with p.speaking(self.dialect), p.at(node), p.scope(is_function=True):
            self.dialect.define(p, node, **self.options)


def _is_in_module(source: Source, node: ast.FunctionDef) -> bool:
    owners = (d for d in source.definitions if isinstance(d, ast.ClassDef) and node in d.body)
    decorators = (ast.unparse(each) for owner in owners for each in owner.decorator_list)
    return any("ir_module" in text or text.endswith("rewriter") for text in decorators)

"""Modules and whole texts: `@I.ir_module` and `from_source`."""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from tensormill.base.errors import DiagnosticError, InvalidTypeError
from tensormill.script.ir_builder import IRBuilder
from tensormill.script.ir_builder import ir as I
from tensormill.script.parser import source as sources
from tensormill.script.parser.core import Dialect, Parser
from tensormill.script.parser.entry import FunctionDecorator
from tensormill.script.parser.macros import MacroDecorator, decorator_of
from tensormill.script.parser.source import Source

# The names that a text has without importing them, and the module of each.
NAMESPACES = {
    "T": "tensormill.script.tir",
    "tir": "tensormill.script.tir",
    "I": "tensormill.script.ir",
    "ir": "tensormill.script.ir",
    "tvm": "tensormill",
    "tensormill": "tensormill",
}


def _assign(p: Parser, node: ast.Assign) -> None:
    value = p.eval(node.value)
    for target in node.targets:
        p.bind_python(target, value)


def _import(p: Parser, node: ast.Import | ast.ImportFrom) -> None:
    for alias in node.names:
        is_plain = isinstance(node, ast.Import)
        path = alias.name if isinstance(node, ast.Import) else f"{node.module}.{alias.name}"
        root, *rest = path.split(".")
        if root == "__future__":
            continue
        if root not in ("tvm", "tensormill"):
            raise p.error(node, f"a script cannot import {root!r}", "pass it in extra_vars")
        if is_plain and not alias.asname:
            continue
        found = functools.reduce(getattr, rest, importlib.import_module("tensormill"))
        p.define(alias.asname or alias.name, found)


# The statements outside any function, which keep Python's meaning.
_OUTSIDE = Dialect(
    "a script, outside its functions,",
    {
        ast.Assign: _assign,
        ast.Expr: lambda p, node: p.eval(node.value),
        ast.Pass: lambda p, node: None,
        ast.Import: _import,
        ast.ImportFrom: _import,
    },
)


def _function_decorator(p: Parser, node: ast.FunctionDef) -> FunctionDecorator | MacroDecorator:
    decorator = decorator_of(p, node)
    if not isinstance(decorator, FunctionDecorator | MacroDecorator):
        raise p.error(node.decorator_list[0], "expected @T.prim_func or @T.macro")
    return decorator


def _parse_module(p: Parser, node: ast.ClassDef, members: Mapping[str, Any]) -> None:
    """Declare every function and then define each, so that any may call any other."""
    with p.at(node), p.scope(), I.ir_module():
        module, functions = SimpleNamespace(), []
        p.define(node.name, module)
        p.define("cls", module)
        for item in node.body:
            if not isinstance(item, ast.FunctionDef):
                p.visit([item])
            elif isinstance(decorator := _function_decorator(p, item), MacroDecorator):
                decorator.define(p, item)
                setattr(module, item.name, p.lookup(item.name))
            else:
                p.annotations = getattr(members.get(item.name), "__annotations__", {})
                setattr(module, item.name, decorator.declare(p, item))
                functions.append((decorator, item, p.annotations))
        for decorator, item, p.annotations in functions:
            decorator.define(p, item)


def ir_module(mod: type | None = None, check_well_formed: bool = True) -> Any:
    """Parse a class of functions into an IRModule."""
    if mod is None:
        return functools.partial(ir_module, check_well_formed=check_well_formed)
    if not inspect.isclass(mod):
        raise InvalidTypeError(f"I.ir_module decorates a class, not a {type(mod).__name__}")
    caller = next(sources.callers())
    source = sources.source_of(caller.f_code, caller.f_globals)
    node = source.class_at(mod.__name__, caller.f_lineno)
    if node is None:
        raise sources.no_source(mod.__name__)
    frames = [caller, *sources.enclosing_frames(caller.f_code)]
    captured = {**caller.f_globals, **sources.local_values(frames)}
    for member in filter(inspect.isfunction, vars(mod).values()):
        captured.update(sources.closure_values(member))
    with IRBuilder() as builder:
        parser = Parser(source, captured, _OUTSIDE)
        parser.checks_functions = check_well_formed
        _parse_module(parser, node, vars(mod))
    return builder.get()


def from_source(
    program: str, extra_vars: Mapping[str, Any] | None = None, check_well_formed: bool = True
) -> Any:
    """The last function or module that the text `program` defines.

    The text sees `T`, `I` and `extra_vars`. It is code, and can call whatever those lead to.
    """
    if not isinstance(program, str):
        raise InvalidTypeError(f"expected the text of a script, not a {type(program).__name__}")
    captured = {name: importlib.import_module(path) for name, path in NAMESPACES.items()}
    source, result = Source("<str>", program), None
    names: dict[str, Any] = {**captured, **(extra_vars or {})}
    for node in source.body:
        with IRBuilder() as builder:
            p = Parser(source, names, _OUTSIDE)
            p.checks_functions = check_well_formed
            if isinstance(node, ast.ClassDef):
                p.checks_functions &= _module_is_checked(p, node)
                _parse_module(p, node, {})
            elif isinstance(node, ast.FunctionDef):
                _function_decorator(p, node).define(p, node)
            else:
                p.visit([node])
        names.update(p.scopes[0].names)
        if isinstance(node, sources.Definition) and builder.result is not None:
            result = names[node.name] = builder.result
    if result is None:
        raise DiagnosticError("the text defines no @T.prim_func and no @I.ir_module")
    return result


def _module_is_checked(p: Parser, node: ast.ClassDef) -> bool:
    decorator = decorator_of(p, node)
    if getattr(decorator, "func", decorator) is not ir_module:
        raise p.error(node.decorator_list[0], "expected @I.ir_module")
    return getattr(decorator, "keywords", {}).get("check_well_formed", True)

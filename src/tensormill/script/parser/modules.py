"""Modules and whole texts: `@I.ir_module` and `from_source`."""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any
from unicodedata import normalize

from tensormill.base.aliases import lazy_names
from tensormill.base.errors import DiagnosticError, InvalidTypeError
from tensormill.ir import BaseFunc, IRModule
from tensormill.ir.rewriting import children_first
from tensormill.script.ir_builder import IRBuilder
from tensormill.script.ir_builder import ir as I
from tensormill.script.parser import source as sources
from tensormill.script.parser.core import Dialect, Parser, Unusable, with_globals
from tensormill.script.parser.entry import FunctionDecorator
from tensormill.script.parser.liveness import assigned_names
from tensormill.script.parser.macros import MacroDecorator, decorator_of
from tensormill.script.parser.source import Source

# The names that a text has without importing them, and the module of each.
NAMESPACES = {
    "T": "tensormill.script.tir",
    "tir": "tensormill.script.tir",
    "R": "tensormill.script.relax",
    "relax": "tensormill.script.relax",
    "I": "tensormill.script.ir",
    "ir": "tensormill.script.ir",
    "tvm": "tensormill",
    "tensormill": "tensormill",
}
_IS_PYFUNC = "is_pyfunc"
_NO_METADATA = Unusable("the text lacks its metadata", "print it with script(show_meta=True)")


def _assign(p: Parser, node: ast.Assign) -> None:
    value = p.eval(node.value)
    for target in node.targets:
        p.bind_python(target, value)


def _annotated_assign(p: Parser, node: ast.AnnAssign) -> None:
    if node.value is not None:
        p.bind_python(node.target, p.eval(node.value))


def _if(p: Parser, node: ast.If) -> None:
    """A text is read as a file that is imported, so what it would do as a program is left out."""
    if ast.unparse(node.test) != "__name__ == '__main__'":
        raise p.error(node, "outside its functions, a script has only `if __name__ == '__main__'`")
    p.visit(node.orelse)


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
        ast.AnnAssign: _annotated_assign,
        ast.If: _if,
        ast.Expr: lambda p, node: p.eval(node.value),
        ast.Pass: lambda p, node: None,
        ast.Import: _import,
        ast.ImportFrom: _import,
    },
)


def _function_decorator(p: Parser, node: ast.FunctionDef) -> FunctionDecorator | MacroDecorator:
    decorator = decorator_of(p, node)
    if decorator is pyfunc:
        hint = "define the class in a file or a notebook"
        raise p.error(node.decorator_list[0], "a text cannot hold a Python function", hint)
    if not isinstance(decorator, FunctionDecorator | MacroDecorator):
        raise p.error(node.decorator_list[0], "expected @T.prim_func, @R.function or a macro")
    return decorator


def _parse_module(p: Parser, node: ast.ClassDef, members: Mapping[str, Any]) -> None:
    """Declare every function and then define each, so that any may call any other."""
    with p.at(node), p.scope(), I.ir_module() as frame:
        module, functions = SimpleNamespace(), []
        p.define(node.name, module)
        p.define("cls", module)
        for item in node.body:
            if isinstance(item, ast.FunctionDef) and _is_python(item, members):
                message = f"{item.name!r} is a Python function"
                p.define(item.name, Unusable(message, "call it with R.call_py_func"))
            elif not isinstance(item, ast.FunctionDef):
                p.visit([item])
                _adopt_functions(p, item, module)
            elif isinstance(decorator := _function_decorator(p, item), MacroDecorator):
                decorator.define(p, item)
                setattr(module, item.name, p.lookup(item.name))
            else:
                p.annotations = getattr(members.get(item.name), "__annotations__", {})
                setattr(module, item.name, decorator.declare(p, item))
                functions.append((decorator, item, p.annotations))
        for decorator, item, p.annotations in _callees_first(functions):
            decorator.define(p, item)
            name = getattr(module, item.name).name_hint
            setattr(module, item.name, frame.mod.get_global_var(name))  # its result is known now


def pyfunc(func: Any) -> Any:
    """Keep a method of a module as Python. Graphs call it with `R.call_py_func`."""
    if not inspect.isfunction(func):
        raise InvalidTypeError(f"expected a Python function, not a {type(func).__name__}")
    setattr(func, _IS_PYFUNC, True)
    return func


def _is_python(node: ast.FunctionDef, members: Mapping[str, Any]) -> bool:
    """A class that is instantiated may have plain methods too."""
    if hasattr(members.get(node.name), _IS_PYFUNC):
        return True
    has_pyfunc = any(hasattr(each, _IS_PYFUNC) for each in members.values())
    is_wrapped = isinstance(members.get(node.name), property | staticmethod | classmethod)
    return has_pyfunc and (is_wrapped or not node.decorator_list)


def _adopt_functions(p: Parser, node: ast.stmt, module: SimpleNamespace) -> None:
    """`name = function`, in a module, makes a member of a function that exists already."""
    for name in assigned_names([node]):
        with p.at(node):
            if isinstance(value := p.lookup(name), BaseFunc):
                is_public = "global_symbol" in value.attrs
                func = value.with_attr("global_symbol", name) if is_public else value
                p.define(name, value := I.def_function(name, func))
            setattr(module, name, value)


def _callees_first(functions: list[Any]) -> list[Any]:
    """In this order a call knows the callee's result, whether or not that is annotated."""
    by_name = {entry[1].name: entry for entry in functions}

    def callees(entry: Any) -> list[Any]:
        if entry is functions:
            return functions
        members = (each.attr for each in ast.walk(entry[1]) if isinstance(each, ast.Attribute))
        return [by_name[name] for name in members if name in by_name]

    return list(children_first(functions, callees))[:-1]  # type: ignore[arg-type]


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
    local = sources.local_values(frames)
    for member in filter(inspect.isfunction, vars(mod).values()):
        local.update(sources.closure_values(member))
    captured = with_globals(source, node, local, caller.f_globals)
    with IRBuilder() as builder:
        parser = Parser(source, captured, _OUTSIDE)
        parser.checks_functions = check_well_formed
        _parse_module(parser, node, vars(mod))
    methods = [name for name, member in vars(mod).items() if hasattr(member, _IS_PYFUNC)]
    if not (methods or hasattr(mod, "module_of")):
        return builder.get()
    runnable = lazy_names("tensormill.relax")("BasePyModule")  # it stands on the compiler
    return runnable.module_of(mod, builder.get(), methods)


def rewriter(rewriter_mod: Any) -> Any:
    """A rewrite, from a module or a class that has the functions `pattern` and `replacement`."""
    from tensormill.relax.dpl import PatternMatchingRewriter  # a kernel's script needs no Relax

    is_parsed = isinstance(rewriter_mod, IRModule)
    mod: Any = rewriter_mod if is_parsed else ir_module(rewriter_mod)
    return PatternMatchingRewriter.from_module(mod)


def from_source(
    program: str, extra_vars: Mapping[str, Any] | None = None, check_well_formed: bool = True
) -> Any:
    """The last function or module that the text `program` defines.

    The text sees `T`, `R`, `I` and `extra_vars`. It is code, and can call whatever those lead to.
    """
    if not isinstance(program, str):
        hint = "decode bytes, or read a file, first"
        raise InvalidTypeError(
            f"expected the text of a script, not a {type(program).__name__}", hint=hint
        )
    source, result = Source("<str>", program), None
    used = (name for name in NAMESPACES if name in program)  # a kernel's text needs no Relax
    captured = {name: importlib.import_module(NAMESPACES[name]) for name in used}
    # Python reads names in this form, so the micro sign is the letter mu.
    extra = {normalize("NFKC", str(name)): value for name, value in (extra_vars or {}).items()}
    names: dict[str, Any] = {**captured, "metadata": _NO_METADATA, **extra}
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
        raise DiagnosticError("the text defines no @T.prim_func, @R.function or @I.ir_module")
    return result


def _module_is_checked(p: Parser, node: ast.ClassDef) -> bool:
    decorator = decorator_of(p, node)
    if getattr(decorator, "func", decorator) is not ir_module:
        raise p.error(node.decorator_list[0], "expected @I.ir_module")
    return getattr(decorator, "keywords", {}).get("check_well_formed", True)

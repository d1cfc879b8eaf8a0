"""The statements of a `T.prim_func`."""

from __future__ import annotations

import ast
from contextlib import ExitStack
from typing import Any

import numpy as np

from tensormill import tir
from tensormill.base.dtype import HANDLE
from tensormill.base.errors import DiagnosticError
from tensormill.ir import GlobalVar
from tensormill.ir.field_types import require_names
from tensormill.script.ir_builder import IRBuilder, IRBuilderFrame
from tensormill.script.ir_builder import ir as I
from tensormill.script.ir_builder import tir as T
from tensormill.script.ir_builder.base import is_unnamed, meta_var, place
from tensormill.script.ir_builder.tir import buffers, statements, values
from tensormill.script.ir_builder.tir.frames import emit
from tensormill.script.ir_builder.tir.functions import PrimFuncFrame
from tensormill.script.ir_builder.tir.loops import ForFrame
from tensormill.script.parser.core import Dialect, Parser
from tensormill.script.parser.evaluator import OPERATORS, annotation_value, arguments, invoke
from tensormill.script.parser.macros import MacroDecorator, decorator_of
from tensormill.script.parser.tir_expressions import EXPRESSIONS, is_symbolic

_USE_A_BUFFER = "a variable is bound once; keep a value that changes in a T.alloc_buffer((), dtype)"


def _define(
    p: Parser,
    node: ast.FunctionDef,
    private: bool = False,
    check_well_formed: bool = True,
    name: str | None = None,
    implicit_root: bool = True,
) -> None:
    with T.prim_func(private, implicit_root) as frame:
        T.func_name(node.name if name is None else name)
        _signature(p, node)
        p.visit(node.body)
    require_names(frame.func)
    if check_well_formed and p.checks_functions:
        tir.verify_well_formed(frame.func)


def _declare(p: Parser, node: ast.FunctionDef, name: str | None = None, **_: Any) -> GlobalVar:
    with IRBuilder() as builder, T.prim_func():
        _signature(p, node)
    return I.decl_function(node.name if name is None else name, builder.get())


def _signature(p: Parser, node: ast.FunctionDef) -> None:
    given = node.args
    if given.vararg or given.kwarg or given.kwonlyargs or given.defaults:
        raise p.error(node, "the parameters of a T.prim_func are positional, without defaults")
    params = [*given.posonlyargs, *given.args]
    names = {param.arg for param in params}
    made = {}
    # A shape may use a scalar parameter that comes after it.
    for param in sorted(params, key=lambda each: _mentions(each.annotation, names)):
        if param.annotation is None:
            hint = f'write it as {param.arg}: T.Buffer((4,), "float32"), or T.handle or T.int32'
            raise p.error(param, f"the parameter {param.arg!r} needs a type", hint)
        if param.arg in made:
            raise p.error(param, f"two parameters are named {param.arg!r}")
        made[param.arg] = _instance(_annotation(p, param.arg, param.annotation, names))
        p.define(param.arg, place(made[param.arg], p.span(param)))
    for param in params:
        with p.at(param):
            T.arg(param.arg, made[param.arg])
    if node.returns is not None:
        with p.at(node.returns):
            T.func_ret(_annotation(p, "return", node.returns, names))


def _mentions(node: ast.expr | None, names: set[str]) -> bool:
    used = ast.walk(node) if node else ()
    return any(isinstance(each, ast.Name) and each.id in names for each in used)


def _annotation(p: Parser, key: str, node: ast.expr, params: set[str]) -> Any:
    known = p.annotations.get(key, "")
    if not isinstance(known, str) and not _mentions(node, params):
        return known
    with p.at(node):
        return annotation_value(p, node)


def _instance(kind: Any) -> Any:
    """A new variable or buffer of the type `kind`, which other parameters may share."""
    if isinstance(kind, values.ScalarType):
        return kind()
    if isinstance(kind, tir.Var):
        return kind.replace(name="", span=None)
    if isinstance(kind, tir.Buffer):
        offset: Any = kind.elem_offset
        offset = offset.replace() if is_unnamed(offset) else offset
        return kind.replace(data=tir.Var("", HANDLE), elem_offset=offset, span=None)
    return kind


def _name_new(p: Parser, target: ast.expr, value: Any) -> None:
    """Give the name `target` to what a frame or a declaration has made."""
    name = p.name_of(target)
    if isinstance(value, list | tuple):
        for position, item in enumerate(value):
            if is_unnamed(item):
                place(IRBuilder.name(f"{name}_{position}", item), p.span(target))
    made = value.var if isinstance(value, tir.IterVar) else value
    if is_unnamed(made):
        place(IRBuilder.name(name, made), p.span(target))
    p.define(name, value)


def _assign_one(p: Parser, target: ast.expr, value: Any) -> None:
    if isinstance(target, ast.Subscript):
        T.buffer_store(p.eval(target.value), value, p.eval(target.slice))
    elif isinstance(value, IRBuilderFrame):
        _name_new(p, target, _trailing(value))
    elif is_unnamed(value):
        if _is_undeclared_view(p, value):
            buffers.declare(value).enter_trailing()
        _name_new(p, target, value)
    else:
        p.reassign(p.name_of(target), _USE_A_BUFFER)
        if isinstance(value, int | float | np.number | tir.PrimExpr):
            value = T.LetStmt(value).enter_trailing()
        _name_new(p, target, value.value if isinstance(value, meta_var) else value)


def _is_undeclared_view(p: Parser, value: Any) -> bool:
    """Whether `value` is a new `T.Buffer(..., data=...)`."""
    if not (isinstance(value, tir.Buffer) and value.data.name):
        return False
    frame: Any = p.builder.innermost()
    matched = [each.buffer for each in getattr(frame, "match_buffers", ())]
    parameters = getattr(frame, "buffer_map", {}).values()
    return value not in {*matched, *parameters, *getattr(frame, "alloc_buffers", ())}


def _trailing(frame: IRBuilderFrame) -> Any:
    if not frame.may_trail:
        keyword = "for" if isinstance(frame, ForFrame) else "with"
        raise DiagnosticError(f"this needs a body: use it in a `{keyword}` statement")
    return frame.enter_trailing()


def _assign(p: Parser, node: ast.Assign) -> None:
    value = p.eval(node.value)
    if len(node.targets) > 1:
        raise DiagnosticError("a chain of assignments is not supported", hint="write one a line")
    (target,) = node.targets
    is_unpacked = isinstance(target, ast.Tuple | ast.List)
    if is_unpacked and any(isinstance(each, ast.Subscript) for each in ast.walk(target)):
        value = _read_now(value)  # so that `A[i], A[j] = A[j], A[i]` swaps
    p.bind(target, value, lambda name, item: _assign_one(p, name, item))


def _read_now(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_read_now(item) for item in value]
    if not is_symbolic(value):
        return value
    return IRBuilder.name("held", T.LetStmt(value).enter_trailing())


def _annotated(p: Parser, node: ast.AnnAssign) -> None:
    if node.value is None:
        raise DiagnosticError("a variable needs a value", hint="a size is declared n = T.int32()")
    kind, value = p.eval(node.annotation), p.eval(node.value)
    is_declaration = isinstance(value, IRBuilderFrame | meta_var) or is_unnamed(value)
    is_typed = isinstance(kind, values.ScalarType | tir.Var) and not is_declaration
    if is_typed:
        value = T.LetStmt(value, var=_instance(kind))
    with p.at(node.target):
        if is_typed:
            p.reassign(p.name_of(node.target), _USE_A_BUFFER)
        _assign_one(p, node.target, value)


def _augmented(p: Parser, node: ast.AugAssign) -> None:
    value = OPERATORS[type(node.op)](p.eval(node.target), p.eval(node.value))
    with p.at(node.target):
        _assign_one(p, node.target, value)


def _for(p: Parser, node: ast.For) -> None:
    source = node.iter
    with p.at(source):
        if isinstance(source, ast.Call) and p.eval(source.func) is range:
            args, options = arguments(p, source)
            if len(args) == 3:
                options["step"] = args.pop()
            frame = invoke(source, T.serial, args, options)
        else:
            frame = p.eval(source)
    if not isinstance(frame, ForFrame):
        hint = "use range, T.serial, T.grid, T.parallel, T.vectorized, T.unroll or T.thread_binding"
        raise p.error(source, f"a kernel cannot loop over a {type(frame).__name__}", hint)
    _refuse_else(p, node)
    with p.scope(is_loop=True), frame as loop_vars:
        p.bind(node.target, loop_vars, lambda name, var: _name_new(p, name, var))
        p.visit(node.body)


def _while(p: Parser, node: ast.While) -> None:
    _refuse_else(p, node)
    with p.scope(is_loop=True):
        with p.at(node.test):
            frame = T.While(p.eval(node.test))
        with frame:
            p.visit(node.body)


def _refuse_else(p: Parser, node: ast.For | ast.While) -> None:
    if node.orelse:
        raise p.error(node.orelse[0], "a loop cannot have an `else`")


def _if(p: Parser, node: ast.If) -> None:
    test = p.eval(node.test)
    if not is_symbolic(test):  # a Python value decides now, and the other side is never parsed
        p.visit(node.body if test else node.orelse)
        return
    with p.at(node.test):
        frame = T.If(test)
    with frame:
        for branch, body in ((T.Then, node.body), (T.Else, node.orelse)):
            if body:
                with p.scope(), branch():
                    p.visit(body)


def _with(p: Parser, node: ast.With) -> None:
    with p.scope(), ExitStack() as stack:
        for item in node.items:
            with p.at(item.context_expr):
                frame = p.eval(item.context_expr)
                if not isinstance(frame, IRBuilderFrame):
                    raise DiagnosticError("`with` takes a scope such as T.block(...) or T.init()")
            value = stack.enter_context(frame)
            if item.optional_vars is not None:
                if frame.value is None:
                    hint = 'a block declares its axes inside: vi, vj = T.axis.remap("SS", [i, j])'
                    raise p.error(item.optional_vars, "this scope has no value to name", hint)
                p.bind(item.optional_vars, value, lambda name, var: _name_new(p, name, var))
        p.visit(node.body)


def _expression(p: Parser, node: ast.Expr) -> None:
    value = p.eval(node.value)
    if isinstance(value, IRBuilderFrame):
        _trailing(value)
    elif isinstance(value, tir.Stmt):
        emit(value)
    elif isinstance(value, tir.PrimExpr | int | float):
        if isinstance(node.value, ast.Compare):
            raise DiagnosticError("this comparison has no effect", hint="did you mean `=`?")
        T.evaluate(value)
    elif not (value is None or value is ... or isinstance(value, str)):
        raise DiagnosticError(f"a {type(value).__name__} is not a statement")


def _assert(p: Parser, node: ast.Assert) -> None:
    message = p.eval(node.msg) if node.msg else f"assert {ast.unparse(node.test)} failed"
    emit(statements.check(p.eval(node.test), message))


def _return(p: Parser, node: ast.Return) -> None:
    function = p.builder.find(PrimFuncFrame)
    if p.is_macro or function is None:
        raise DiagnosticError("a macro can return only in its last statement")
    value = p.eval(node.value) if node.value else 0
    if function.ret_type and isinstance(value, int | float):
        value = values.as_dtype(value, values.dtype_of(function.ret_type))
    T.evaluate(T.ret(value))


def _nested_function(p: Parser, node: ast.FunctionDef) -> None:
    decorator = decorator_of(p, node)
    if not isinstance(decorator, MacroDecorator):
        raise DiagnosticError("only a @T.macro can be defined inside a function")
    decorator.define(p, node)


TIR = Dialect(
    "TensorIR",
    {
        ast.Assign: _assign,
        ast.AnnAssign: _annotated,
        ast.AugAssign: _augmented,
        ast.For: _for,
        ast.While: _while,
        ast.If: _if,
        ast.With: _with,
        ast.Expr: _expression,
        ast.Assert: _assert,
        ast.Return: _return,
        ast.FunctionDef: _nested_function,
        ast.Pass: lambda p, node: None,
    },
    EXPRESSIONS,
    _define,
    _declare,
)

"""The statements of an `R.function`."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np

from tensormill import tir
from tensormill.base.errors import DiagnosticError
from tensormill.ir import GlobalVar
from tensormill.ir.field_types import require_names
from tensormill.relax import expr as e
from tensormill.relax.analysis.verifier import require_well_formed
from tensormill.relax.base import StructInfo
from tensormill.relax.struct_info import NOTHING, ObjectStructInfo, ShapeExpr, TupleStructInfo
from tensormill.script.ir_builder import ir as I
from tensormill.script.ir_builder.base import meta_var
from tensormill.script.ir_builder.relax import frames
from tensormill.script.parser import relax_control as control
from tensormill.script.parser import relax_types as types
from tensormill.script.parser.core import Dialect, Parser, Unusable
from tensormill.script.parser.entry import FunctionDecorator
from tensormill.script.parser.evaluator import OPERATORS, annotation_value
from tensormill.script.parser.liveness import free_names
from tensormill.script.parser.macros import MacroDecorator, decorator_of
from tensormill.script.parser.relax_expressions import EXPRESSIONS, is_graph_value


def _define(
    p: Parser,
    node: ast.FunctionDef,
    pure: bool = True,
    private: bool = False,
    check_well_formed: bool = True,
    name: str | None = None,
) -> None:
    frame = frames.function(pure, private)
    frame.name = node.name if name is None else name
    _build(p, node, frame, *_signature(p, node))
    require_names(frame.func)
    if check_well_formed and p.checks_functions:
        require_well_formed(frame.func, within=frame.module.mod if frame.module else None)


def _declare(
    p: Parser, node: ast.FunctionDef, pure: bool = True, name: str | None = None, **_: Any
) -> GlobalVar:
    stub = _stub(*_signature(p, node), pure)
    return I.decl_function(node.name if name is None else name, stub)


def _stub(params: dict[str, e.Var], result: StructInfo | None, is_pure: bool) -> e.Function:
    return e.Function.create_empty(tuple(params.values()), result or ObjectStructInfo(), is_pure)


def _build(
    p: Parser,
    node: ast.FunctionDef,
    frame: frames.FunctionFrame,
    params: dict[str, e.Var],
    result: StructInfo | None,
) -> None:
    with frame:
        frame.annotated_result = result
        for name, param in params.items():
            p.define(name, frame.add_param(param))
        p.visit(node.body)


def _signature(p: Parser, node: ast.FunctionDef) -> tuple[dict[str, e.Var], StructInfo | None]:
    types.open_signature(p, node)
    params = _parameters(p, node)
    return params, None if node.returns is None else _annotation(p, node.returns)


def _parameters(p: Parser, node: ast.FunctionDef) -> dict[str, e.Var]:
    given = node.args
    if given.vararg or given.kwarg or given.kwonlyargs or given.defaults:
        raise p.error(node, "the parameters of an R.function are positional, without defaults")
    params: dict[str, e.Var] = {}
    for param in (*given.posonlyargs, *given.args):
        if param.annotation is None:
            hint = f'write it as {param.arg}: R.Tensor((4,), "float32"), or R.Object'
            raise p.error(param, f"the parameter {param.arg!r} needs a type", hint)
        if param.arg in params:
            raise p.error(param, f"two parameters are named {param.arg!r}")
        params[param.arg] = e.Var(param.arg, _annotation(p, param.annotation), span=p.span(param))
        p.define(param.arg, params[param.arg])
    return params


def _annotation(p: Parser, node: ast.expr) -> Any:
    with p.at(node):
        value = annotation_value(p, node)
        if isinstance(value, frames.assumed):
            return value
        return NOTHING if value is None else StructInfo.coerce(value)


def _nested_definition(p: Parser, node: ast.FunctionDef) -> None:
    decorator = decorator_of(p, node)
    if isinstance(decorator, MacroDecorator):
        decorator.define(p, node)
    elif isinstance(decorator, control.LoopDecorator):
        with p.scope():
            carried = _parameters(p, node)
        decorator.define(p, node, carried)
    elif isinstance(decorator, FunctionDecorator) and decorator.dialect is RELAX:
        _closure(p, node, decorator.options.get("pure", True))
    else:
        raise DiagnosticError("only an @R.function or a macro can be defined inside a function")


def _closure(p: Parser, node: ast.FunctionDef, is_pure: bool) -> None:
    frame, declared = frames.function(is_pure), control.declared_type(p, node.name)
    var = None
    with p.scope(is_function=True):
        params, result = _signature(p, node)
        if node.name in free_names(node):  # it calls itself, so its variable comes first
            info = getattr(declared, "info", declared) or _stub(params, result, is_pure).struct_info
            p.define(node.name, var := frames.new_variable(node.name, info))
        _build(p, node, frame, params, result)
    if var is None:
        control.bind(p, node.name, frame.func, declared)
    else:
        p.define(node.name, frames.emit_var_binding(e.VarBinding(var, frame.func)))


def _assign_one(p: Parser, target: ast.expr, value: Any, annotation: Any = None) -> None:
    if isinstance(target, ast.Subscript):
        hint = "make a new tensor, with R.scatter_nd or R.index_put"
        raise DiagnosticError("a value of a graph cannot be changed", hint=hint)
    name = p.name_of(target)
    if isinstance(value, int | float | np.number):
        value = e.const(value)
    is_new = isinstance(value, tir.Var) and value not in frames.current_graph().dimensions
    if is_new and value.name in ("", name):
        p.define(name, _declared_dimension(p, name, value))
    elif annotation is not None or _is_bound(value):
        control.bind(p, name, value, annotation)
    else:
        p.define(name, value.value if isinstance(value, meta_var) else value)


def _is_bound(value: Any) -> bool:
    """Whether an assignment makes a variable of `value`. If not, it only gives it a name."""
    if isinstance(value, tuple):
        return not value or any(map(_is_bound, value))
    is_kernel = isinstance(value, GlobalVar) and value.struct_info is None
    return is_graph_value(value) and not is_kernel


def _declared_dimension(p: Parser, name: str, var: tir.Var) -> tir.Var:
    """`n = T.int64()` means the `n` that is there already, if there is one."""
    known = types.known_dimension(p, name)
    if known is None:
        return types.define_dimension(p, name, var)
    if known.dtype is not var.dtype:
        raise DiagnosticError(f"{name!r} is {known.dtype} already, and cannot become {var.dtype}")
    return known


def _spread(target: ast.expr, value: Any) -> Any:
    """`value` with its tuples of the graph taken apart, as far as `target` unpacks it."""
    if not isinstance(target, ast.Tuple | ast.List):
        return value
    if is_graph_value(value) and not isinstance(value, ShapeExpr):
        whole = frames.current_graph().leaf(frames.operand(value))
        if not isinstance(info := e.struct_info_of(whole), TupleStructInfo):
            raise DiagnosticError(f"only a tuple can be unpacked, and this is {info}")
        value = [whole[position] for position in range(len(info.fields))]
    is_paired = isinstance(value, list | tuple) and len(value) == len(target.elts)
    return list(map(_spread, target.elts, value)) if is_paired else value


def _assign(p: Parser, node: ast.Assign) -> None:
    if len(node.targets) > 1:
        raise DiagnosticError("a chain of assignments is not supported", hint="write one a line")
    value = _spread(node.targets[0], p.eval(node.value))
    p.bind(node.targets[0], value, lambda name, item: _assign_one(p, name, item))


def _annotated(p: Parser, node: ast.AnnAssign) -> None:
    if node.value is None:
        control.declare_type(p, p.name_of(node.target), _annotation(p, node.annotation))
        return
    value = p.eval(node.value)
    is_declaration = isinstance(value, tir.Var) and not value.name
    _assign_one(p, node.target, value, None if is_declaration else _annotation(p, node.annotation))


def _augmented(p: Parser, node: ast.AugAssign) -> None:
    value = OPERATORS[type(node.op)](p.eval(node.target), p.eval(node.value))
    _assign_one(p, node.target, value)


def _with(p: Parser, node: ast.With) -> None:
    frame = p.eval(node.items[0].context_expr)
    is_plain = len(node.items) == 1 and node.items[0].optional_vars is None
    if not (is_plain and isinstance(frame, frames.DataflowFrame)):
        raise DiagnosticError("the only `with` in a Relax function is `with R.dataflow():`")
    end = len(node.body) - isinstance(node.body[-1], ast.Return)
    names = p.scopes[-1].names
    with frame:
        p.visit(node.body[:end])
        own = {name: x for name, x in names.items() if isinstance(x, e.DataflowVar)}
    for name, var in own.items():
        message = f"the dataflow variable {name!r} is used outside its block"
        names[name] = frame.outputs.get(var) or Unusable(message, f"add it to R.output({name})")
    p.visit(node.body[end:])


def _for(p: Parser, node: ast.For) -> None:
    """A loop over Python's values is unrolled."""
    items = p.eval(node.iter)
    if node.orelse or is_graph_value(items) or not hasattr(items, "__iter__"):
        hint = "use `while` for a count that is known only at run time"
        raise p.error(
            node.iter, "a graph has `for` only over Python's values, with no `else`", hint
        )
    for item in items:
        p.bind_python(node.target, item)
        p.visit(node.body)


def _expression(p: Parser, node: ast.Expr) -> None:
    value = p.eval(node.value)
    if isinstance(value, e.Var) and isinstance(node.value, ast.Call):
        return  # R.emit, or a macro, has bound it
    if isinstance(value, frames.Cast):
        frames.emit(value, None, "_")
    elif is_graph_value(value):
        value = frames.current_graph().normalize(value)
        if e.is_pure(value) and value.struct_info != NOTHING:
            message = f"this gives {value.struct_info}, which is not used"
            raise DiagnosticError(message, hint="assign it to a name")
        frames.emit(value, None, "_")
    elif not (value is None or value is ... or isinstance(value, str)):
        raise DiagnosticError(f"a {type(value).__name__} is not a statement")


def _return(p: Parser, node: ast.Return) -> None:
    if p.is_macro:
        raise DiagnosticError("a macro can return only in its last statement")
    if not p.scopes[-1].is_function:
        hint = "assign the result to a name, and return that at the end"
        raise DiagnosticError("a function cannot return from inside a branch or a loop", hint=hint)
    value = None if node.value is None else p.eval(node.value)
    frames.func_ret_value(() if value is None else value)


RELAX = Dialect(
    "Relax",
    {
        ast.Assign: _assign,
        ast.AnnAssign: _annotated,
        ast.AugAssign: _augmented,
        ast.If: control.branch,
        ast.While: control.loop,
        ast.For: _for,
        ast.With: _with,
        ast.Expr: _expression,
        ast.Return: _return,
        ast.FunctionDef: _nested_definition,
        ast.Pass: lambda p, node: None,
    },
    EXPRESSIONS,
    _define,
    _declare,
)

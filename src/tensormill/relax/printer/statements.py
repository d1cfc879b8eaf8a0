"""How bindings, blocks and functions print."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from tensormill import tir
from tensormill.base.errors import TVMError
from tensormill.ir import GlobalVar, IRModule, Node, structural_equal, walk
from tensormill.ir.printer import Printer, Text, exact, identifier, statement
from tensormill.relax import expr as e
from tensormill.relax.analysis.variables import all_global_vars, parts_of
from tensormill.relax.analysis.verifier import require_well_formed
from tensormill.relax.matching import Fit, fit, forget, merge, result_of_call
from tensormill.relax.printer.values import annotation
from tensormill.relax.struct_info import NOTHING, ObjectStructInfo
from tensormill.tir.index_map import IndexMap
from tensormill.tir.printer import declare_shape_vars

_MENTIONS = "how often each variable of the function is written"  # a key of `Printer.notes`


def _inferred(value: Any, p: Printer) -> e.StructInfo | None:
    """What the parser will know of `value`. A global name may remember an older function."""
    try:
        match value:
            case GlobalVar(name):
                func: Any = p.functions.get(name, (None, None))[1]
                return e.struct_info_of(GlobalVar.of(name, func))
            case e.Call(GlobalVar(name) as callee):
                info: Any = _inferred(callee, p)
                if info.params is None:
                    return e.declared_result(value)
                return result_of_call(info, list(map(e.struct_info_of, value.args)), name)
            case e.If():
                return merge(value.true_branch.struct_info, value.false_branch.struct_info)
        return e.struct_info_of(value)
    except TVMError:
        return None


def _is_identical(a: e.StructInfo, b: e.StructInfo | None) -> bool:
    if a is b or b is None:
        return a is b
    same_variables = [*map(id, walk(a, tir.Var))] == [*map(id, walk(b, tir.Var))]
    return same_variables and structural_equal(a, b)


def _declared(binding: e.Binding, p: Printer) -> str:
    """The parser would check at run time an annotation that it cannot prove."""
    info = binding.var.struct_info
    is_cast = isinstance(binding, e.MatchCast)
    inferred = info if is_cast else _inferred(binding.value, p) or ObjectStructInfo()
    if inferred is info or fit(info, inferred) is not Fit.MAYBE:
        return p.text(info)
    return p.call("R.assumed", info)


@statement.register
def _(binding: e.MatchCast, p: Printer) -> None:
    value = p.call("R.match_cast", binding.value, binding.struct_info)
    is_plain = _is_identical(binding.var.struct_info, binding.struct_info)
    p.line(f"{p.text(binding.var)}{'' if is_plain else f': {_declared(binding, p)}'} = {value}")


@statement.register
def _(binding: e.VarBinding, p: Printer) -> None:
    var, value = binding.var, binding.value
    if isinstance(value, e.Call) and _is_only_an_effect(var, value, p):
        p.line(p.text(value))
        return
    name, declared = p.text(var), _declared(binding, p)
    if not isinstance(value, e.If | e.While | e.Function):
        p.line(f"{name}: {declared} = {p.text(value)}")
        return
    if isinstance(value, e.If) or not _is_identical(var.struct_info, value.struct_info):
        p.line(f"{name}: {declared}")
    if isinstance(value, e.If):
        _emit_choice(value, p, name)
    elif isinstance(value, e.While):
        _emit_loop(value, p, name)
    else:
        _emit_closure(binding, p, name)


def _is_only_an_effect(var: e.Var, call: e.Call, p: Printer) -> bool:
    """Whether the variable can go unnamed. One that is an output of its block has a name by now."""
    is_unused = p.notes.get(_MENTIONS, {}).get(var) == 1 and not p.knows(var)
    return is_unused and var.struct_info == NOTHING and _inferred(call, p) == NOTHING


@statement.register
def _(block: e.BindingBlock, p: Printer) -> None:
    for binding in block.bindings:
        p.emit(binding)


@statement.register
def _(block: e.DataflowBlock, p: Printer) -> None:
    outputs = []
    with p.indented("with R.dataflow()"):
        for binding in block.bindings:
            if not isinstance(binding.var, e.DataflowVar):
                outputs.append(Text(p.text(binding.var)))
            p.emit(binding)
        p.line(p.call("R.output", *outputs))


def _emit_blocks(blocks: Sequence[e.BindingBlock], p: Printer) -> None:
    for block in blocks:
        p.emit(block)


@statement.register
def _(sequence: e.SeqExpr, p: Printer) -> None:
    _emit_blocks(sequence.blocks, p)
    p.line(p.text(sequence.body))


@statement.register(e.If)
def _emit_choice(choice: e.If, p: Printer, name: str = "result") -> None:
    headers = f"if {p.text(choice.cond)}", "else"
    for header, branch in zip(headers, (choice.true_branch, choice.false_branch)):
        with p.scope(), p.indented(header):
            _emit_blocks(branch.blocks, p)
            is_kernel = isinstance(branch.body, GlobalVar)  # which is bound only if annotated
            declared = f": {p.text(_inferred(branch.body, p))}" if is_kernel else ""
            p.line(f"{name}{declared} = {p.text(branch.body)}")


@statement.register(e.While)
def _emit_loop(loop: e.While, p: Printer, name: str = "result") -> None:
    p.line(p.call("@R.while_loop", *loop.initial))
    with p.scope(), p.indented(f"def {name}({_parameters(loop.carried, p)})"):
        _emit_blocks(loop.cond.blocks, p)
        p.line(p.call("R.continue_while", loop.cond.body))
        _emit_blocks(loop.body.blocks, p)
        p.line(f"return {p.text(loop.body.body)}")


def _parameters(params: Sequence[e.Var], p: Printer) -> str:
    return ", ".join(f"{p.text(x)}: {annotation(x.struct_info, p, True)}" for x in params)


def _emit_closure(binding: e.VarBinding, p: Printer, name: str) -> None:
    func: Any = binding.value
    p.line(p.call("@R.function", pure=None if func.is_pure else False).removesuffix("()"))
    with p.scope(), p.indented(_header(func, p, name)):
        _emit_body(func, p, dict(func.attrs))


def _header(func: e.Function, p: Printer, name: str) -> str:
    params = _parameters(func.params, p)
    return f"def {name}({params}) -> {annotation(func.ret_struct_info, p, True)}"


def _emit_body(func: e.Function, p: Printer, attrs: dict[str, Any]) -> None:
    if attrs:
        p.line(p.call("R.func_attr", exact(attrs, p)))
    if _would_be_refined(func):
        p.line(p.call("R.func_ret_struct_info", func.ret_struct_info))
    _emit_blocks(func.body.blocks, p)
    p.line(f"return {p.text(func.body.body)}")


def _would_be_refined(func: e.Function) -> bool:
    """The parser takes what the body gives for the result, if that says more."""
    declared = func.ret_struct_info
    try:
        given = e.struct_info_of(func.body.body)
    except TVMError:
        return False
    inner = set(func.body.matched_dimensions()).difference(func.dimensions())
    if inner.intersection(walk(declared, tir.Var)) or isinstance(func.body.body, GlobalVar):
        return True
    given = forget(given, inner.__contains__)
    return declared.is_base_of(given) and declared != given


def _symbols(func: e.Function) -> list[tir.Var]:
    """The symbolic variables, but for those that belong to an attribute."""
    indices = {var for each in walk(func, IndexMap) for var in each.initial_indices}
    return [var for var in walk(func, tir.Var) if var not in indices]


def _is_well_formed(func: e.Function, p: Printer) -> bool:
    callees = {var.name_hint for var in all_global_vars(func)}
    known = {name: p.functions[name][1] for name in callees if name in p.functions}
    try:
        require_well_formed(func, within=IRModule(known))
    except TVMError:
        return False
    return True


def _name_module(func: Node, p: Printer) -> None:
    """Write `cls = Module`, as TVM does, and call the other functions through that."""
    callees = [var.name_hint for var in all_global_vars(func) if var.name_hint in p.functions]
    if callees:
        title = p.functions[callees[0]][0].partition(".")[0]
        p.line(f"{p.name(p.functions, 'cls')} = {title}")


@statement.register
def _(func: e.Function, p: Printer, name: str | None = None, spelling: str | None = None) -> None:
    """`name` is the function's in its module, and `spelling` the identifier that stands for it."""
    symbol = func.attrs.get("global_symbol")
    name, attrs = p.name_and_attrs(func.attrs, name)
    spelling = spelling or identifier(name)
    decorator = p.call(
        "@R.function",
        pure=None if func.is_pure else False,
        private=True if symbol is None else None,
        name=None if spelling == name else name,
        check_well_formed=False if p.shows_derived and not _is_well_formed(func, p) else None,
    )
    p.line(decorator.removesuffix("()"))
    p.notes[_MENTIONS] = Counter(parts_of(func, e.Var))
    with p.scope(), p.function(), p.indented(_header(func, p, spelling)):
        declare_shape_vars(_symbols(func), p)
        _name_module(func, p)
        _emit_body(func, p, attrs)


@statement.register
def _(func: e.ExternFunc, p: Printer, name: str | None = None, spelling: str | None = None) -> None:
    value = p.text(func) if name == spelling else p.call("I.def_function", name, func)
    p.line(value if spelling is None else f"{spelling} = {value}")

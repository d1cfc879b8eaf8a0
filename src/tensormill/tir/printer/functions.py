"""How a PrimFunc prints."""

from __future__ import annotations

from collections.abc import Iterable

from tensormill.ir import Node, walk
from tensormill.ir.printer import Printer, exact, identifier, statement
from tensormill.tir import expr as e
from tensormill.tir import op
from tensormill.tir import stmt as s
from tensormill.tir.printer.conventions import needs_root_block
from tensormill.tir.printer.expressions import buffer_call, name_buffer
from tensormill.tir.printer.statements import (
    declaration,
    emit_block,
    emit_body,
    emit_buffer,
    is_launch,
)
from tensormill.tir.verifier import verify_well_formed


def _implicit_root(body: s.Stmt) -> s.Block | None:
    """The block round `body`, if the parser would put it back."""
    if not isinstance(body, s.BlockRealize) or not op.is_const(body.predicate, 1):
        return None
    block = body.block
    if block.iter_vars or block.match_buffers or block.annotations or block.init is not None:
        return None
    is_restored = block.alloc_buffers or needs_root_block(block.body)
    return block if block.name_hint == "root" and is_restored else None


def declare_shape_vars(variables: Iterable[e.Var], p: Printer) -> None:
    for var in variables:
        p.line(f"{p.text(var)} = {declaration(var, p)}")


def _undeclared(func: s.PrimFunc) -> list[e.Var]:
    """The variables that no statement introduces by name, such as sizes and strides."""
    introduced = {*func.params, *(buffer.data for buffer in func.buffers)}
    variables = []
    for each in walk(func, Node):
        match each:
            case e.Var():
                variables.append(each)
            case s.For(loop_var=var, thread_binding=thread):
                introduced.update([var] if thread is None else [var, thread.var])
            case s.LetStmt(var=var) | s.Allocate(buffer_var=var):
                introduced.add(var)
            case s.AttrStmt(node=e.IterVar(var=var)) if is_launch(each):
                introduced.add(var)
            case s.Block():
                buffers = (*each.alloc_buffers, *(match.buffer for match in each.match_buffers))
                introduced.update(buffer.data for buffer in buffers)
                introduced.update(axis.var for axis in each.iter_vars)
    return [var for var in variables if var not in introduced]


def _parameter(func: s.PrimFunc, param: e.Var, used: set[e.Var], p: Printer) -> str:
    buffer = func.buffer_map.get(param)
    is_static = buffer is not None and all(var is buffer.data for var in walk(buffer, e.Var))
    if buffer is None or not is_static or param in used or p.knows(buffer.data):
        kind = declaration(param, p).removesuffix("()")
        return f"{p.text(param)}: {kind}"
    kind = buffer_call(p, "T.Buffer", buffer)
    return f"{name_buffer(p, buffer)}: {kind}"


@statement.register
def _(func: s.PrimFunc, p: Printer, name: str | None = None, spelling: str | None = None) -> None:
    """`name` is the function's in its module, and `spelling` the identifier that stands for it."""
    symbol = func.attrs.get("global_symbol")
    name, attrs = p.name_and_attrs(func.attrs, name)
    spelling = spelling or identifier(name)
    is_malformed = p.shows_derived and not verify_well_formed(func, assert_mode=False)
    options = p.call(
        "",
        private=True if symbol is None else None,
        name=None if spelling == name else name,
        implicit_root=False if needs_root_block(func.body) else None,
        check_well_formed=False if is_malformed else None,
    )
    p.line(f"@T.prim_func{options.removesuffix('()')}")
    with p.scope(), p.function():
        used = {var for part in (func.body, *func.buffers) for var in walk(part, e.Var)}
        params = ", ".join([_parameter(func, param, used, p) for param in func.params])
        result = "" if func.ret_type is None else f" -> T.{func.ret_type}"
        with p.indented(f"def {spelling}({params}){result}"):
            declare_shape_vars(_undeclared(func), p)
            if attrs:
                p.line(p.call("T.func_attr", exact(attrs, p)))
            for param, buffer in func.buffer_map.items():
                if p.knows(param):
                    emit_buffer(p, "T.match_buffer", buffer, param)
            root = _implicit_root(func.body) if p.uses_sugar else None
            if root is None:
                emit_body(func.body, p)
            else:
                emit_block(root, p, is_implicit=True)

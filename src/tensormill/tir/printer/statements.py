"""How statements print.

A statement that opens a scope, such as a binding, has no `with` where nothing follows it: its scope
is then the rest of the indented block.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tensormill.ir import structural_equal, walk
from tensormill.ir.printer import Printer, Text, exact, statement
from tensormill.tir import expr as e
from tensormill.tir import op
from tensormill.tir import stmt as s
from tensormill.tir.printer.conventions import end_of
from tensormill.tir.printer.expressions import (
    buffer_call,
    element,
    loose_region,
    name_buffer,
)

_LOOPS = ("T.serial", "T.parallel", "T.vectorized", "T.unroll", "T.thread_binding")
_AXES = {
    e.IterVar.DataPar: "T.axis.spatial",
    e.IterVar.CommReduce: "T.axis.reduce",
    e.IterVar.Ordered: "T.axis.scan",
    e.IterVar.Opaque: "T.axis.opaque",
}
_REMAPPED = {e.IterVar.DataPar: "S", e.IterVar.CommReduce: "R"}

# The call that opens a scope, what names its value (or None), and the body.
Opening = tuple[str, Callable[[], str] | None, s.Stmt]


@contextmanager
def nested(p: Printer, header: str) -> Iterator[None]:
    with p.scope(), p.indented(header):
        yield


def _let(stmt: s.LetStmt, p: Printer) -> Opening:
    is_plain = type(stmt.var) is e.Var and stmt.var.dtype is stmt.value.dtype
    var = None if is_plain else Text(declaration(stmt.var, p))
    return p.call("T.LetStmt", stmt.value, var=var), lambda: bind(p, stmt.var), stmt.body


def _allocate(stmt: s.Allocate, p: Printer) -> Opening:
    inner = stmt.body
    if isinstance(inner, s.DeclBuffer) and inner.buffer.data is stmt.buffer_var:
        usual = s.allocate(inner.buffer, s.NO_OP)
        if not p.knows(stmt.buffer_var) and structural_equal(usual, stmt.replace(body=usual.body)):
            return _decl_buffer(inner, p)
    source = p.call(
        "T.allocate", list(stmt.extents), stmt.dtype, stmt.storage_scope,
        condition=None if op.is_const(stmt.condition, 1) else stmt.condition,
        annotations=exact(stmt.annotations, p) or None,
    )  # fmt: skip
    p.notes["scope", id(stmt.buffer_var)] = stmt.storage_scope
    return source, lambda: bind(p, stmt.buffer_var), inner


def _decl_buffer(stmt: s.DeclBuffer, p: Printer) -> Opening:
    buffer = stmt.buffer
    return buffer_call(p, "T.decl_buffer", buffer), lambda: name_buffer(p, buffer), stmt.body


def _attr(stmt: s.AttrStmt, p: Printer) -> Opening:
    axis = stmt.node
    if isinstance(axis, e.IterVar) and is_launch(stmt) and not p.knows(axis.var):
        source = p.call("T.launch_thread", axis.thread_tag, stmt.value)
        return source, lambda: bind(p, axis.var), stmt.body
    subject = Text("None") if axis is None else axis
    return p.call("T.attr", subject, stmt.attr_key, stmt.value), None, stmt.body


def is_launch(stmt: s.AttrStmt) -> bool:
    """Whether `T.launch_thread(tag, extent)` builds `stmt`."""
    axis = stmt.node
    if not isinstance(axis, e.IterVar) or axis.iter_type != e.IterVar.ThreadIndex:
        return False
    key = "virtual_thread" if axis.thread_tag.startswith("vthread") else "thread_extent"
    is_usual = stmt.attr_key == key and type(axis.var) is e.Var and axis.dtype is stmt.value.dtype
    return is_usual and structural_equal(axis.dom, e.Range.of(stmt.value))


def _assert(stmt: s.AssertStmt, p: Printer) -> Opening | None:
    if stmt.body is None:
        return None
    return p.call("T.Assert", stmt.condition, _message(stmt, p)), None, stmt.body


def _message(stmt: s.AssertStmt, p: Printer) -> Text:
    plain = stmt.message.replace("{{", "{").replace("}}", "}")
    if not stmt.shown and op.literal(plain) == stmt.message:
        return Text(p.text(plain))
    return Text(p.call("T.message", stmt.message, *stmt.shown))


_OPENINGS: dict[type, Callable[[Any, Printer], Opening | None]] = {
    s.LetStmt: _let,
    s.Allocate: _allocate,
    s.DeclBuffer: _decl_buffer,
    s.AttrStmt: _attr,
    s.AssertStmt: _assert,
}


def bind(p: Printer, var: e.Var) -> str:
    return p.name(var, var.name)


def declaration(var: e.Var, p: Printer) -> str:
    return p.call(f"T.{var.dtype}", is_size_var=True if isinstance(var, e.SizeVar) else None)


def emit_body(body: s.Stmt, p: Printer) -> None:
    """Print `body` as the rest of an indented block."""
    while True:
        if isinstance(body, s.SeqStmt) and len(body.seq) > 1:
            for part in body.seq[:-1]:
                _emit_closed(part, p)
            body = body.seq[-1]
            if isinstance(body, s.SeqStmt):
                return _emit_closed(body, p)
        opening = _opening(body, p)
        if opening is None:
            return _emit_closed(body, p)
        source, name, inner = opening
        if isinstance(body, s.LetStmt) and type(body.var) is e.Var:
            value = p.text(exact(body.value, p) if body.var.dtype == "handle" else body.value)
            p.line(f"{bind(p, body.var)}: T.{body.var.dtype} = {value}")
        else:
            p.line(f"{name()} = {source}" if name else source)
        body = inner


def _opening(stmt: s.Stmt, p: Printer) -> Opening | None:
    return _OPENINGS[type(stmt)](stmt, p) if type(stmt) in _OPENINGS else None


def _emit_closed(stmt: s.Stmt, p: Printer) -> None:
    """Print `stmt` so that another statement may follow it."""
    if opening := _opening(stmt, p):
        source, name, body = opening
        with p.scope(), p.indented(f"with {source} as {name()}" if name else f"with {source}"):
            emit_body(body, p)
    elif isinstance(stmt, s.SeqStmt):
        with nested(p, "with T.sequence()"):
            for part in stmt.seq:
                _emit_closed(part, p)
    elif isinstance(stmt, s.AssertStmt):
        p.line(f"assert {p.text(stmt.condition)}, {_message(stmt, p)}")
    else:
        p.emit(stmt)


for _kind in (s.SeqStmt, *_OPENINGS):
    statement.register(_kind, emit_body)


@statement.register
def _(store: s.BufferStore, p: Printer) -> None:
    if store.predicate is None:
        p.line(f"{element(p, store.buffer, store.indices)} = {p.text(store.value)}")
    else:
        parts = (store.buffer, store.value, [*store.indices])
        p.line(p.call("T.buffer_store", *parts, predicate=store.predicate))


@statement.register
def _(stmt: s.Evaluate, p: Printer) -> None:
    is_call = isinstance(stmt.value, e.Call)
    p.line(p.text(stmt.value) if is_call else p.call("T.evaluate", stmt.value))


@statement.register
def _(stmt: s.IfThenElse, p: Printer) -> None:
    rest: s.Stmt | None = stmt
    keyword = "if"
    while isinstance(rest, s.IfThenElse):
        with nested(p, f"{keyword} {p.text(rest.condition)}"):
            emit_body(rest.then_case, p)
        rest, keyword = rest.else_case, "elif"
    if rest is not None:
        with nested(p, "else"):
            emit_body(rest, p)


@statement.register
def _(loop: s.While, p: Printer) -> None:
    with nested(p, f"while {p.text(loop.condition)}"):
        emit_body(loop.body, p)


def _is_plain(loop: s.Stmt) -> bool:
    if not isinstance(loop, s.For) or loop.annotations or loop.step is not None:
        return False
    is_from_zero = op.is_const(loop.min, 0) and loop.min.dtype is loop.extent.dtype
    return loop.kind == s.ForKind.SERIAL and loop.thread_binding is None and is_from_zero


@statement.register
def _(loop: s.For, p: Printer) -> None:
    nest = [loop]
    while p.uses_sugar and _is_plain(loop) and _is_plain(inner := nest[-1].body):
        assert isinstance(inner, s.For)
        if any(var is outer.loop_var for var in walk(inner.extent, e.Var) for outer in nest):
            break
        nest.append(inner)
    if _is_plain(loop):
        source = p.call("T.grid" if len(nest) > 1 else "range", *(each.extent for each in nest))
    else:
        source = _loop_call(loop, p)
    for each in nest:
        p.notes["range", id(each.loop_var)] = e.Range(each.min, each.extent)
    with p.scope():
        names = ", ".join(bind(p, each.loop_var) for each in nest)
        with p.indented(f"for {names} in {source}"):
            emit_body(nest[-1].body, p)


def _loop_call(loop: s.For, p: Printer) -> str:
    end, thread = end_of(loop.min, loop.extent), loop.thread_binding
    bounds = [loop.min] if end is None else [end] if op.is_const(loop.min, 0) else [loop.min, end]
    step: Any = loop.step
    if isinstance(step, e.IntImm) and (step.value == 1 or step.dtype is not loop.min.dtype):
        step = exact(step, p)
    is_usual = thread is not None and structural_equal(
        (thread.dom, thread.iter_type, thread.dtype),
        (e.Range(loop.min, loop.extent), e.IterVar.ThreadIndex, loop.min.dtype),
    )
    return p.call(
        _LOOPS[loop.kind], *bounds,
        extent=loop.extent if end is None else None,
        step=step,
        thread=thread.thread_tag if thread is not None and is_usual else thread,
        annotations=exact(loop.annotations, p) or None,
    )  # fmt: skip


@statement.register
def _(realize: s.BlockRealize, p: Printer) -> None:
    block = realize.block
    with nested(p, f"with T.block({p.text(block.name_hint)})"):
        _emit_axes(block.iter_vars, realize.iter_values, p)
        if not op.is_const(realize.predicate, 1):
            p.line(p.call("T.where", realize.predicate))
        emit_block(block, p)


@statement.register
def _(block: s.Block, p: Printer) -> None:
    with nested(p, f"with T.block({p.text(block.name_hint)}, no_realize=True)"):
        _emit_axes(block.iter_vars, [axis.dom.min for axis in block.iter_vars], p)
        emit_block(block, p)


def _emit_axes(axes: Sequence[e.IterVar], values: Sequence[e.PrimExpr], p: Printer) -> None:
    run: list[tuple[e.IterVar, e.PrimExpr]] = []  # axes in a row that are just their loops

    def end_run() -> None:
        if len(run) == 1:
            _emit_axis(*run[0], p)
        elif run:
            kinds = "".join(_REMAPPED[axis.iter_type] for axis, _ in run)
            source = p.call("T.axis.remap", kinds, [value for _, value in run])
            p.line(f"{', '.join(bind(p, axis.var) for axis, _ in run)} = {source}")
        run.clear()

    for axis, value in zip(axes, values):
        is_loop = p.knows(value) and structural_equal(p.notes.get(("range", id(value))), axis.dom)
        if p.uses_sugar and is_loop and axis.iter_type in _REMAPPED and axis.dtype is value.dtype:
            run.append((axis, value))
        else:
            end_run()
            _emit_axis(axis, value, p)
    end_run()


def _emit_axis(axis: e.IterVar, value: e.PrimExpr, p: Printer) -> None:
    start, extent = axis.dom.min, axis.dom.extent
    end = end_of(start, extent)
    dom = axis.dom if end is None else end if op.is_const(start, 0) else (start, end)
    is_uniform = start.dtype is extent.dtype is value.dtype is axis.dtype
    source = p.call(_AXES[axis.iter_type], dom, value, dtype=None if is_uniform else axis.dtype)
    p.line(f"{bind(p, axis.var)} = {source}")


def _is_in_scope(region: s.BufferRegion, p: Printer) -> bool:
    return all(map(p.knows, walk(region, e.Var)))


def emit_block(block: s.Block, p: Printer, is_implicit: bool = False) -> None:
    """All of a block but its axes."""
    if not is_implicit and p.shows_derived:
        for callee, regions in (("T.reads", block.reads), ("T.writes", block.writes)):
            shown = (each for each in regions if not p.is_in_function or _is_in_scope(each, p))
            p.line(p.call(callee, *(loose_region(p, region) for region in shown)))
    if block.annotations:
        p.line(p.call("T.block_attr", exact(block.annotations, p)))
    for buffer in block.alloc_buffers:
        emit_buffer(p, "T.alloc_buffer", buffer)
    for match in block.match_buffers:
        emit_buffer(p, "T.match_buffer", match.buffer, match.source)
    if block.init is not None:
        with nested(p, "with T.init()"):
            emit_body(block.init, p)
    emit_body(block.body, p)


def emit_buffer(p: Printer, callee: str, buffer: e.Buffer, *first: object) -> None:
    source = buffer_call(p, callee, buffer, *first)
    p.line(f"{name_buffer(p, buffer)} = {source}")

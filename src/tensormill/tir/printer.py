"""How TensorIR prints as TVMScript."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tensormill.base.dtype import INT32
from tensormill.ir import walk
from tensormill.ir.printer import Printer, expression, identifier, statement
from tensormill.tir import expr as e
from tensormill.tir import op
from tensormill.tir import stmt as s

# Python's symbol and precedence for each operator that has one.
_INFIX: dict[type, tuple[str, int]] = {
    e.Or: ("or", 1), e.And: ("and", 2),
    e.EQ: ("==", 4), e.NE: ("!=", 4), e.LT: ("<", 4), e.LE: ("<=", 4), e.GT: (">", 4),
    e.GE: (">=", 4), e.Add: ("+", 5), e.Sub: ("-", 5),
    e.Mul: ("*", 6), e.Div: ("/", 6), e.FloorDiv: ("//", 6), e.FloorMod: ("%", 6),
}  # fmt: skip
_NAMED: dict[type, str] = {e.Min: "T.min", e.Max: "T.max", e.Div: "T.Div", e.Mod: "T.truncmod"}
_LOOPS = ("T.serial", "T.parallel", "T.vectorized", "T.unroll")


def _infix(expr: e.PrimExpr) -> tuple[str, int] | None:
    return None if isinstance(expr, e.Div) and not expr.dtype.is_float else _INFIX.get(type(expr))


@expression.register
def _(expr: e.BinaryOp, p: Printer) -> str:
    infix = _infix(expr)
    if infix is None:
        return p.call(_NAMED[type(expr)], expr.a, expr.b)

    def operand(side: e.PrimExpr, other: e.PrimExpr, least: int) -> str:
        if isinstance(side, e.IntImm) and side.dtype.is_integer and not isinstance(other, e.IntImm):
            return str(side.value)  # a bare number takes the other side's dtype
        inner = _infix(side)
        return f"({p.text(side)})" if inner and inner[1] < least else p.text(side)

    symbol, level = infix
    left = operand(expr.a, expr.b, level + isinstance(expr, e.Comparison))
    return f"{left} {symbol} {operand(expr.b, expr.a, level + 1)}"


@expression.register
def _(var: e.Var, p: Printer) -> str:
    return p.name(var, var.name)


@expression.register
def _(buffer: e.Buffer, p: Printer) -> str:
    return p.name(buffer, buffer.name)


@expression.register
def _(axis: e.IterVar, p: Printer) -> str:
    return p.text(axis.var)


@expression.register
def _(imm: e.IntImm, p: Printer) -> str:
    if imm.dtype.is_bool:
        return f"T.bool({bool(imm.value)})"
    return str(imm.value) if imm.dtype is INT32 else f"T.{imm.dtype}({imm.value})"


@expression.register
def _(imm: e.FloatImm, p: Printer) -> str:
    # NumPy's text is the shortest that reads back as the same value of that width.
    digits = str(imm.dtype.numpy.type(imm.value))
    return f"T.{imm.dtype}({digits if math.isfinite(imm.value) else p.text(digits)})"


@expression.register
def _(imm: e.StringImm, p: Printer) -> str:
    return p.text(imm.value)


@expression.register(e.Cast)
@expression.register(e.Not)
@expression.register(e.Select)
@expression.register(e.Ramp)
@expression.register(e.Broadcast)
def _(expr: e.PrimExpr, p: Printer) -> str:
    return p.call(f"T.{type(expr).__name__}", *(getattr(expr, f.name) for f in expr.node_fields))


@expression.register
def _(call: e.Call, p: Printer) -> str:
    is_implied = any(arg.dtype == call.dtype for arg in call.args)
    name = call.op.name.replace("tir.", "T.")
    return p.call(name, *call.args, dtype=None if is_implied else call.dtype)


@expression.register
def _(load: e.BufferLoad, p: Printer) -> str:
    if load.predicate is not None:
        return p.call(f"{p.text(load.buffer)}.vload", [*load.indices], predicate=load.predicate)
    return f"{p.text(load.buffer)}[{p.listing(load.indices) or '()'}]"


@expression.register
def _(load: e.ProducerLoad, p: Printer) -> str:
    return f"{identifier(load.producer.name)}[{p.listing(load.indices) or '()'}]"


@statement.register
def _(store: s.BufferStore, p: Printer) -> None:
    name = p.text(store.buffer)
    if store.predicate is not None:
        p.line(p.call(f"{name}.vstore", [*store.indices], store.value, predicate=store.predicate))
    else:
        p.line(f"{name}[{p.listing(store.indices) or '()'}] = {p.text(store.value)}")


@statement.register
def _(stmt: s.Evaluate, p: Printer) -> None:
    p.line(p.call("T.evaluate", stmt.value))


@statement.register
def _(stmt: s.SeqStmt, p: Printer) -> None:
    for position, part in enumerate(stmt.seq, 1):
        if isinstance(part, s.LetStmt | s.Allocate | s.DeclBuffer) and position < len(stmt.seq):
            with p.scope(), p.indented("with T.scope()"):
                p.emit(part)
        else:
            p.emit(part)


@statement.register
def _(stmt: s.LetStmt, p: Printer) -> None:
    p.line(f"{p.text(stmt.var)}: T.{stmt.var.dtype} = {p.text(stmt.value)}")
    p.emit(stmt.body)


@statement.register
def _(stmt: s.AssertStmt, p: Printer) -> None:
    message = p.call("T.message", stmt.message, *stmt.shown) if stmt.shown else p.text(stmt.message)
    p.line(f"assert {p.text(stmt.condition)}, {message}")


@statement.register
def _(stmt: s.IfThenElse, p: Printer) -> None:
    with p.scope(), p.indented(f"if {p.text(stmt.condition)}"):
        p.emit(stmt.then_case)
    if stmt.else_case is not None:
        with p.scope(), p.indented("else"):
            p.emit(stmt.else_case)


def _is_plain(stmt: s.Stmt) -> bool:
    if not isinstance(stmt, s.For):
        return False
    return stmt.kind is s.ForKind.SERIAL and not stmt.annotations and op.is_const(stmt.min, 0)


@statement.register
def _(loop: s.For, p: Printer) -> None:
    nest = [loop]
    while _is_plain(loop) and isinstance(inner := nest[-1].body, s.For) and _is_plain(inner):
        if any(var is outer.loop_var for var in walk(inner.extent, e.Var) for outer in nest):
            break
        nest.append(inner)
    if _is_plain(loop):
        source = p.call("T.grid" if len(nest) > 1 else "range", *(each.extent for each in nest))
    else:
        bounds = [loop.extent] if op.is_const(loop.min, 0) else [loop.min, loop.min + loop.extent]
        source = p.call(_LOOPS[loop.kind], *bounds, annotations=loop.annotations or None)
    with p.scope(), p.indented(f"for {p.listing(each.loop_var for each in nest)} in {source}"):
        p.emit(nest[-1].body)


def _declare(p: Printer, buffer: e.Buffer, callee: str, *first: object, **options: object) -> None:
    scope = None if buffer.scope() == "global" else buffer.scope()
    source = p.call(callee, *first, buffer.shape, buffer.dtype, scope=scope, **options)
    p.line(f"{p.text(buffer)} = {source}")
    if not p.knows(buffer.data):
        p.alias(buffer.data, f"{p.text(buffer)}.data")


@statement.register
def _(stmt: s.Allocate, p: Printer) -> None:
    source = p.call("T.allocate", stmt.extents, stmt.dtype, stmt.storage_scope)
    p.line(f"{p.text(stmt.buffer_var)} = {source}")
    p.emit(stmt.body)


@statement.register
def _(stmt: s.DeclBuffer, p: Printer) -> None:
    _declare(p, stmt.buffer, "T.decl_buffer", data=stmt.buffer.data)
    p.emit(stmt.body)


@statement.register
def _(realize: s.BlockRealize, p: Printer) -> None:
    block = realize.block
    with p.scope(), p.indented(f"with T.block({p.text(block.name_hint)})"):
        for axis, value in zip(block.iter_vars, realize.iter_values):
            start, extent = axis.dom.min, axis.dom.extent
            domain = extent if op.is_const(start, 0) else (start, start + extent)
            kind = "T.axis.reduce" if axis.is_reduction else "T.axis.spatial"
            p.line(f"{p.text(axis)} = {p.call(kind, domain, value)}")
        if not op.is_const(realize.predicate, 1):
            p.line(p.call("T.where", realize.predicate))
        p.emit(block)


@statement.register
def _(block: s.Block, p: Printer) -> None:
    if block.annotations:
        p.line(p.call("T.block_attr", block.annotations))
    for buffer in block.alloc_buffers:
        _declare(p, buffer, "T.alloc_buffer")
    if block.init is not None:
        with p.indented("with T.init()"):
            p.emit(block.init)
    p.emit(block.body)


def declare_shape_vars(variables: Iterable[e.Var], p: Printer) -> None:
    for var in variables:
        is_size_var = True if isinstance(var, e.SizeVar) else None
        p.line(f"{p.text(var)} = {p.call(f'T.{var.dtype}', is_size_var=is_size_var)}")


@statement.register
def _(func: s.PrimFunc, p: Printer, name: str = "main") -> None:
    static = {
        param: buffer
        for param, buffer in func.buffer_map.items()
        if buffer.scope() == "global" and all(isinstance(n, e.IntImm) for n in buffer.shape)
    }

    def parameter(param: e.Var) -> str:
        buffer = static.get(param)
        if buffer is None:
            return f"{p.text(param)}: T.{param.dtype}"
        p.alias(buffer.data, f"{p.text(buffer)}.data")
        return f"{p.text(buffer)}: {p.call('T.Buffer', buffer.shape, buffer.dtype)}"

    p.line("@T.prim_func")
    with p.scope(), p.indented(f"def {name}({', '.join(map(parameter, func.params))})"):
        if func.attrs:
            p.line(p.call("T.func_attr", func.attrs))
        declare_shape_vars(func.shape_vars, p)
        for param, buffer in func.buffer_map.items():
            if param not in static:
                _declare(p, buffer, "T.match_buffer", param)
        body = func.body
        is_root = isinstance(body, s.BlockRealize) and body.block.name_hint == "root"
        p.emit(body.block if isinstance(body, s.BlockRealize) and is_root else body)

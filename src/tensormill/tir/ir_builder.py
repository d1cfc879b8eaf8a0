"""Statements written one after another, with `with` blocks for loops and branches.

ib = tir.ir_builder.create()
data = ib.buffer_ptr(buffer)
with ib.for_range(0, n) as i, ib.if_scope(data[i] < 0):
    data[i] = 0
body = ib.get()
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.tir import op
from tensormill.tir import stmt as s
from tensormill.tir.expr import Buffer, IterVar, PrimExpr, Range, Var

__all__ = ["BufferVar", "IRBuilder", "create"]

# A statement that still lacks its body: all that follows it in its scope.
Enclosing = Callable[[s.Stmt], s.Stmt]

_LOOP_KINDS = {
    "serial": s.ForKind.SERIAL,
    "parallel": s.ForKind.PARALLEL,
    "vectorize": s.ForKind.VECTORIZED,
    "unroll": s.ForKind.UNROLLED,
}


class BufferVar:
    """A buffer to read and assign. A single index counts elements in row-major order."""

    def __init__(self, builder: IRBuilder, buffer: Buffer) -> None:
        self._builder, self._buffer = builder, buffer

    @property
    def dtype(self) -> DataType:
        return self._buffer.dtype

    def asobject(self) -> Buffer:
        return self._buffer

    def _indices(self, index: Any) -> tuple[PrimExpr, ...]:
        indices = tuple(map(op.convert, index if isinstance(index, tuple | list) else [index]))
        shape = self._buffer.shape
        is_flat = len(indices) == 1 and (shape or op.is_const(indices[0], 0))
        return tuple(op.unflatten_index(indices[0], shape)) if is_flat else indices

    def __getitem__(self, index: Any) -> PrimExpr:
        return self._buffer[self._indices(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        if type(value) in (int, float):
            value = op.matched(self[index], value)[1]
        self._builder.emit(s.BufferStore(self._buffer, op.convert(value), self._indices(index)))


class IRBuilder:
    def __init__(self) -> None:
        self._scopes: list[list[s.Stmt | Enclosing]] = [[]]
        self._loop_names = itertools.chain("ijk", (f"i_{n}" for n in itertools.count()))

    def emit(self, stmt: s.Stmt | PrimExpr | Enclosing) -> None:
        """Add a statement, a call, or a function that wraps the rest of the scope."""
        if not isinstance(stmt, s.Stmt | PrimExpr) and not callable(stmt):
            raise InvalidTypeError(f"cannot emit a {type(stmt).__name__}: it is not a statement")
        self._scopes[-1].append(s.Evaluate(stmt) if isinstance(stmt, PrimExpr) else stmt)

    def get(self) -> s.Stmt:
        """All that was emitted."""
        if len(self._scopes) > 1:
            raise InvalidValueError("get() was called inside a `with` block of its builder")
        return _joined(self._scopes[0])

    @contextmanager
    def _scope(self, enclose: Enclosing, entered: Any = None) -> Iterator[Any]:
        self._scopes.append([])
        try:
            yield entered
        finally:
            body = _joined(self._scopes.pop())
        self.emit(enclose(body))

    def new_scope(self) -> AbstractContextManager[None]:
        """A block whose end is also the end of the allocations and bindings in it."""
        return self._scope(lambda body: body)

    def for_range(
        self,
        begin: Any,
        end: Any,
        name: str = "i",
        dtype: str = "int32",
        kind: str = "serial",
        step: Any = None,
    ) -> AbstractContextManager[Var]:
        if kind not in _LOOP_KINDS:
            raise InvalidValueError(f"a loop is one of {', '.join(_LOOP_KINDS)}, not {kind!r}")
        first, stop = op.matched(op.add(op.const(0, dtype), begin), end)
        if not first.dtype.is_integer:
            raise InvalidTypeError(f"the range of a loop must be integers, not {first.dtype}")
        var = Var(next(self._loop_names) if name == "i" else name, first.dtype)
        by = None if step is None else op.cast(step, var.dtype)
        return self._scope(
            lambda body: s.For(var, first, stop - first, _LOOP_KINDS[kind], body, step=by), var
        )

    def while_loop(self, condition: Any) -> AbstractContextManager[None]:
        return self._scope(lambda body: s.While(op.truth(condition), body))

    def if_scope(self, cond: Any) -> AbstractContextManager[None]:
        return self._scope(lambda body: s.IfThenElse(op.truth(cond), body))

    def else_scope(self) -> AbstractContextManager[None]:
        branch = self._scopes[-1][-1] if self._scopes[-1] else None
        if not isinstance(branch, s.IfThenElse) or branch.else_case is not None:
            raise InvalidValueError("else_scope must come right after an if_scope")
        self._scopes[-1].pop()
        return self._scope(lambda body: branch.replace(else_case=body))

    def scope_attr(self, node: Any, attr_key: str, value: Any) -> None:
        """Put a note on the rest of the scope."""
        value = op.convert(value)
        if isinstance(node, IterVar) and attr_key in ("thread_extent", "virtual_thread"):
            node = node.replace(dom=Range.of(op.cast(value, node.var.dtype)))
        subject = op.convert(node) if isinstance(node, str | int) else node
        self.emit(lambda body: s.AttrStmt(subject, attr_key, value, body))

    def let(self, var_name: str, value: Any) -> Var:
        """A variable that holds what `value` is now, for the rest of the scope."""
        value = op.convert(value)
        var = Var(var_name, value.dtype)
        self.emit(lambda body: s.LetStmt(var, value, body))
        return var

    def allocate(
        self,
        dtype: str,
        shape: Any,
        name: str = "buf",
        axis_separators: Any = None,
        scope: str = "",
    ) -> BufferVar:
        """A buffer with undefined contents, for the rest of the scope."""
        extents = [shape] if op.is_operand(shape) else shape
        buffer = op.decl_buffer(extents, dtype, name, scope=scope, axis_separators=axis_separators)
        self.emit(lambda body: s.allocate(buffer, body))
        return BufferVar(self, buffer)

    def buffer_ptr(self, buf: Buffer) -> BufferVar:
        if not isinstance(buf, Buffer):
            raise InvalidTypeError(f"buffer_ptr takes a buffer, not a {type(buf).__name__}")
        return BufferVar(self, buf)

    def likely(self, expr: Any) -> PrimExpr:
        return op.likely(expr)


def _joined(parts: list[s.Stmt | Enclosing]) -> s.Stmt:
    rest: list[s.Stmt] = []  # in reverse
    for part in reversed(parts):
        if isinstance(part, s.Stmt):
            rest.append(part)
        else:
            rest = [part(s.sequence(reversed(rest)))]
    return s.sequence(reversed(rest))


def create() -> IRBuilder:
    return IRBuilder()

"""The frames that collect statements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tensormill import tir
from tensormill.base.errors import InvalidValueError
from tensormill.script.ir_builder.base import IRBuilder, IRBuilderFrame, place
from tensormill.tir.stmt import NO_OP

F = TypeVar("F", bound=IRBuilderFrame)


class TIRFrame(IRBuilderFrame):
    def __init__(self) -> None:
        super().__init__()
        self.stmts: list[tir.Stmt] = []

    def body(self) -> tir.Stmt:
        if len(self.stmts) > 1:
            return tir.SeqStmt(tuple(self.stmts), span=self.stmts[0].span)
        return self.stmts[0] if self.stmts else NO_OP

    def build(self) -> None:
        emit(place(self.statement(), self.span))

    def statement(self) -> tir.Stmt:
        raise NotImplementedError


class WrappingFrame(TIRFrame):
    """Its statement is `wrap(body)`."""

    def __init__(
        self, wrap: Callable[[tir.Stmt], tir.Stmt], value: Any = None, may_trail: bool = True
    ) -> None:
        super().__init__()
        self.wrap, self.value, self.may_trail = wrap, value, may_trail

    def statement(self) -> tir.Stmt:
        return self.wrap(self.body())


def emit(stmt: tir.Stmt) -> None:
    """Add `stmt` to the innermost frame."""
    builder = IRBuilder.current()
    if not builder.frames:
        builder.finish(stmt)
    elif isinstance(frame := builder.frames[-1], TIRFrame):
        frame.stmts.append(stmt if stmt is NO_OP else place(stmt, builder.span))
    else:
        raise InvalidValueError("a statement belongs in a function")


def directly_in(kind: type[F], what: str, where: str) -> F:
    """The frame of the innermost `with` block, which must be a `kind`."""
    frame = IRBuilder.current().innermost()
    if not isinstance(frame, kind):
        raise InvalidValueError(f"{what} belongs directly in {where}")
    return frame

"""Building branches, bindings, checks and the other small statements."""

from __future__ import annotations

from typing import Any, NamedTuple

from tensormill import tir
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.ir import Node
from tensormill.script.ir_builder.tir import values
from tensormill.script.ir_builder.tir.frames import TIRFrame, WrappingFrame, directly_in, emit
from tensormill.tir import op


class IfFrame(TIRFrame):
    """The frame of a `T.If`, or of one of its branches."""


class _Choice(IfFrame):
    def __init__(self, condition: tir.PrimExpr) -> None:
        super().__init__()
        self.condition = condition
        self.cases: list[tir.Stmt] = []

    def statement(self) -> tir.Stmt:
        if self.stmts or not self.cases:
            raise InvalidValueError("the statements of a T.If belong in its T.Then or T.Else")
        return tir.IfThenElse(self.condition, *self.cases)


class _Branch(IfFrame):
    def __init__(self, what: str, position: int) -> None:
        super().__init__()
        self.choice = directly_in(_Choice, what, "a T.If")
        if len(self.choice.cases) != position:
            raise InvalidValueError("a T.If holds one T.Then, and then at most one T.Else")

    def build(self) -> None:
        self.choice.cases.append(self.body())


def If(condition: Any) -> IfFrame:
    return _Choice(values.condition(condition))


def Then() -> IfFrame:
    return _Branch("T.Then", 0)


def Else() -> IfFrame:
    return _Branch("T.Else", 1)


def While(condition: Any) -> WrappingFrame:
    test = values.condition(condition)
    return WrappingFrame(lambda body: tir.While(test, body), may_trail=False)


def LetStmt(
    value: Any, type_annotation: Any = None, *, var: tir.Var | None = None
) -> WrappingFrame:
    """Bind a variable, which is the frame's value: `var`, or else a new one."""
    wanted = type_annotation if var is None else var
    dtype = None if wanted is None else values.dtype_of(getattr(wanted, "dtype", wanted))
    is_number = isinstance(value, int) or (isinstance(value, float) and dtype and dtype.is_float)
    bound = values.as_dtype(value, dtype) if dtype and is_number else values.operand(value)
    if dtype not in (None, bound.dtype):
        raise InvalidTypeError(f"the value is {bound.dtype}, not {dtype}", hint="use T.cast")
    variable = tir.Var("", bound.dtype) if var is None else var
    return WrappingFrame(lambda body: tir.LetStmt(variable, bound, body), variable)


class Message(NamedTuple):
    template: str
    shown: tuple[tir.PrimExpr, ...]


def message(template: str, *shown: Any) -> Message:
    """The message of a check: a format string over up to four integers, known at run time."""
    return Message(template, tuple(values.integer(each, "a value to show") for each in shown))


def check(condition: Any, text: Any) -> tir.AssertStmt:
    text = text.value if isinstance(text, tir.StringImm) else text
    if not isinstance(text, str | Message):
        raise InvalidTypeError(f"a check's message is a string or a T.message, not {text}")
    template, shown = text if isinstance(text, Message) else (op.literal(text), ())
    return tir.AssertStmt(values.condition(condition), template, shown=shown)


def Assert(condition: Any, message: Any) -> WrappingFrame:
    """Fail with `message` unless `condition` holds, and then run the body."""
    made = check(condition, message)
    return WrappingFrame(lambda body: made.replace(body=body))


def attr(node: Any, attr_key: str, value: Any) -> WrappingFrame:
    subject = node if node is None or isinstance(node, Node) else op.convert(node)
    note = values.operand(value)
    return WrappingFrame(lambda body: tir.AttrStmt(subject, attr_key, note, body))


class _Sequence(TIRFrame):
    def statement(self) -> tir.Stmt:
        return tir.SeqStmt(tuple(self.stmts))


def sequence() -> TIRFrame:
    """A SeqStmt of exactly the statements inside, for one that is nested, single or empty."""
    return _Sequence()


def evaluate(value: Any) -> None:
    emit(tir.Evaluate(values.operand(value)))

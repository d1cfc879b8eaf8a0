"""The choices of graph passes that only a measurement can settle.

A pass asks, and gives the answer of its own cost model as the default. The tuning database in force
may know better. A tuner lists the questions, and compiles the model again with other answers.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from tensormill.ir.span import Span, places_of
from tensormill.relax.expr import Call, Expr
from tensormill.relax.struct_info import ShapeExpr, TensorStructInfo
from tensormill.schedule.database import Database, TuningWarning
from tensormill.target import Target
from tensormill.tir import PrimExpr, op


@dataclass
class Question:
    """`key` is the `topic`, with the operator, shapes and attributes that it is asked about."""

    topic: str
    key: str
    options: tuple[int, ...]
    default: int
    answer: int
    nodes: list[str] = field(default_factory=list)  # as the origins of kernels name them


_listeners: ContextVar[tuple[dict[str, Question], ...]] = ContextVar("listeners", default=())


@contextmanager
def questions_asked() -> Iterator[dict[str, Question]]:
    """Collects them by key, in order. One answer may change which questions come later."""
    questions: dict[str, Question] = {}
    token = _listeners.set((*_listeners.get(), questions))
    try:
        yield questions
    finally:
        _listeners.reset(token)


def ask(
    topic: str, calls: Sequence[Call], options: Sequence[int], default: int, target: Target
) -> int:
    """One of `options`, or `default`. Each must give the same result, but for rounding."""
    database, options = Database.current(), tuple(sorted({*options, default}))
    if len(options) == 1 or (database is None and not _listeners.get()):
        return default
    key = f"{topic}: {' then '.join(map(_described, calls))}"
    answer = None if database is None else database.query_choice(key, target)
    if answer is not None and (type(answer) is not int or answer not in options):
        text = f"the tuning database answers {answer!r} to {key!r}, whose options are {options}"
        warnings.warn(f"{text}: using {default}", TuningWarning, stacklevel=1)
        answer = None
    answer = default if answer is None else answer
    for questions in _listeners.get():
        nodes = questions.setdefault(key, Question(topic, key, options, default, answer)).nodes
        nodes += [x for x in places_of(Span.join(call.span for call in calls)) if x not in nodes]
    return answer


def _described(call: Call) -> str:
    """With no names in it, so that it is the same for equal layers of any model."""
    operands = [text for arg in call.args for text in _tensors(arg)]
    fields = getattr(call.attrs, "node_fields", ())
    attrs = [f"{f.name}={_plain(getattr(call.attrs, f.name))}" for f in fields if f.name != "span"]
    name = getattr(call.op, "name", "call").removeprefix("relax.")
    return f"{name}({', '.join([*operands, *attrs])}) -> {', '.join(_tensors(call))}"


def _tensors(operand: Expr) -> list[str]:
    infos = getattr(operand.struct_info, "fields", [operand.struct_info])
    return [f"{x.dtype}{_plain(x.shape)}" for x in infos if isinstance(x, TensorStructInfo)]


def _plain(value: object) -> str:
    if isinstance(value, PrimExpr):
        return "?" if op.const_int(value) is None else str(op.const_int(value))
    if isinstance(value, tuple | list | ShapeExpr):
        return f"[{','.join(map(_plain, value))}]"
    return str(value)

"""Write out the iterations of each unrolled loop.

    for i in T.unroll(2): A[i] = 0     ->     A[0] = 0; A[1] = 0

Short inner loops are unrolled unasked if the option "tir.UnrollLoop" or a pragma round them allows.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensormill.base import limits
from tensormill.base.errors import InvalidTypeError
from tensormill.ir import Node, substitute
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass, pass_options
from tensormill.tir import IntImm, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.definitions import fresh_copy
from tensormill.tir.stmt import (
    Allocate,
    AttrStmt,
    Block,
    BufferStore,
    Evaluate,
    For,
    ForKind,
    PrimFunc,
    Stmt,
    While,
    sequence,
    walk_statements,
)

_DEFAULTS = {
    "auto_max_step": 0,  # the most statements that a loop may become unasked
    "auto_max_depth": 8,  # the most unrolled loops that it may hold
    "auto_max_extent": 0,  # a loop this short is unrolled however many statements it holds
    "explicit_unroll": True,  # if not, the loop is only marked, for the back end
    "unroll_local_access": False,  # a hint, of which no use is made
}
_PRAGMAS = {
    "pragma_auto_unroll_max_step": "auto_max_step",
    "pragma_unroll_explicit": "explicit_unroll",
}


def UnrollLoop() -> Pass:
    return function_pass("UnrollLoop", _unroll_loops)


def _unroll_loops(func: PrimFunc) -> PrimFunc:
    return func.with_body(_Unroller().visit(func.body, pass_options("tir.UnrollLoop", _DEFAULTS)))


class _Unroller:
    def __init__(self) -> None:
        # These three describe the statements visited since the innermost loop began.
        self.steps = 0
        self.depth = 0
        self.has_rolled_part = False  # a loop that stays, or storage that copies would multiply

    def visit(self, stmt: Any, options: Mapping[str, Any]) -> Any:
        if not isinstance(stmt, Stmt):
            return stmt
        if isinstance(stmt, For):
            return self._loop(stmt, _with_pragmas(options, stmt.annotations, stmt))
        if isinstance(stmt, AttrStmt):
            options = _with_pragmas(options, {stmt.attr_key: stmt.value}, stmt)
        self.steps += isinstance(stmt, BufferStore | Evaluate)
        self.has_rolled_part |= isinstance(stmt, Allocate | While)
        return stmt.map_children(lambda child: self.visit(child, options))

    def _loop(self, loop: For, options: Mapping[str, Any]) -> Stmt:
        inner = _Unroller()
        loop = loop.map_children(lambda child: inner.visit(child, options))
        offsets = _offsets(loop)
        count = len(offsets or ())
        is_short = (
            loop.kind is ForKind.SERIAL
            and not inner.has_rolled_part
            and inner.depth <= options["auto_max_depth"]
            and (
                0 < count * inner.steps <= options["auto_max_step"]
                or 0 < count <= options["auto_max_extent"]
            )
        )
        if offsets is None or not (is_short or loop.kind is ForKind.UNROLLED):
            self.has_rolled_part = True
            return loop
        self.steps += count * inner.steps
        self.depth = max(self.depth, inner.depth + 1)
        self.has_rolled_part |= inner.has_rolled_part
        if count > 1 and count * max(inner.steps, 1) > limits.UNROLLED.most:
            return loop.replace(kind=ForKind.SERIAL)
        if not options["explicit_unroll"]:
            return loop.replace(kind=ForKind.UNROLLED)
        copies = (substitute(loop.body, {loop.loop_var: loop.min + at}) for at in offsets)
        return sequence(map(fresh_copy, copies))


def _offsets(loop: For) -> range | None:
    """How far each iteration lies from the first, if the loop can be written out."""
    extent, step = op.const_int(loop.extent), 1 if loop.step is None else op.const_int(loop.step)
    if extent is None or step is None or step <= 0:
        return None
    if extent <= 0 and any(walk_statements(loop, Block)):  # an empty reduction still has its init
        return None
    if any(key.startswith("pragma_") and key not in _PRAGMAS for key in loop.annotations):
        return None
    # The start is read once, and the body may then change it.
    return range(0, extent, step) if Analyzer().is_pure(loop.min) else None


def _with_pragmas(
    options: Mapping[str, Any], notes: Mapping[str, Any], place: Node
) -> Mapping[str, Any]:
    for pragma in _PRAGMAS.keys() & notes.keys():
        if not isinstance(value := notes[pragma], int | IntImm):
            raise InvalidTypeError(f"{pragma!r} must be an integer, not {value}", at=place.span)
        options = {**options, _PRAGMAS[pragma]: int(value)}
    return options

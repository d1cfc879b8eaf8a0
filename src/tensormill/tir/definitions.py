"""Which variables a piece of code defines, and copies of it that define their own."""

from __future__ import annotations

from tensormill.ir import Node, rewrite, rule, walk
from tensormill.tir import stmt as s
from tensormill.tir.expr import IterVar, Let, Var
from tensormill.tir.stmt import THREAD_KEYS


def match_thread_launch(stmt: Node) -> s.For | None:
    """The loop over threads that `stmt` stands for, if it launches threads."""
    match stmt:
        case s.AttrStmt(node=IterVar() as axis) if stmt.attr_key in THREAD_KEYS:
            loop = s.serial_loop(axis.var, stmt.value, stmt.body)
            return loop.replace(kind=s.ForKind.THREAD_BINDING, thread_binding=axis, span=stmt.span)
    return None


def view_vars(view: s.MatchBufferRegion) -> list[Var]:
    """The variables that a view defines, unless they are defined already."""
    buffer = view.buffer
    fields = (buffer.data, *buffer.shape, *buffer.strides, buffer.elem_offset)
    return [field for field in fields if isinstance(field, Var)]


def defined_by(current: Node) -> list[Var]:
    """The variables that this node itself defines, without those of its views."""
    return current.definitions() if isinstance(current, s.Stmt | Let) else []


def defined_in(root: Node) -> set[Var]:
    """Every variable that is defined at or below `root`, and all that its views may define."""
    defined = {var for current in walk(root, Node) for var in defined_by(current)}
    return defined.union(*map(view_vars, walk(root, s.MatchBufferRegion)))


def fresh_copy(stmt: s.Stmt) -> s.Stmt:
    """The same statement, with loops, bindings, buffers and blocks of its own."""
    defined = {var for current in walk(stmt, Node) for var in defined_by(current)}
    return rewrite(stmt, [_renumber_block], {var: var.replace() for var in defined})


@rule
def _renumber_block(block: s.Block) -> s.Block:
    return block.replace(uid=0)

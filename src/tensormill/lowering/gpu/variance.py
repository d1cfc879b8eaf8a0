"""Along which thread axes a value may differ, directly or by way of a thread's own buffers."""

from __future__ import annotations

from tensormill.ir import Node, walk
from tensormill.lowering.gpu.threads import (
    THREAD_AXES,
    axis_of,
    is_bound,
    is_shared,
    own_parts,
    storage_scopes,
)
from tensormill.tir import builtin
from tensormill.tir.arith import Analyzer
from tensormill.tir.definitions import view_vars
from tensormill.tir.expr import Call, StringImm, Var
from tensormill.tir.stmt import (
    Block,
    BlockRealize,
    BufferStore,
    Evaluate,
    For,
    IfThenElse,
    LetStmt,
    Stmt,
    While,
)

Axes = frozenset[str]

_NONE: Axes = frozenset()
_OF_THE_THREAD = (builtin.SHUFFLE_XOR, builtin.CALL_EXTERN, builtin.CALL_PURE_EXTERN)


class Variance:
    """Of one kernel. A load from memory that threads share varies only as its index does."""

    def __init__(self, kernel: For) -> None:
        scopes = storage_scopes(kernel)
        # For each address of a thread's own memory, the allocation that it points into.
        self.own = {data: data for data, scope in scopes.items() if not is_shared(scope)}
        self.control: dict[Stmt, Axes] = {}  # along which it differs whether a store runs
        self._of_var: dict[Var, Axes] = {}
        self._leaves: dict[Node, tuple[list[Var], Axes]] = {}
        self._is_pure = Analyzer().is_pure
        before = None
        while before != self._of_var:
            before = dict(self._of_var)
            self._visit(kernel, _NONE)

    def of(self, *nodes: Node) -> Axes:
        axes = _NONE
        for each in nodes:
            if each not in self._leaves:
                self._leaves[each] = list(walk(each, Var)), _axes_of_calls(each)
            variables, called = self._leaves[each]
            axes = axes.union(called, *(self._of_var.get(var, _NONE) for var in variables))
        return axes

    def _vary(self, var: Var, axes: Axes) -> None:
        self._of_var[var] = self._of_var.get(var, _NONE) | axes

    def _visit(self, stmt: Stmt, control: Axes) -> None:
        match stmt:
            case For() if is_bound(stmt):
                self._vary(stmt.loop_var, frozenset([axis_of(stmt)]))
            case For():
                self._vary(stmt.loop_var, self.of(stmt.min))
                control |= self.of(stmt.min, stmt.extent)
            case IfThenElse(condition) | While(condition) | BlockRealize(predicate=condition):
                control |= self.of(condition)
            case LetStmt(var, value):
                self._vary(var, self.of(value) | (_NONE if self._is_pure(value) else control))
                self._write_by_address(stmt, control)
            case Block():
                for view in stmt.match_buffers:
                    for var in view_vars(view):
                        self._vary(var, self.of(view.source))
                    if view.source.buffer.data in self.own:
                        self.own[view.buffer.data] = self.own[view.source.buffer.data]
            case BufferStore():
                self.control[stmt] = self.control.get(stmt, _NONE) | control
                if stmt.buffer.data in self.own:
                    self._vary(self.own[stmt.buffer.data], control | self.of(*own_parts(stmt)))
            case Evaluate():
                self._write_by_address(stmt, control)
        for child in stmt.children():
            if isinstance(child, Stmt):
                self._visit(child, control)

    def _write_by_address(self, stmt: Evaluate | LetStmt, control: Axes) -> None:
        if isinstance(stmt, Evaluate) or stmt.var.dtype == "handle":
            axes = control | self.of(stmt.value)
            for var in self.own.keys() & self._leaves[stmt.value][0]:
                self._vary(self.own[var], axes)


def _axes_of_calls(root: Node) -> Axes:
    axes: set[str] = set()
    for call in walk(root, Call):
        if call.op is builtin.THREAD_INDEX and isinstance(axis := call.args[0], StringImm):
            axes.add(axis.value)
        elif call.op in _OF_THE_THREAD:
            axes.update(THREAD_AXES)
    return frozenset(axes)

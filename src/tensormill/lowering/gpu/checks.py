"""Turn the checks in a kernel into branches. A thread that fails one does no more work.

    B[i] = A[T.checked(at[i], at[i] < n, "…")]     ->     if at[i] < n: B[i] = A[at[i]]
                                                          else: assert False, "…"; is_fine[0] = 0

It cannot just leave, since others may wait for it. `SplitHostDevice` records each failure.
"""

from __future__ import annotations

from typing import Any

from tensormill.ir import Node, Span, rewrite, rule, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.gpu.threads import close_nest, kernel_pass, open_nest, own_parts
from tensormill.lowering.simplify import simplify
from tensormill.tir import Buffer, Call, PrimExpr, StringImm, builtin, op
from tensormill.tir.definitions import fresh_copy
from tensormill.tir.expr import Let
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import (
    NO_OP,
    AssertStmt,
    BufferStore,
    For,
    IfThenElse,
    SeqStmt,
    Stmt,
    While,
    allocate,
    is_no_op,
    sequence,
)


def LowerDeviceChecks() -> Pass:
    return kernel_pass("LowerDeviceChecks", _lower_checks)


def _can_fail(root: Node) -> bool:
    kinds: tuple[type[AssertStmt | Call], ...] = (AssertStmt, Call)
    return any(isinstance(n, AssertStmt) or n.op is builtin.CHECKED for n in walk(root, kinds))


def _lower_checks(kernel: For, scope: Scope) -> Stmt:
    if not _can_fail(kernel):
        return kernel
    simpler = simplify(kernel, scope)  # what is proved needs no check
    assert isinstance(simpler, For)
    if not _can_fail(simpler):
        return simpler
    nest, body = open_nest(simpler)
    flag = op.decl_buffer((1,), "int32", "is_fine", scope="local")
    checked = _Checker(flag).visit(body)
    return close_nest(nest, allocate(flag, sequence([flag.vstore(0, 1), checked])))


class _Checker:
    def __init__(self, flag: Buffer) -> None:
        self.flag, self.is_fine = flag, flag[0] != 0

    def visit(self, stmt: Any) -> Any:
        if not isinstance(stmt, Stmt) or not _can_fail(stmt):
            return stmt
        if isinstance(stmt, SeqStmt):
            last = next(at for at, part in enumerate(stmt.seq) if _can_fail(part))
            rest = sequence(stmt.seq[last + 1 :])
            return sequence([*map(self.visit, stmt.seq[: last + 1]), self._if_fine(rest)])
        done: dict[Node, list[AssertStmt]] = {}
        found = (c for part in own_parts(stmt) for c in _checks_in(part, stmt.span, done))
        checks = list(dict.fromkeys(found))
        stmt = stmt.map_children(lambda part: part if isinstance(part, Stmt) else _unchecked(part))
        match stmt:
            case AssertStmt():
                return self._after([*checks, stmt], self.visit(stmt.body) or NO_OP)
            case While():
                again = IfThenElse(self.is_fine, self._after(checks, NO_OP)) if checks else NO_OP
                goes_on = op.if_then_else(self.is_fine, stmt.condition, op.const(False))
                stmt = While(goes_on, sequence([self.visit(stmt.body), again]), span=stmt.span)
            case For() if _can_fail(stmt.body):
                stmt = stmt.replace(body=self._if_fine(stmt.body))
            case _:
                stmt = stmt.map_children(self.visit)
        return self._after(checks, stmt)

    def _if_fine(self, stmt: Stmt) -> Stmt:
        return stmt if is_no_op(stmt) else IfThenElse(self.is_fine, self.visit(stmt))

    def _after(self, checks: list[AssertStmt], stmt: Stmt) -> Stmt:
        for check in reversed(checks):
            failure = check.replace(condition=op.const(False), body=None)
            stop = BufferStore(self.flag, op.const(0), (op.const(0),))
            stmt = IfThenElse(check.condition, stmt, sequence([failure, stop]))
        return stmt


def _unchecked(root: Any) -> Any:
    return rewrite(root, [_drop_check])


@rule
def _drop_check(call: Call) -> PrimExpr | None:
    return call.args[0] if call.op is builtin.CHECKED else None


def _checks_in(
    expr: Node, place: Span | None, done: dict[Node, list[AssertStmt]]
) -> list[AssertStmt]:
    """In order, so that each may be evaluated once those before it hold."""
    if expr in done:
        return done[expr]

    def within(part: Node) -> list[AssertStmt]:
        return _checks_in(part, place, done)

    match expr:
        case Call(op=builtin.IF_THEN_ELSE, args=(test, a, b)):
            taken, checks = _unchecked(test), list(within(test))
            for side, is_run in ((a, taken), (b, op.logical_not(taken))):
                checks += [
                    each.replace(condition=op.if_then_else(is_run, each.condition, op.const(True)))
                    for each in within(side)
                ]
        case Let(_, value, body):
            bound = (
                _bound_in(each, expr.replace(value=_unchecked(value))) for each in within(body)
            )
            checks = [*within(value), *bound]
        case Call(op=builtin.CHECKED, args=(value, test, StringImm(message), *shown)):
            checks = [each for part in (test, *shown) for each in within(part)]
            numbers = tuple(map(_unchecked, shown))
            checks += within(value)
            checks.append(
                AssertStmt(_unchecked(test), message, None, numbers, span=expr.span or place)
            )
        case _:
            checks = [each for part in expr.children() for each in within(part)]
    done[expr] = list(dict.fromkeys(checks))
    return done[expr]


def _bound_in(check: AssertStmt, let: Let) -> AssertStmt:
    def bound(value: PrimExpr) -> PrimExpr:
        return fresh_copy(let.replace(body=value))  # type: ignore[arg-type,return-value]

    return check.replace(condition=bound(check.condition), shown=list(map(bound, check.shown)))

"""Writing `Let` and `If` as statements."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.classic.relay.expr import Expr, If, Let, Var


@dataclass
class _Block:
    bindings: list[tuple[Var, Expr]] = field(default_factory=list)
    result: Expr | None = None
    pending: tuple[Expr, Expr] | None = None  # a condition and its first branch

    def finished(self) -> Expr:
        if self.result is None:
            wanted = "an else_scope" if self.pending else "a call of ret"
            raise InvalidValueError(f"the scope needs {wanted}")
        body = self.result
        for var, value in reversed(self.bindings):
            body = Let(var, value, body)
        return body


class ScopeBuilder:
    def __init__(self) -> None:
        self._blocks = [_Block()]

    def let(self, var: Var | str | tuple[str, Any], value: Expr) -> Var:
        """`var` is a variable, a name, or a name and a type."""
        if not isinstance(var, Var):
            var = Var(var) if isinstance(var, str) else Var(*var)
        self._blocks[-1].bindings.append((var, value))
        return var

    def ret(self, value: Expr) -> None:
        if self._blocks[-1].result is not None:
            raise InvalidValueError("the scope already has its result")
        self._blocks[-1].result = Expr.coerce(value)

    def if_scope(self, cond: Expr) -> Any:
        return self._branch(lambda body: setattr(self._blocks[-1], "pending", (cond, body)))

    def else_scope(self) -> Any:
        if (pending := self._blocks[-1].pending) is None:
            raise InvalidValueError("an else_scope must follow an if_scope")
        return self._branch(lambda body: self.ret(If(*pending, body)))

    @contextmanager
    def _branch(self, finish: Callable[[Expr], None]) -> Iterator[None]:
        self._blocks.append(_Block())
        try:
            yield
        finally:
            block = self._blocks.pop()
        finish(block.finished())

    def type_of(self, expr: Expr) -> Any:
        return expr.checked_type

    def get(self) -> Expr:
        if len(self._blocks) > 1:
            raise InvalidValueError("get must come after every scope has ended")
        return self._blocks[0].finished()

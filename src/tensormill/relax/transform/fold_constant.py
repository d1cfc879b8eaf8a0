"""Compute at compile time whatever depends only on constants and on shapes."""

from __future__ import annotations

from tensormill.ir.transform import Pass
from tensormill.relax.expr import Call, Expr, Var
from tensormill.relax.folding import fold
from tensormill.relax.mutator import Mutator, mutator_pass


def FoldConstant() -> Pass:
    return mutator_pass("FoldConstant", _Folder)


class _Folder(Mutator):
    def visit_call(self, var: Var, call: Call) -> Expr | None:
        return fold(call, self.builder)

"""Join very many tensors in steps, so that no kernel has too many arguments.

concat(t0, ..., t99)     ->     concat(concat(t0, ..., t31), ..., concat(t96, ..., t99))
"""

from __future__ import annotations

from functools import partial

from tensormill.ir.transform import Pass
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.expr import Call, Expr, Function, Var
from tensormill.relax.instance import fields_of
from tensormill.relax.mutator import Mutator, mutator_pass
from tensormill.relax.op.combine import Concat, Stack
from tensormill.relax.transform.fusion_groups import MAX_ARGUMENTS
from tensormill.target import Target


def SplitWideConcat(target: Target | None = None) -> Pass:
    gpu = None if target is None else target.gpu
    most = MAX_ARGUMENTS if gpu is None else max(2, min(MAX_ARGUMENTS, gpu.max_tensors - 1))
    return mutator_pass("SplitWideConcat", partial(_Splitter, most))


class _Splitter(Mutator):
    def __init__(self, most: int, builder: BlockBuilder, func: Function) -> None:
        super().__init__(builder, func)
        self._most = most

    def visit_call(self, var: Var, call: Call) -> Expr | None:
        if not isinstance(call.attrs, Concat | Stack):
            return None
        join, parts = call.attrs, list(fields_of(call.args[0]))
        if len(parts) <= self._most:
            return None
        axis = call.attrs.axis or 0
        while len(parts) > self._most:
            runs = [parts[at : at + self._most] for at in range(0, len(parts), self._most)]
            parts, join = [self.builder.emit(join(run)) for run in runs], Concat(axis)
        return join(parts)

"""Turn each operator into a call of a kernel that is made from its definition.

    y = R.add(a, b)     ->     y = R.call_tir(Module.add, (a, b), out_sinfo=...)

What the operator needs of open dimensions, and cannot be proved, becomes an `R.assert_shape`.
"""

from __future__ import annotations

from tensormill import tir
from tensormill.ir import structural_equal
from tensormill.ir.transform import Pass
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.expr import Call, Expr, Function, Var
from tensormill.relax.kernel_call import KernelCall, assert_shape, with_symbolic_params
from tensormill.relax.mutator import Mutator, mutator_pass
from tensormill.relax.operator import Instance, instantiate, operator_of
from tensormill.te.prim_func import create_kernel
from tensormill.te.tensor import PlaceholderOp


def LegalizeOps() -> Pass:
    return mutator_pass("LegalizeOps", _Legalizer)


class _Legalizer(Mutator):
    def __init__(self, builder: BlockBuilder, func: Function) -> None:
        super().__init__(builder, func)
        self._kernels: dict[Instance, tuple[str, list[tir.Var]]] = {}
        self._asserted: list[tir.PrimExpr] = []

    def visit_call(self, var: Var, call: Call) -> Expr | None:
        operator = operator_of(call)
        if operator is None:
            return None
        instance = instantiate(call)
        passed = {
            x: arg for x, arg in zip(instance.inputs, call.args) if isinstance(x.op, PlaceholderOp)
        }
        if instance not in self._kernels:
            self._assert(instance.requirements)
            kernel, tir_vars = with_symbolic_params(create_kernel([*passed, instance.output]))
            self._kernels[instance] = (
                self.builder.add_func(kernel, operator.name).name_hint,
                tir_vars,
            )
        name, tir_vars = self._kernels[instance]
        return KernelCall(name, list(passed.values()), instance.struct_info, tir_vars).to_call()

    def _assert(self, requirements: list[tir.AssertStmt]) -> None:
        for requirement in requirements:
            if not any(structural_equal(requirement.condition, known) for known in self._asserted):
                self._asserted.append(requirement.condition)
                self.builder.emit(assert_shape(requirement), "_")

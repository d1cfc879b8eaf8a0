"""Run a product with quantized weights on dot products of integers.

    matmul(x, decode_groups(S))     ->     matmul_of_groups(integers of x, S)

The data are quantized too, in the same groups, as they come. Products that share them share that.
"""

from __future__ import annotations

from functools import partial

from tensormill.ir.transform import Pass
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.expr import Call, Constant, Expr, Function, Var
from tensormill.relax.instance import has_instance
from tensormill.relax.mutator import mutator_pass
from tensormill.relax.op import groups
from tensormill.relax.op.linear_algebra import Matmul
from tensormill.relax.transform.decompose_ops import Decomposer
from tensormill.target import Target
from tensormill.target.dot_products import operands_for_codes


def UseGroupedProducts(target: Target) -> Pass:
    return mutator_pass("UseGroupedProducts", partial(_Rewriter, target), opt_level=2)


class _Rewriter(Decomposer):
    def __init__(self, target: Target, builder: BlockBuilder, func: Function) -> None:
        super().__init__(builder, func)
        self._target = target

    def visit_call(self, var: Var, call: Call) -> Expr | None:
        if type(call.attrs) is not Matmul or not has_instance(call):
            return None
        data, weights = call.args
        match self.builder.lookup_binding(weights):
            case Call(args=(Constant() as stored, _), attrs=groups.DecodeGroups(bits)) if (
                data.struct_info.dtype == var.struct_info.dtype == "float32"
            ):
                self.keep_checks(call)
            case _:
                return None
        kind = bits, operands_for_codes(self._target, bits)
        scales = self._once(groups.ScalesOfRows(*kind), data)
        words = self._once(groups.WordsOfRows(*kind), data, scales)
        sums = self._once(groups.SumsOfRows(), data, scales)
        leading = tuple(var.struct_info.shape)[:-1]
        return groups.MatmulOfGroups(*kind)(words, stored, scales, sums, leading)

    def _once(self, operator: groups.Operator, *args: Expr) -> Expr:
        key = operator.name, getattr(operator, "operands", None), args
        return self.builder.once(key, lambda: self.builder.leaf(operator(*args)))

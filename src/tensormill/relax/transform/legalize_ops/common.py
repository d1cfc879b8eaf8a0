"""Turn each operator into a call of a kernel, which by default is made from its definition.

    y = R.add(a, b)     ->     y = R.call_tir(Module.add, (a, b), out_sinfo=...)

What the operator needs of open dimensions, and cannot be proved, becomes an `R.assert_shape`.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.ir import Op, register_op_attr
from tensormill.ir.transform import Pass
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.expr import DEFINITION, LEGALIZE, Call, Expr, Function, Var, as_expr
from tensormill.relax.instance import is_known
from tensormill.relax.matching import Fit, fit, with_named_dimensions
from tensormill.relax.mutator import CODEGEN, Mutator, mutator_pass
from tensormill.relax.op.implementations import AsWords
from tensormill.relax.operator import Operator, legalize_by_definition

LegalizeFunc = Callable[[BlockBuilder, Call], Expr]

_MOST_ROUNDS = 16


def register_legalize(op_name: str, legal_func: LegalizeFunc | None = None, level: int = 10) -> Any:
    """Make `legal_func` the rule for an operator. Without it, this is a decorator."""
    return register_op_attr(op_name, LEGALIZE, legal_func, level)


def LegalizeOps(
    customize_legalize_map: Mapping[str, LegalizeFunc] | None = None,
    skip_ops: Collection[str] | None = None,
    enable_warning: bool = False,
) -> Pass:
    """A rule that returns its call declines it, and the operator stays."""
    own = {Op.get(name): rule for name, rule in (customize_legalize_map or {}).items()}
    skipped = set(map(Op.get, skip_ops or ()))

    def rule_for(op: Op) -> LegalizeFunc | None:
        rule = None if op in skipped else own.get(op) or op.get_attr(LEGALIZE)
        if rule is None and enable_warning and op.has_attr(DEFINITION):
            warnings.warn(f"{op.name} is not legalized", stacklevel=1)
        return rule

    legalizer = partial(_Legalizer, rule_for)
    return mutator_pass("LegalizeOps", legalizer, skips=lambda func: CODEGEN in func.attrs)


def LegalizeRedefinedOps() -> Pass:
    """Apply only users' rules, before any pass can rely on what an operator usually means."""

    def rule_for(op: Op) -> LegalizeFunc | None:
        rule = op.get_attr(LEGALIZE)
        return None if rule is legalize_by_definition else rule

    return mutator_pass("LegalizeRedefinedOps", partial(_Legalizer, rule_for))


def LegalizeByDefinition() -> Pass:
    """Apply no user's rule: the operators that passes have made mean what they usually do."""

    def rule_for(op: Op) -> LegalizeFunc | None:
        return legalize_by_definition if op.has_attr(DEFINITION) and op is not AsWords.op else None

    return mutator_pass("LegalizeByDefinition", partial(_Legalizer, rule_for))


class _Legalizer(Mutator):
    def __init__(
        self, rule_for: Callable[[Op], LegalizeFunc | None], builder: BlockBuilder, func: Function
    ) -> None:
        super().__init__(builder, func)
        self._rule_for = rule_for

    def run(self) -> Function:
        """A rule may give other operators, so go on until none has changed."""
        for _ in range(_MOST_ROUNDS):
            self._gave_operators = False
            self._remap.clear()
            self.func = super().run()
            if not self._gave_operators:
                return self.func
        raise InvalidValueError("the legalization rules keep turning operators into one another")

    def visit_call(self, var: Var, call: Call) -> Expr | None:
        rule = self._rule_for(call.op) if isinstance(call.op, Op) else None
        can_be_named = (is_known(with_named_dimensions(arg.struct_info)) for arg in call.args)
        if rule is None or (rule is legalize_by_definition and not all(can_be_named)):
            return None
        if (given := rule(self.builder, call)) is None:
            raise InvalidTypeError(f"the rule for {call.op.name} must return an expression")
        if given is call:
            return None
        result = self.builder.normalize(as_expr(given))
        if fit(call.struct_info, result.struct_info) is Fit.NEVER:
            raise InvalidValueError(
                f"{call.op.name} gives {call.struct_info}, but its rule {result.struct_info}"
            )
        is_plain = rule is legalize_by_definition and type(call.attrs).expand is Operator.expand  # type: ignore[union-attr]
        self._gave_operators |= not is_plain
        return result

"""From Relax to Relay, for the importers and for the passes that Relax has.

What the table cannot read becomes an opaque call, which `to_relax` turns back. A check or an
effect has no user to keep it in a graph, so a `Let` holds it.
"""

from __future__ import annotations

from typing import Any

from tensormill import relax
from tensormill.classic.relay import expr as e
from tensormill.classic.relay import ty
from tensormill.classic.relay.attrs import Opaque, plain
from tensormill.classic.relay.dimensions import Dimensions
from tensormill.classic.relay.op.table import READERS, is_plain
from tensormill.ir import GlobalVar, IRModule, Op, substitute
from tensormill.ir.nodes import set_slot
from tensormill.relax.analysis.variables import free_vars
from tensormill.relax.expr import is_leaf, is_pure, operands
from tensormill.relax.instance import is_known
from tensormill.relax.op.builtin import ASSERT_SHAPE
from tensormill.relax.operator import operator_of

MATCH_CAST, OTHER = Op("opaque.match_cast"), Op("opaque.value")
_NOT_PLAIN = object()


def from_relax(mod: IRModule) -> IRModule:
    """The same module in Relay, without its functions' attributes. Kernels stay as they are."""
    result = mod.clone()
    for name, func in mod.functions_of(relax.Function).items():
        result[name] = _Reader().function(func)
    return result


def has_effect(expr: Any) -> bool:
    """Whether `expr` is a call that must run even if nothing uses its result."""
    if not isinstance(expr, e.Call) or not isinstance(expr.op, Op):
        return False
    if not isinstance(expr.attrs, Opaque):
        return bool(expr.op.get_attr("TOpIsStateful"))
    return expr.op in (MATCH_CAST, ASSERT_SHAPE) or not is_pure(expr.attrs.value)


class _Reader:
    def __init__(self) -> None:
        self._dimensions = Dimensions()
        self._values: dict[Any, Any] = {}

    def function(self, func: relax.Function) -> e.Function:
        types = (self._dimensions.type_of_parameter(x.struct_info) for x in func.params)
        params = tuple(map(self._define, func.params, types))
        return e.Function(params, self._sequence(func.body))

    def _define(self, var: relax.Var, found: ty.Type) -> e.Var:
        self._values[var] = e.Var(var.name_hint, found)
        return self._values[var]

    def _sequence(self, sequence: relax.SeqExpr) -> e.Expr:
        held = []
        for binding in sequence.bindings():
            found = self._dimensions.type_of(binding.var.struct_info)
            if isinstance(binding, relax.MatchCast):
                attrs = Opaque({}, (), binding.struct_info)
                value = e.Call(MATCH_CAST, (self._leaf(binding.value),), attrs)
            else:
                value = self._bound(binding.value)
            if isinstance(value, e.Call | e.If | e.TupleGetItem) and value._checked_type_ is None:
                set_slot(value, "span", binding.value.span or binding.span or value.span)
                set_slot(value, "_checked_type", found)
            if has_effect(value) or not is_pure(binding.value):
                held.append((self._define(binding.var, found), value))
            else:
                self._values[binding.var] = value
        body = self._leaf(sequence.body)
        for var, value in reversed(held):
            body = e.Let(var, value, body)
        return body

    def _leaf(self, value: Any) -> Any:
        match value:
            case relax.Var():
                return self._values[value]
            case relax.Constant(array):
                return self._values.setdefault(value, e.Constant(array))
            case relax.Tuple(fields):
                return e.Tuple(tuple(map(self._leaf, fields)))
        return self._opaque(value)

    def _bound(self, value: Any) -> Any:
        match value:
            case relax.TupleGetItem(whole, index):
                return e.TupleGetItem(self._leaf(whole), index)
            case relax.If(cond) if self._is_plain_branch(value):
                branches = map(self._sequence, (value.true_branch, value.false_branch))
                return e.If(self._leaf(cond), *branches)
            case relax.Call(op=GlobalVar(name), args=args):
                return e.Call(GlobalVar(name), tuple(map(self._leaf, args)))
            case relax.Call():
                return self._read(value) or self._opaque(value)
        return self._leaf(value) if is_leaf(value) else self._opaque(value)

    def _is_plain_branch(self, branch: relax.If) -> bool:
        is_boolean = self._dimensions.type_of(branch.cond.struct_info) == ty.scalar_type("bool")
        return is_boolean and is_known(branch.struct_info)

    def _read(self, call: relax.Call) -> Any:
        operator = operator_of(call)
        if operator is None or not all(is_known(arg.struct_info) for arg in call.args):
            return None
        given = list(map(self._operand, call.args))
        for reader in () if _NOT_PLAIN in given else READERS.get(call.op.name, ()):
            if (result := reader(operator, *given)) is not None:
                return e.Expr.coerce(result)
        return None

    def _operand(self, value: Any) -> Any:
        """A tensor or a tuple of them as Relay's, and a scalar or several as numbers."""
        if isinstance(value, relax.PrimValue | relax.ShapeExpr):
            numbers = value.value if isinstance(value, relax.PrimValue) else value.values
            return plain(numbers) if is_plain(numbers) else _NOT_PLAIN
        is_empty = isinstance(value, relax.Tuple) and not value.fields
        if ty.is_data(self._dimensions.type_of(value.struct_info)) and not is_empty:
            return self._leaf(value)
        if isinstance(value, relax.Tuple):
            numbers = tuple(map(self._operand, value.fields))
            return numbers if is_plain(numbers) else _NOT_PLAIN
        return _NOT_PLAIN

    def _opaque(self, value: Any) -> e.Call:
        is_call = isinstance(value, relax.Call)
        used = list(dict.fromkeys(operands(value))) if is_call else free_vars(value)
        stand_ins = {x: relax.Var("operand", x.struct_info) for x in used}
        template = substitute(value, stand_ins)
        op = value.op if isinstance(getattr(value, "op", None), Op) else OTHER
        attrs = Opaque({}, tuple(stand_ins.values()), template)
        return e.Call(op, tuple(map(self._leaf, used)), attrs)

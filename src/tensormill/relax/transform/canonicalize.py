"""Drop the bindings that only give another name to a value.

t = (a, b)
u = t[0]                                    t = (a, b)
v = R.match_cast(u, R.Tensor((m,)))    ->   w = R.exp(a)        where a is (n,), and so is w
w = R.exp(v)
"""

from __future__ import annotations

from tensormill.ir import substitute
from tensormill.ir.transform import Pass, each_function
from tensormill.relax.copier import Rearranger
from tensormill.relax.expr import (
    Binding,
    Call,
    Expr,
    Function,
    MatchCast,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
    is_leaf,
    struct_info_of,
)
from tensormill.relax.matching import bind_dimensions, dimensions_defined_by
from tensormill.tir.arith.sizes import is_long


def CanonicalizeBindings() -> Pass:
    """Also makes a dataflow variable of each output that is used only in its own block."""
    return each_function(Function, "CanonicalizeBindings", canonicalized)


def canonicalized(func: Function) -> Function:
    return _Canonicalizer()(func)


class _Canonicalizer(Rearranger):
    def __init__(self) -> None:
        super().__init__()
        self._bound: dict[Expr, Tuple | TupleGetItem] = {}

    def visit_binding(self, binding: Binding, is_dataflow: bool) -> None:
        if isinstance(binding.value, Call | Function):
            super().visit_binding(binding, is_dataflow)
            return
        value = self._resolved(self(binding.value))
        if isinstance(binding, MatchCast) and self._always_holds(binding, value):
            binding = VarBinding(binding.var, value, span=binding.span)
        is_alias = type(binding) is VarBinding and is_leaf(value) and not isinstance(value, Tuple)
        if is_alias and self(binding.var.struct_info).is_base_of(struct_info_of(value)):
            self.replace(binding.var, value)
            return
        self.rebind(binding, value, is_dataflow)
        if type(binding) is VarBinding and isinstance(value, Tuple | TupleGetItem):
            self._bound[self(binding.var)] = value

    def _resolved(self, value: Expr) -> Expr:
        """The field of a tuple that is known, or the tuple that has just these fields."""
        if isinstance(value, TupleGetItem):
            whole = self._bound.get(value.tuple_value, value.tuple_value)
            return whole.fields[value.index] if isinstance(whole, Tuple) else value
        if isinstance(value, Tuple) and value.fields:
            items = [self._bound.get(field) for field in value.fields]
            whole = getattr(items[0], "tuple_value", value)
            if isinstance(whole, Var) and len(whole.struct_info.fields) == len(items):
                is_same = (
                    isinstance(item, TupleGetItem) and (item.tuple_value, item.index) == (whole, at)
                    for at, item in enumerate(items)
                )
                return whole if all(is_same) else value
        return value

    def _always_holds(self, cast: MatchCast, value: Expr) -> bool:
        """If so, the symbolic variables that it defines give way to their values."""
        wanted, given = self(cast.struct_info), struct_info_of(value)
        new = set(dimensions_defined_by(wanted)) - self.dimensions
        values = {var: n for var, n in bind_dimensions([wanted], [given]).items() if var in new}
        if len(values) < len(new) or not substitute(wanted, values).is_base_of(given):
            return False
        if any(map(is_long, values.values())):
            return False
        self.symbols.update(values)
        return True

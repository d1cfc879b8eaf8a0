"""Passes that compute what is known before the program runs, and drop what is not needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from tensormill import tir
from tensormill.base.errors import TVMError
from tensormill.classic.relay import expr as e
from tensormill.classic.relay.analysis import check_constant, free_vars
from tensormill.classic.relay.converter import to_relax
from tensormill.classic.relay.op.table import is_call_of
from tensormill.classic.relay.reader import has_effect
from tensormill.classic.relay.rewriting import is_group, rewritten, without_lets
from tensormill.classic.relay.scopes import Placement, parts, post_order
from tensormill.classic.relay.transform.infer_type import builtin_pass
from tensormill.classic.relay.ty import is_data, is_dynamic
from tensormill.ir import IRModule, Op, digest, walk
from tensormill.ir.rewriting import children_first
from tensormill.ir.transform import Pass
from tensormill.relax.evaluation import evaluate

# Their results are cheaper to make than to store.
_FILLS = ("full", "full_like", "zeros", "zeros_like", "ones", "ones_like")


def FoldConstant(fold_qnn: bool = False) -> Pass:
    """Compute each call of constants, each static `shape_of`, and each `If` of a constant."""
    return builtin_pass("FoldConstant", 2, _folded)


def FoldConstantExpr(expr: e.Expr, mod: IRModule | None = None, fold_qnn: bool = False) -> e.Expr:
    return _folded(expr) if isinstance(expr, e.Function) else _folded(e.Function((), expr)).body


def _folded(func: e.Function) -> e.Function:
    while True:
        func = rewritten(func, _fold, is_closed=is_group)
        if func is (func := without_lets(func, lambda let: check_constant(let.value))):
            return func


def _fold(expr: Any, old: Any) -> Any:
    match expr:
        case e.TupleGetItem(e.Tuple(fields), index):
            return fields[index]
        case e.If(e.Constant(array), first, second):
            return first if array else second
        case e.Call() if is_call_of(expr, "shape_of", "ndarray_size"):
            if not is_dynamic(found := old.args[0].checked_type):
                sizes = found.concrete_shape
                value = sizes if is_call_of(expr, "shape_of") else np.prod(sizes)
                return e.const(value, old.checked_type.dtype)
        case e.Call(op=Op()) if _is_foldable(expr):
            try:
                return _constant(evaluate(to_relax(IRModule.from_expr(expr))))
            except TVMError:  # it is for the program to fail, if it ever comes here
                return None
    return None


def _is_foldable(call: e.Call) -> bool:
    if not all(map(check_constant, call.args)) or is_call_of(call, *_FILLS) or has_effect(call):
        return False
    return is_data(call.checked_type) and not (
        call.attrs and any(True for _ in walk(call.attrs, tir.Var))
    )


def _constant(value: Any) -> e.Expr:
    if isinstance(value, tuple):
        return e.Tuple(tuple(map(_constant, value)))
    return e.Constant(np.array(value, order="C"))


def EliminateCommonSubexpr(fskip: Callable[[e.Expr], bool] | None = None) -> Pass:
    """Share the calls of one operator with the same arguments, but for those that `fskip` names."""

    def change(func: e.Function) -> e.Function:
        seen: dict[Any, e.Expr] = {}

        def shared(expr: Any, old: Any) -> Any:
            key = _identity(expr)
            return None if key is None or (fskip and fskip(expr)) else seen.setdefault(key, expr)

        return rewritten(func, shared, is_closed=is_group)

    return builtin_pass("EliminateCommonSubexpr", 3, change)


def _identity(expr: Any) -> Any:
    match expr:
        case e.Call(Op() as op, args, attrs) if not has_effect(expr):
            sizes = tuple(map(id, walk(attrs, tir.Var))) if attrs else ()  # a digest renames them
            return op, args, attrs and digest(attrs), sizes
        case e.TupleGetItem(source, index):
            return source, index
        case e.Tuple(fields):
            return (fields,)
        case e.Constant(array) if array.ndim == 0:
            return digest(expr)
    return None


def is_inlinable(let: e.Let) -> bool:
    """Whether its value may be computed later, or never."""
    if isinstance(let.value, e.Function):
        return let.var not in free_vars(let.value)
    return not any(map(has_effect, post_order(let.value)))


def DeadCodeElimination(inline_once: bool = False, ignore_impurity: bool = False) -> Pass:
    """Drop each `Let` whose variable is not used; with `inline_once`, or is used once."""

    def change(func: e.Function) -> e.Function:
        lets = Placement(func).lets

        def must_run(let: e.Let) -> bool:
            return not (ignore_impurity or isinstance(let.value, e.Function) or is_inlinable(let))

        def needs(expr: Any) -> Any:
            if isinstance(expr, e.Let):
                return (expr.var, expr.body) if must_run(expr) else (expr.body,)
            return (lets[expr].value,) if expr in lets else parts(expr)

        uses = Counter(part for expr in children_first(func, needs) for part in needs(expr))
        return without_lets(
            func,
            lambda x: not uses[x.var] or (inline_once and uses[x.var] == 1 and is_inlinable(x)),
        )

    return builtin_pass("DeadCodeElimination", 1, change)

"""Questions about a graph. Variables are listed in the order in which they first appear."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.classic.absent import absent
from tensormill.classic.relay.expr import Call, Constant, Expr, Function, Let, Tuple, Var
from tensormill.classic.relay.scopes import parts, post_order
from tensormill.classic.relay.ty import is_dynamic as is_dynamic
from tensormill.ir import GlobalVar, IRModule, Op, structural_hash

__all__ = [
    "all_dtypes", "all_global_vars", "all_vars", "bound_vars", "check_constant", "count_layers",
    "detect_feature", "extract_fused_functions", "extract_intermdeiate_expr", "free_vars",
    "get_total_mac_number", "list_op_freqs", "post_order_visit", "well_formed",
]  # fmt: skip


def post_order_visit(expr: Expr, fvisit: Callable[[Any], Any]) -> None:
    """Call `fvisit` once on each expression and on each operator, after its parts."""
    operators: set[Op] = set()
    for each in post_order(Expr.coerce(expr)):
        if isinstance(each, Call) and isinstance(each.op, Op) and each.op not in operators:
            operators.add(each.op)
            fvisit(each.op)
        fvisit(each)


def all_vars(expr: Expr) -> list[Var]:
    return [each for each in post_order(Expr.coerce(expr)) if isinstance(each, Var)]


def _definitions(expr: Expr) -> Counter[Var]:
    owners = (x for x in post_order(Expr.coerce(expr)) if isinstance(x, Function | Let))
    return Counter(var for owner in owners for var in owner.definitions())


def bound_vars(expr: Expr) -> list[Var]:
    bound = _definitions(expr)
    return [var for var in all_vars(expr) if var in bound]


def free_vars(expr: Expr) -> list[Var]:
    """Those that are used outside of every function or `Let` that defines them."""
    order = list(post_order(Expr.coerce(expr)))
    variables = [each for each in order if isinstance(each, Var)]
    masks: dict[Any, int] = {var: 1 << at for at, var in enumerate(variables)}
    bits = dict(masks)
    for each in order:
        mask = masks.get(each, 0)
        for part in parts(each):
            mask |= masks[part]
        for var in each.definitions() if isinstance(each, Function | Let) else ():
            mask &= ~bits[var]
        masks[each] = mask
    return [var for var in variables if masks[order[-1]] & bits[var]]


def well_formed(expr: Expr) -> bool:
    """Whether each variable is defined at most once, and used only where it is defined."""
    counts = _definitions(expr)
    return max(counts.values(), default=1) == 1 and counts.keys().isdisjoint(free_vars(expr))


def all_global_vars(expr: Expr) -> list[GlobalVar]:
    return list(dict.fromkeys(x for x in post_order(expr) if isinstance(x, GlobalVar)))


def check_constant(expr: Expr) -> bool:
    if isinstance(expr, Tuple):
        return all(map(check_constant, expr.fields))
    return isinstance(expr, Constant)


def _calls(root: Expr | IRModule) -> list[Call]:
    expr = root["main"] if isinstance(root, IRModule) else Expr.coerce(root)
    return [each for each in post_order(expr) if isinstance(each, Call)]


def all_dtypes(expr: Expr) -> set[str]:
    types = (each.checked_type for each in post_order(expr) if isinstance(each, Expr))
    return {str(each.dtype) for each in types if hasattr(each, "dtype")}


def list_op_freqs(mod: IRModule) -> dict[str, int]:
    """How often `main` calls each operator."""
    return dict(Counter(call.op.name for call in _calls(mod) if isinstance(call.op, Op)))


def count_layers(expr: Expr, valid_ops: list[str]) -> int:
    """The most calls of `valid_ops` on any one path through the graph."""
    depths: dict[Any, int] = {}
    for each in post_order(expr):
        is_layer = isinstance(each, Call) and getattr(each.op, "name", None) in valid_ops
        depths[each] = max((depths[part] for part in parts(each)), default=0) + is_layer
    return depths[expr]


def get_total_mac_number(expr: Expr) -> int:
    """The multiply-adds of the convolutions and the matrix products."""
    return sum(map(_multiply_adds, _calls(expr)))


def _multiply_adds(call: Any) -> int:
    name = getattr(call.op, "name", "")
    if not name.startswith("nn.conv") and name not in ("nn.dense", "nn.batch_matmul"):
        return 0
    data, weight, result = (x.checked_type.concrete_shape for x in (*call.args, call))
    if name.startswith("nn.conv"):
        image, letter = (data, "I") if name.endswith("transpose") else (result, "O")
        channels = weight[call.attrs.kernel_layout.index(letter)]
        return math.prod(image) * math.prod(weight) // channels
    return math.prod(result) * data[-2 if getattr(call.attrs, "transpose_a", False) else -1]


def extract_fused_functions(mod: IRModule) -> dict[int, Function]:
    """The primitive functions that `FuseOps` made in `main`, by their structural hashes."""
    groups = (call.op for call in _calls(mod) if isinstance(call.op, Function))
    return {structural_hash(each): each for each in groups if each.attrs.get("Primitive")}


def extract_intermdeiate_expr(mod: IRModule, expr_id: int) -> IRModule:
    """A module that ends at the value `%expr_id` of `main`. The misspelling is TVM's."""
    unnamed = (Var, Constant, GlobalVar)
    numbered = [x for x in post_order(mod["main"].body) if not isinstance(x, unnamed)]
    if not 0 <= expr_id < len(numbered):
        raise InvalidValueError(f"main has {len(numbered)} values, and none is %{expr_id}")
    return IRModule.from_expr(numbered[expr_id])


detect_feature = absent("relay.analysis.detect_feature", "walk the graph with post_order_visit")

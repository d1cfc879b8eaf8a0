"""Walking and rewriting TensorIR with plain functions, as TVM's `stmt_functor` does.

These see statements and expressions. They do not enter buffers, nor the variable that a loop or a
binding defines.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tensormill import ir
from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.ir import Node
from tensormill.ir.nodes import NODE_CLASSES
from tensormill.ir.rewriting import children_first
from tensormill.tir import op
from tensormill.tir.expr import Buffer, IterVar, PrimExpr, Var
from tensormill.tir.stmt import Block, PrimFunc, Stmt

__all__ = ["ir_transform", "post_order_visit", "pre_order_visit", "renew_defs", "substitute"]


def map_parts(node: Any, visit: Callable[[Any], Any]) -> Any:
    """`node` with `visit` applied to each statement and expression directly inside it."""
    # Only the first appearance of a variable, as a field, is its definition.
    pending = {node.var} if isinstance(node, IterVar) else set(node.definitions())

    def step(child: Node) -> Node:
        if child in pending:
            pending.remove(child)
            return child
        if isinstance(child, Stmt | PrimExpr):
            return visit(child)
        return child if isinstance(child, Buffer) else map_parts(child, visit)

    return node.map_children(step)


def parts(node: Node) -> list[Node]:
    """The statements and expressions directly inside `node`."""
    found: list[Node] = []
    map_parts(node, lambda part: found.append(part) or part)  # type: ignore[func-returns-value]
    return found


def _require_tree(root: object) -> None:
    if not isinstance(root, Stmt | PrimExpr):
        hint = "pass func.body" if isinstance(root, PrimFunc) else None
        raise InvalidTypeError(
            f"expected a statement or an expression, not a {type(root).__name__}", hint=hint
        )


def post_order_visit(stmt: Stmt | PrimExpr, fvisit: Callable[[Any], object]) -> None:
    """Call `fvisit` once on each distinct node, children before their parent."""
    _require_tree(stmt)
    for current in children_first(stmt, parts):
        fvisit(current)


def pre_order_visit(stmt: Stmt | PrimExpr, fvisit: Callable[[Any], object]) -> None:
    """Call `fvisit` once on each distinct node, and go inside only where it returns True."""
    _require_tree(stmt)
    seen, stack = set(), [stmt]
    while stack:
        current = stack.pop()
        if id(current) not in seen:
            seen.add(id(current))
            if fvisit(current):
                stack += reversed(parts(current))  # type: ignore[arg-type]


def ir_transform(
    stmt: Stmt,
    preorder: Callable[[Any], Any] | None,
    postorder: Callable[[Any], Any] | None,
    only_enable: Iterable[str] | None = None,
) -> Any:
    """Rewrite a tree. Each function returns a replacement, or None to leave the node.

    What `preorder` returns is not looked into. `only_enable` names the classes that the functions
    are for, such as "tir.For".
    """
    _require_tree(stmt)
    kinds = tuple(map(_node_class, only_enable or ())) or (Node,)

    def offer(function: Callable[[Any], Any] | None, current: Node) -> Node | None:
        result = function(current) if function and isinstance(current, kinds) else None
        return None if result is None else replacement_for(current, result)

    def visit(old: Node) -> Node:
        early = offer(preorder, old)
        if early is not None:
            return early
        new = map_parts(old, visit)
        late = offer(postorder, new)
        return new if late is None else late

    return visit(stmt)


def replacement_for(old: Node, new: Any) -> Node:
    """`new`, once it is known to be the kind of thing that can stand where `old` does."""
    if isinstance(old, PrimExpr) and op.is_operand(new):
        return op.convert(new) if isinstance(new, PrimExpr | IterVar) else op.const(new, old.dtype)
    if (
        not isinstance(old, Stmt)
        or not isinstance(new, Stmt)
        or isinstance(old, Block) != isinstance(new, Block)
    ):
        raise InvalidTypeError(
            f"a {type(old).__name__} cannot be replaced by a {type(new).__name__}", at=old.span
        )
    return new


def _node_class(type_key: str) -> type[Node]:
    if type_key not in NODE_CLASSES:
        hint = did_you_mean(type_key, NODE_CLASSES)
        raise InvalidValueError(f"there is no class of node {type_key!r}", hint=hint)
    return NODE_CLASSES[type_key]


def substitute(node: Any, vmap: Mapping[Var, Any]) -> Any:
    """Replace variables by expressions of the same dtype, or by numbers."""
    values = {var: replacement_for(var, value) for var, value in vmap.items()}
    for var, value in values.items():
        if isinstance(value, PrimExpr) and value.dtype != var.dtype:
            raise InvalidTypeError(f"{var.name!r} is {var.dtype}, and cannot become {value.dtype}")
    return ir.substitute(node, values)


def renew_defs(func: PrimFunc) -> PrimFunc:
    """An equal function that shares no variable and no buffer with `func`."""
    return ir.substitute(func, {var: var.replace() for var in ir.walk(func, Var)})

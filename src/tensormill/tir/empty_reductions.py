"""A reduction over an empty domain still gets its init, though its loops never reach the block."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set

from tensormill.ir import Node, substitute, walk
from tensormill.tir import op
from tensormill.tir import stmt as s
from tensormill.tir.definitions import fresh_copy, view_vars
from tensormill.tir.expr import PrimExpr, Var


def inits_of_empty_loop(loop: s.For) -> s.Stmt:
    """What runs in place of `loop` when it has no iteration."""
    nests = []
    for *path, realize in _paths_to_inits(loop, ()):
        assert isinstance(realize, s.BlockRealize)
        reducing = _drivers(realize, path, True) - _drivers(realize, path, False)
        if loop.loop_var in reducing:
            nest: s.Stmt = _init_alone(realize, reducing)
            for outer, inner in reversed(list(zip(path, [*path[1:], realize]))):
                nest = _enclose(nest, outer, inner, reducing)
            nests.append(fresh_copy(nest))
    return s.sequence(nests)


def _paths_to_inits(stmt: s.Stmt, above: tuple[s.Stmt, ...]) -> Iterator[tuple[s.Stmt, ...]]:
    path = (*above, stmt)
    if isinstance(stmt, s.BlockRealize):
        if stmt.block.init is not None:
            yield path
        yield from _paths_to_inits(stmt.block.body, path)
        return
    for child in stmt.children():
        if isinstance(child, s.Stmt):
            yield from _paths_to_inits(child, path)


def _drivers(realize: s.BlockRealize, path: Sequence[s.Stmt], reductions: bool) -> set[Var]:
    """The variables on which the reduction axes, or else the other axes, depend."""
    found = {axis.var for axis in realize.block.iter_vars if axis.is_reduction == reductions}
    for outer in (realize, *reversed(path)):
        bindings = outer.bindings if isinstance(outer, s.BlockRealize) else {}
        if isinstance(outer, s.LetStmt):
            bindings = {outer.var: outer.value}
        found = found.union(*(walk(value, Var) for var, value in bindings.items() if var in found))
    return found


def _init_alone(realize: s.BlockRealize, reducing: Set[Var]) -> s.BlockRealize:
    block = realize.block
    assert block.init is not None
    axes = [axis for axis in block.iter_vars if axis.is_reduction]
    body = s.IfThenElse(op.any(*(axis.dom.extent <= 0 for axis in axes)), block.init)
    spatial = [axis for axis in block.iter_vars if not axis.is_reduction]
    block = _with_body(block.replace(iter_vars=spatial, annotations={}), body)
    return realize.replace(
        iter_values=[realize.bindings[axis.var] for axis in spatial],
        predicate=_without(realize.predicate, reducing),
        block=substitute(block, {axis.var: axis.dom.min for axis in axes}),
    )


def _enclose(nest: s.Stmt, outer: s.Stmt, inner: s.Stmt, reducing: Set[Var]) -> s.Stmt:
    """`nest` in place of `inner`, with only what it needs of `outer`."""
    match outer:
        case s.For() if outer.loop_var in reducing:
            return substitute(nest, {outer.loop_var: outer.min})
        case s.For():
            return outer.replace(body=nest, kind=s.ForKind.SERIAL, thread_binding=None)
        case s.IfThenElse(condition=condition):
            holds = condition if inner is outer.then_case else op.logical_not(condition)
            return s.IfThenElse(_without(holds, reducing), nest)
        case s.BlockRealize():
            predicate = _without(outer.predicate, reducing)
            return outer.replace(predicate=predicate, block=_with_body(outer.block, nest))
        case s.LetStmt() if not _mentions(nest, {outer.var}):
            return nest
        case s.LetStmt() | s.Allocate() | s.DeclBuffer() | s.AttrStmt():
            return outer.replace(body=nest)
    return nest


def _with_body(block: s.Block, body: s.Stmt) -> s.Block:
    views = [view for view in block.match_buffers if _mentions(body, set(view_vars(view)))]
    return block.replace(init=None, body=body, match_buffers=views)


def _without(condition: PrimExpr, variables: Set[Var]) -> PrimExpr:
    return op.all(*(part for part in op.conjuncts(condition) if not _mentions(part, variables)))


def _mentions(root: Node, variables: Set[Var]) -> bool:
    return not variables.isdisjoint(walk(root, Var))

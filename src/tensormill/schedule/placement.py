"""Where a new or a moved block can stand, and the loops that run it over a part of its domain."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field

from tensormill.base.dtype import INT64
from tensormill.ir import Node, substitute, walk
from tensormill.schedule.tree import WRAPPERS, Tree
from tensormill.tir import Block, BlockRealize, For, PrimExpr, Stmt, Var, op
from tensormill.tir.arith import Poly
from tensormill.tir.boxes import Box
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import IfThenElse, serial_loop, statements


@dataclass
class Region:
    """A part of a block's domain. An axis that is not in `ranges` runs in full."""

    ranges: dict[Var, tuple[Poly, Poly]] = field(default_factory=dict)  # (first, extent)
    limits: list[tuple[Var, int, Poly]] = field(default_factory=list)  # sign * (axis - bound) >= 0
    conditions: list[Poly] = field(default_factory=list)  # it is empty if one is negative

    @staticmethod
    def of_box(box: Box, axes: Sequence[Var]) -> Region:
        region = Region(dict(zip(axes, zip(box.first, box.extent))), [], list(box.conditions))
        for var, lows, highs in zip(axes, box.lows, box.highs):
            region.limits += [(var, 1, low) for low in lows] + [(var, -1, high) for high in highs]
        return region


def nest_over(block: Block, region: Region, scope: Scope, keep_unit_loops: bool = False) -> Stmt:
    """Loops that stand in `scope` and run `block` over `region`, as far as it is in the domain."""
    analyzer = scope.analyzer
    outer_vars = {outer.loop_var for outer in scope.loops}
    loops: list[tuple[Var, PrimExpr]] = []
    values: dict[Var, Poly] = {}
    limits = list(region.limits)
    for axis in block.iter_vars:
        start, size = analyzer.poly(axis.dom.min), analyzer.poly(axis.dom.extent)
        first, extent = region.ranges.get(axis.var, (start, size))
        ends = start - first, first + extent - start - size
        if all(end.constant is not None and end.constant >= 0 for end in ends):
            first, extent = start, size
        limits += [(axis.var, 1, start), (axis.var, -1, start + size - 1)]
        if not outer_vars.isdisjoint(extent.variables):  # keep the nest rectangular
            limits += [(axis.var, 1, first), (axis.var, -1, first + extent - 1)]
            most = analyzer.interval(extent)[1]
            is_smaller = isinstance(most, int) and not analyzer.is_nonnegative(-size + most)
            first, extent = (first, Poly.of(int(most))) if is_smaller else (start, size)
        values[axis.var] = first
        if extent != 1 or keep_unit_loops:
            loops.append((Var(f"ax{len(loops)}", axis.var.dtype), extent.to_expr(axis.var.dtype)))
            values[axis.var] += Poly.of(loops[-1][0])
    guards = [op.int64(0) <= slack.to_expr(INT64) for slack in region.conditions]
    for var, sign, bound in dict.fromkeys(limits):
        value = values[var].to_expr(var.dtype)
        if sign < 0:
            guards.append(value < (bound + 1).to_expr(var.dtype))
        else:
            guards.append(bound.to_expr(var.dtype) <= value)
    iter_values = tuple(value.to_expr(var.dtype) for var, value in values.items())
    nest: Stmt = BlockRealize(iter_values, op.all(*guards), block)
    for var, count in reversed(loops):
        nest = serial_loop(var, count, nest)
    return simplify_bindings(nest, scope)


def nest_beside(
    original: BlockRealize,
    block: Block,
    values: Iterable[PrimExpr],
    loops: Sequence[For],
    dropped: Set[Var],
) -> Stmt:
    """`block` at `values`, under copies of those `loops` of `original` that are not `dropped`."""
    guards = [c for c in op.conjuncts(original.predicate) if dropped.isdisjoint(walk(c, Var))]
    nest: Stmt = BlockRealize(tuple(values), op.all(*guards), block)
    kept = [loop for loop in loops if loop.loop_var not in dropped]
    for loop in reversed(kept):
        notes = loop.annotations if dropped.isdisjoint(noted_vars(loop)) else {}
        nest = loop.replace(body=nest, annotations=notes)
    return substitute(nest, {loop.loop_var: loop.loop_var.replace() for loop in kept})


def noted_vars(loop: For) -> set[Var]:
    """The variables in the annotations of `loop`, such as those of a prefetched element."""
    notes = (note for note in loop.annotations.values() if isinstance(note, PrimExpr))
    return {var for note in notes for var in walk(note, Var)}


def is_unconditional(tree: Tree, realize: BlockRealize, outer: Stmt) -> bool:
    """Whether nothing but loops and sequences lies between `outer` and a block inside it."""
    for stmt in () if outer is realize else tree.ancestors(realize):
        if not isinstance(stmt, For) and len(statements(stmt)) == 1:
            return False
        if stmt is outer:
            break
    return True


def stretch_without(
    tree: Tree, members: Iterable[Stmt], rivals: Iterable[Stmt]
) -> Sequence[Stmt] | None:
    """The outermost run of statements that holds all of `members` and none of `rivals`."""
    wanted, avoided = (
        {outer for stmt in group for outer in (stmt, *tree.ancestors(stmt))}
        for group in (members, rivals)
    )
    body = tree.body
    while True:
        parts = statements(body)
        places = [at for at, part in enumerate(parts) if part in wanted]
        if not places:
            return None
        stretch = parts[places[0] : places[-1] + 1]
        first = stretch[0]
        is_wrapped = len(stretch) == 1 and isinstance(first, WRAPPERS) and first.body in wanted
        if avoided.isdisjoint(stretch) and not is_wrapped:
            return stretch
        if len(stretch) > 1 or not isinstance(first, (For, IfThenElse, *WRAPPERS)):
            return None
        inner = [child for child in first.children() if child in wanted]
        if len(inner) != 1:
            return None
        (body,) = inner


def simplify_bindings(stmt: Stmt, scope: Scope) -> Stmt:
    """Tidy the axis values and predicates of the outermost blocks in `stmt`."""
    if isinstance(stmt, BlockRealize):
        simplify = scope.analyzer.simplify
        values = [simplify(value) for value in stmt.iter_values]
        return stmt.replace(iter_values=values, predicate=simplify(stmt.predicate))

    def visit(child: Node) -> Node:
        if not isinstance(child, Stmt):
            return child
        return simplify_bindings(child, scope.of_child(stmt, child))

    return stmt.map_children(visit)


def with_new_axes(block: Block) -> Block:
    """`block`, whose axes were borrowed from another, with variables of its own."""
    return substitute(block, {axis.var: axis.var.replace() for axis in block.iter_vars})

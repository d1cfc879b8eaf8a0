"""Making one block of a tile of iterations, or of several blocks.

for i_0, i_1:                       for i_0:
    block B(vi = i_0 * 4 + i_1)  ->     block B_o(vi_o = i_0)
        B[vi] = ...                         for i_1:
                                                block B(vi_i = i_1)
                                                    B[vi_o * 4 + vi_i] = ...
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass

from tensormill.ir import substitute, walk
from tensormill.schedule.block_axes import driving_vars
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.independence import keeping_independence
from tensormill.schedule.placement import nest_beside, with_new_axes
from tensormill.schedule.reduction import require_separable_init
from tensormill.schedule.tree import Tree
from tensormill.tir import (
    Block,
    BlockRealize,
    For,
    IterVar,
    PrimExpr,
    PrimFunc,
    Range,
    Stmt,
    Var,
    op,
)
from tensormill.tir.arith import Analyzer, Poly
from tensormill.tir.stmt import NO_OP, SeqStmt, sequence


def blockize(
    tree: Tree, target: For | Sequence[BlockRealize], preserve_unit_iters: bool = True
) -> tuple[PrimFunc, Block]:
    """Wrap a loop, or a list of neighbouring blocks, in a new block, and return that.

    Round a loop nest with one block, `NAME_o` gets an axis for each axis of that block, which
    counts its tiles; the inner block's axes then count within a tile. An init moves to the new
    block, as a block `NAME_init` over the tile. The guard of an uneven tile stays inside.
    Round several blocks, the new block gets an axis for each outer loop that they use.
    `preserve_unit_iters` is a hint: the axes of extent 1 are always kept.

    Refused if an axis is not the sum of an outer and an inner part, if the listed blocks are not
    neighbours, or if an init cannot be shown to run just before the first step of its tile.
    """
    if isinstance(target, For):
        func, outer = blockize_loop(tree, target)
    else:
        blocks = target if isinstance(target, list | tuple) else []
        if not blocks or not all(isinstance(block, BlockRealize) for block in blocks):
            raise ScheduleError("blockize takes a loop, or a list of blocks")
        func, outer = _group(tree, _statements_holding(tree, blocks))
    return keeping_independence(tree, func), outer


@dataclass(frozen=True)
class _Tiling:
    """An axis whose value is `base + outer * scale + inner`."""

    outer: IterVar
    outer_value: Poly
    inner: IterVar | None  # None where the tile has one element
    inner_value: Poly
    base: Poly
    scale: Poly

    @property
    def corner(self) -> Poly:
        """Where a tile starts, in terms of the outer axis."""
        return self.base + Analyzer().poly(self.outer.var) * self.scale


def blockize_loop(tree: Tree, loop: For, keep_init: bool = False) -> tuple[PrimFunc, Block]:
    """With `keep_init`, the init stays in the inner block if the whole reduction does."""
    loops = [loop]
    while isinstance(loops[-1].body, For):
        loops.append(loops[-1].body)
    realize = loops[-1].body
    if not isinstance(realize, BlockRealize):
        return _group(tree, [loop])
    block = realize.block
    inner_vars = {each.loop_var for each in loops}
    analyzer, outer_vars = _ranges_round(tree, realize)
    tilings = {
        axis.var: _tile(realize, axis, analyzer, inner_vars, outer_vars - inner_vars)
        for axis in block.iter_vars
    }
    values = {}
    for var, tiling in tilings.items():
        is_one_tile = op.is_const(tiling.outer.dom.extent, 1) and tiling.inner is not None
        corner = tiling.base if is_one_tile else tiling.corner
        values[var] = (corner + Poly.of(tiling.inner.var if tiling.inner else 0)).to_expr(var.dtype)
    conditions = op.conjuncts(realize.predicate)
    outer_guards = [c for c in conditions if inner_vars.isdisjoint(walk(c, Var))]
    guards = [c for c in conditions if not inner_vars.isdisjoint(walk(c, Var))]
    guards = [_over_axes(c, list(tilings.values()), analyzer) for c in guards]
    if not all(analyzer.is_pure(part) for part in (*outer_guards, *(o.extent for o in loops))):
        raise ScheduleError("cannot blockize {loop}: its range or its guard is loaded", loop=loop)

    within = [(each.inner, each.inner_value) for each in tilings.values() if each.inner]
    changed = substitute(block.replace(iter_vars=()), values)
    inner = BlockRealize(
        tuple(value.to_expr(axis.var.dtype) for axis, value in within),
        op.all(*guards),
        changed.replace(iter_vars=[axis for axis, _ in within]),
    )
    init = None
    if block.init is not None:
        reducing = require_separable_init(tree, realize, loop)
        _require_tiles_start_reduction(tree, realize, tilings)
        if not (keep_init and reducing <= inner_vars):
            init = _init_nest(tree, inner, loops, reducing, tilings)
            inner = inner.replace(block=inner.block.replace(init=None))
    name = tree.unused_block_name(f"{block.name_hint}_o")
    axes = tuple(tiling.outer for tiling in tilings.values())
    outer = Block(axes, (), (), name, substitute(loop, {realize: inner}), init)
    bindings = tuple(t.outer_value.to_expr(t.outer.var.dtype) for t in tilings.values())
    return tree.edit({loop: BlockRealize(bindings, op.all(*outer_guards), outer)}), outer


def _ranges_round(tree: Tree, stmt: Stmt) -> tuple[Analyzer, set[Var]]:
    """The ranges of the loops and block axes round `stmt`, and their variables.

    Unlike the scope's analyzer, this one knows no guard, and does not see through an axis.
    """
    analyzer, variables = tree.analyzer.fork(), set()
    for scope in reversed(list(tree.around(stmt).outward())):
        owner = scope.owner
        ranges = (
            [(owner.loop_var, Range(owner.min, owner.extent))] if isinstance(owner, For) else []
        )
        if isinstance(owner, BlockRealize):
            ranges = [(axis.var, axis.dom) for axis in owner.block.iter_vars]
        for var, domain in ranges:
            analyzer.bind(var, domain)
            variables.add(var)
    return analyzer, variables


def _tile(
    realize: BlockRealize, axis: IterVar, analyzer: Analyzer, inner: Set[Var], outer: Set[Var]
) -> _Tiling:
    value = analyzer.poly(realize.bindings[axis.var])
    corner = value.without(frozenset(inner))
    offset = value - corner
    within, across = analyzer.extremes(offset, inner), analyzer.extremes(corner, outer)
    if not within or not across or any(outer & p.variables for p in (offset, *within)):
        raise ScheduleError(
            "cannot blockize {block}: its axis {axis} = {value} is not an outer plus an inner part",
            hint="blockize before the loops are fused", at=realize.block.span,
            block=realize, axis=axis.var.name, value=realize.bindings[axis.var],
        )  # fmt: skip
    size, distance, span = within[1] - within[0] + 1, corner - across[0], across[1] - across[0]
    index, last = distance.exact_quotient(size), span.exact_quotient(size)
    scale = size
    if index is None or last is None or (size.constant is None and not _is_linear(index)):
        index, last, scale = distance, span, Poly.of(1)  # the tiles overlap, or leave gaps

    def new_axis(suffix: str, extent: Poly) -> IterVar:
        var = Var(axis.var.name + suffix, axis.var.dtype)
        return IterVar(Range.of(extent.to_expr(var.dtype)), var, axis.iter_type)

    return _Tiling(
        outer=new_axis("_o", last + 1),
        outer_value=index,
        inner=None if size == 1 else new_axis("_i", size),
        inner_value=offset - within[0],
        base=across[0] + within[0],
        scale=scale,
    )


def _is_linear(poly: Poly) -> bool:
    return all(len(monomial) <= 1 for monomial in poly.terms)


def _over_axes(guard: PrimExpr, tilings: Sequence[_Tiling], analyzer: Analyzer) -> PrimExpr:
    """`guard`, with an outer axis in place of the outer loops, if it bounds that axis."""
    if analyzer.slacks(guard) is None:
        return guard

    def rename(side: PrimExpr) -> PrimExpr:
        poly = analyzer.poly(side)
        for tiling in tilings:
            loops = tiling.outer_value.variables
            rest = poly - tiling.outer_value * tiling.scale
            if loops & poly.variables and loops.isdisjoint(rest.variables):
                return (rest + Poly.of(tiling.outer.var) * tiling.scale).to_expr(side.dtype)
        return side

    return guard.map_children(rename)


def _require_tiles_start_reduction(
    tree: Tree, realize: BlockRealize, tilings: dict[Var, _Tiling]
) -> None:
    """An init runs where its reduction axes are 0, which must be where the old one started."""
    analyzer = tree.around(realize).analyzer
    for axis in realize.block.iter_vars:
        tiling = tilings[axis.var]
        start = analyzer.poly(tiling.base.to_expr(axis.var.dtype))
        if axis.is_reduction and start != analyzer.poly(axis.dom.min):
            raise ScheduleError(
                "cannot blockize {block}: its first tile may not start its reduction", block=realize
            )


def _init_nest(
    tree: Tree,
    inner: BlockRealize,
    loops: Sequence[For],
    reducing: Set[Var],
    tilings: dict[Var, _Tiling],
) -> Stmt:
    """The init of `inner` as a block of its own, under copies of the loops that do not reduce."""
    block = inner.block
    assert block.init is not None
    axes = [axis for t in tilings.values() for axis in (t.outer, t.inner) if axis]
    first = {axis.var: axis.dom.min for axis in axes if axis.is_reduction}
    spatial = tuple(axis for axis in block.iter_vars if not axis.is_reduction)
    name = tree.unused_block_name(f"{block.name_hint}_init")
    init = with_new_axes(Block(spatial, (), (), name, substitute(block.init, first)))
    values = (inner.bindings[axis.var] for axis in spatial)
    return nest_beside(inner, init, values, loops, {*reducing, *first})


def _outermost_blocks(tree: Tree, part: Stmt) -> list[BlockRealize]:
    parent = tree.around(part).realize
    return [each for each in walk(part, BlockRealize) if tree.around(each).realize is parent]


def _statements_holding(tree: Tree, blocks: Sequence[BlockRealize]) -> Sequence[Stmt]:
    """The run of neighbouring statements that holds `blocks`, and no other block."""
    if any(block is tree.func.body for block in blocks):
        raise ScheduleError("cannot blockize the root block")
    wanted = set(blocks)
    if len(wanted) == 1:
        return blocks[:1]
    for seq in reversed(list(walk(tree.func.body, SeqStmt))):
        held = [_outermost_blocks(tree, part) for part in seq.seq]
        places = [at for at, found in enumerate(held) if wanted.intersection(found)]
        if len(places) > 1:
            run = slice(places[0], places[-1] + 1)
            if {block for found in held[run] for block in found} == wanted:
                return seq.seq[run]
    raise ScheduleError(
        "cannot blockize these blocks: they must be neighbours, with no other block among them"
    )


def _group(tree: Tree, parts: Sequence[Stmt]) -> tuple[PrimFunc, Block]:
    """One block round neighbouring statements, with an axis for each outer loop that they use."""
    body, scope = sequence(parts), tree.around(parts[0])
    members = [realize for part in parts for realize in _outermost_blocks(tree, part)]
    used = set(walk(body, Var))
    loops = [
        loop
        for loop in scope.loops
        if loop.loop_var in used and tree.around(loop).realize is scope.realize
    ]
    axes: dict[Var, IterVar] = {}
    for loop in loops:
        reducers = [each for each in members if loop.loop_var in driving_vars(each, True)]
        for realize in reducers:
            if realize.block.init is not None:
                raise ScheduleError(
                    "cannot blockize {block} with others: its reduction starts outside, at {loop}",
                    hint="use decompose_reduction first", block=realize, loop=loop,
                )  # fmt: skip
        kind = IterVar.CommReduce if reducers else IterVar.DataPar
        var = Var(f"v_{loop.loop_var.name}_o", loop.loop_var.dtype)
        domain = substitute(Range(loop.min, loop.extent), {v: a.var for v, a in axes.items()})
        axes[loop.loop_var] = IterVar(domain, var, kind)
    name = tree.unused_block_name("_".join(["outer", *(m.block.name_hint for m in members), ""]))
    body = substitute(body, {var: axis.var for var, axis in axes.items()})
    outer = Block(tuple(axes.values()), (), (), name, body)
    changes: dict[Stmt, Stmt] = dict.fromkeys(parts, NO_OP)
    changes[parts[0]] = BlockRealize(tuple(axes), op.const(True), outer)
    return tree.edit(changes), outer

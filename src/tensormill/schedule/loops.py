"""Reshaping a nest of loops: splitting, fusing, reordering, and the width of its indices."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from tensormill.base.dtype import INT64
from tensormill.ir import substitute, walk
from tensormill.schedule.block_axes import driving_vars, may_have_no_step, steps_commute
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.hazards import has_step
from tensormill.schedule.independence import (
    keeping_independence,
    shared_buffers,
)
from tensormill.schedule.placement import noted_vars, simplify_bindings
from tensormill.schedule.tree import Tree, within_block
from tensormill.tir import (
    BlockRealize,
    For,
    ForKind,
    PrimExpr,
    PrimFunc,
    Stmt,
    Var,
    op,
)
from tensormill.tir.arith import Analyzer
from tensormill.tir.dependence import carrying_loops
from tensormill.tir.index_dtype import with_index_dtype
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import IfThenElse, SeqStmt, serial_loop

# The annotation of a loop whose last run may be partial; see `split`.
TAIL = "tail"


@within_block
def split(
    tree: Tree,
    loop: For,
    factors: Sequence[int | PrimExpr | None],
    preserve_unit_iters: bool = True,
    disable_predication: bool = False,
    tail: str = "guard",
) -> tuple[PrimFunc, list[For]]:
    """Turn `loop` into a nest whose extents are `factors`. One may be None, to be inferred.

    Where the factors overshoot, `tail="guard"` skips the spare iterations. With `tail="clamp"`,
    lowering runs those of the innermost loop in blocks that write scratch memory: they load from
    the last real iteration and store to padding, so a register tile needs no branch. With
    `tail="peel"`, lowering writes the full tiles without a guard, and the last one apart.

    `disable_predication` is only a hint: a guard stays unless it is shown to be needless.
    """
    require_plain(loop, "split")
    if tail not in ("guard", "clamp", "peel"):
        raise ScheduleError('tail must be "guard", "clamp" or "peel", not {tail}', tail=repr(tail))
    scope, dtype = tree.around(loop), loop.loop_var.dtype
    analyzer = scope.analyzer
    if not isinstance(factors, list | tuple):
        raise ScheduleError("cannot split {loop}: the factors must be a list", loop=loop)
    given = [positive_factor(factor, loop, scope) for factor in factors if factor is not None]
    if not factors or len(given) < len(factors) - 1:
        raise ScheduleError("cannot split {loop}: at most one factor can be inferred", loop=loop)
    if math.prod(op.const_int(factor) or 1 for factor in given) > dtype.limits[1]:
        raise ScheduleError("cannot split {loop}: its factors overflow {to}", loop=loop, to=dtype)
    covered = op.cast(op.product(given), dtype)
    if len(given) == len(factors) and not analyzer.can_prove(covered >= loop.extent):
        raise ScheduleError(
            "cannot split {loop}: {covered} iterations do not cover its {extent}",
            at=loop.span, loop=loop, covered=analyzer.simplify(covered), extent=loop.extent,
        )  # fmt: skip
    if len(given) == len(factors) and not analyzer.can_prove(loop.extent > 0):
        raise ScheduleError("cannot split {loop}: it may be empty, so infer one factor", loop=loop)
    length, tile = op.const_int(loop.extent), op.const_int(covered)
    if length is not None and tile is not None and length + tile - 1 > dtype.limits[1]:
        raise ScheduleError(
            "cannot split {loop}: its last tile may overflow {to}",
            hint="use widen_indices first", loop=loop, to=dtype,
        )  # fmt: skip
    inferred = analyzer.simplify(op.ceildiv(loop.extent, covered))
    extents = [inferred if factor is None else op.cast(factor, dtype) for factor in factors]
    variables = [Var(f"{loop.loop_var.name}_{at}", dtype) for at in range(len(factors))]
    index: PrimExpr = variables[0]
    for var, extent in zip(variables[1:], extents[1:]):
        index = index * extent + var

    body = substitute(loop.body, {loop.loop_var: index + loop.min})
    # The guard of a loop that never runs would be plain false, and would stop an init too.
    if (length or 0) >= 0 and not analyzer.can_prove_equal(op.product(extents), loop.extent):
        body = guarded(body, index < loop.extent)
    for var, extent in reversed(list(zip(variables, extents))):
        body = serial_loop(var, extent, body)
        if tail != "guard" and var is variables[-1]:
            body = body.replace(annotations={TAIL: tail})
    return _replace_nest(tree, loop, body, len(variables))


@within_block
def fuse(tree: Tree, *loops: For, preserve_unit_iters: bool = True) -> tuple[PrimFunc, For]:
    """Turn directly nested loops, outermost first, into one."""
    if not loops:
        raise ScheduleError("fuse needs at least one loop")
    for loop in loops:
        require_plain(loop, "fuse")
    for outer, inner in itertools.pairwise(loops):
        if outer.body is not inner:
            raise ScheduleError(
                "cannot fuse {outer} and {inner}: the second is not the whole body of the first",
                at=inner.span, outer=outer, inner=inner,
            )  # fmt: skip
    require_rectangular(loops, "fuse")
    _require_init_outside(tree, loops)
    analyzer = tree.around(loops[0]).analyzer
    # The other indices would be divided by zero, and no later step could tell them apart.
    for loop in loops if len(loops) > 1 else ():
        if analyzer.can_prove(loop.extent <= 0):
            raise ScheduleError("cannot fuse {loop}: it never runs", at=loop.span, loop=loop)
    dtype = max((loop.loop_var.dtype for loop in loops), key=lambda dtype: dtype.bits)
    if math.prod(max(op.const_int(loop.extent) or 1, 1) for loop in loops) > dtype.limits[1]:
        dtype = INT64
    # Two negative extents must not multiply into a loop that runs.
    extents = [analyzer.simplify(op.max(op.cast(loop.extent, dtype), 0)) for loop in loops]
    fused = Var("_".join(loop.loop_var.name for loop in loops) + "_fused", dtype)
    values = {
        loop.loop_var: op.cast(index, loop.loop_var.dtype) + loop.min
        for loop, index in zip(loops, op.unflatten_index(fused, extents))
    }
    extent = analyzer.simplify(functools.reduce(op.multiply, extents))
    nest = serial_loop(fused, extent, substitute(loops[-1].body, values))
    func, (loop,) = _replace_nest(tree, loops[0], nest, 1)
    return func, loop


def reorder(tree: Tree, *ordered_loops: For) -> PrimFunc:
    """Put some loops of one nest in this order, in the places that they now hold."""
    if len(set(ordered_loops)) != len(ordered_loops):
        raise ScheduleError("cannot reorder: a loop is named twice")
    present = sorted(ordered_loops, key=lambda loop: len(tree.loops_of(loop)))
    moved = [old for old, new in zip(present, ordered_loops) if old is not new]
    path = [*tree.loops_of(present[-1]), present[-1]] if present else []
    if not set(present) <= set(path):
        raise ScheduleError("cannot reorder: the loops do not lie in one nest")
    if not moved:
        return tree.func
    chain = path[path.index(moved[0]) : path.index(moved[-1]) + 1]
    for outer, inner in itertools.pairwise(chain):
        if outer.body is not inner:
            raise ScheduleError(
                "cannot reorder: {outer} holds more than {inner}", outer=outer, inner=inner
            )
    successor = dict(zip(present, ordered_loops))
    order = [successor.get(place, place) for place in chain]
    for at, loop in enumerate(order):
        _require_fixed_range(loop, order[at:], "reorder")
        if noted_vars(loop).intersection(inner.loop_var for inner in order[at + 1 :]):
            raise ScheduleError(
                "cannot reorder {loop}: its annotation needs a loop that would be inside it",
                hint="reorder before prefetch", loop=loop,
            )  # fmt: skip
    _require_free_order(tree, chain)
    body = chain[-1].body
    for loop in reversed(order):
        body = loop.replace(body=body)
    changed = tree.edit({chain[0]: body})
    is_serial = all(loop.kind in (ForKind.SERIAL, ForKind.UNROLLED) for loop in chain)
    return changed if is_serial else keeping_independence(tree, changed)


def _require_free_order(tree: Tree, chain: Sequence[For]) -> None:
    """Iterations that touch one element must differ in one loop at most, or be a reduction."""
    for buffer, accesses in shared_buffers(tree, chain[-1], "reorder").items():
        carriers = carrying_loops(accesses, chain)
        if len(carriers) > 1 and not steps_commute(tree, accesses, carriers):
            raise ScheduleError(
                "cannot reorder {first} and {second}: it may reorder the accesses to {buffer}",
                first=carriers[0], second=carriers[1], buffer=buffer,
            )  # fmt: skip


def _require_init_outside(tree: Tree, loops: Sequence[For]) -> None:
    """A spatial loop that is fused with an empty reduction would leave the init no place to run."""
    for realize in walk(loops[-1], BlockRealize):
        reducing = driving_vars(realize, True)
        kinds = {loop.loop_var in reducing for loop in loops}
        if len(kinds) > 1 and may_have_no_step(tree, realize):
            raise ScheduleError(
                "cannot fuse spatial and reduction loops of {block}: the reduction may be empty",
                hint="use decompose_reduction first", block=realize,
            )  # fmt: skip


def positive_factor(factor: int | PrimExpr, loop: For, scope: Scope) -> PrimExpr:
    value, dtype = op.convert(factor if op.is_operand(factor) else 0), loop.loop_var.dtype
    size = op.const_int(value)
    fits = value.dtype.is_integer and (size is None or size <= dtype.limits[1])
    if not fits or not scope.analyzer.can_prove(value > 0):
        raise ScheduleError(
            "each factor for {loop} must be a positive {dtype}", loop=loop, dtype=dtype
        )
    return op.cast(value, dtype)


def _has_loaded_range(loop: For) -> bool:
    return not Analyzer().is_pure(loop.min + loop.extent)


def require_plain(loop: For, action: str) -> None:
    if loop.kind is not ForKind.SERIAL or loop.annotations:
        raise ScheduleError(
            "cannot {action} {loop}: it is already parallel, vectorized, unrolled or annotated",
            at=loop.span, action=action, loop=loop,
        )  # fmt: skip
    if has_step(loop):
        raise ScheduleError("cannot {action} {loop}: it has a step", action=action, loop=loop)
    if _has_loaded_range(loop):
        raise ScheduleError("cannot {action} {loop}: its range is loaded", action=action, loop=loop)


def require_rectangular(loops: Sequence[For], action: str) -> None:
    for loop in loops:
        _require_fixed_range(loop, loops, action)


def _require_fixed_range(loop: For, others: Sequence[For], action: str) -> None:
    bounds = loop.min + loop.extent + (0 if loop.step is None else loop.step)
    variables = {other.loop_var for other in others}
    if not Analyzer().is_pure(bounds) or not variables.isdisjoint(walk(bounds, Var)):
        raise ScheduleError(
            "cannot {action} {loop}: its range varies with the loops round it",
            action=action, loop=loop,
        )  # fmt: skip


def guarded(stmt: Stmt, condition: PrimExpr) -> Stmt:
    """`stmt` under `condition`, which goes into block predicates so that nests stay perfect."""
    match stmt:
        case BlockRealize():
            return stmt.replace(predicate=op.all(stmt.predicate, condition))
        case SeqStmt():
            return stmt.map_children(lambda part: guarded(part, condition))
        case For() if not _has_loaded_range(stmt):
            return stmt.replace(body=guarded(stmt.body, condition))
    return IfThenElse(condition, stmt)


def _replace_nest(tree: Tree, old: For, new: Stmt, depth: int) -> tuple[PrimFunc, list[For]]:
    new = simplify_bindings(new, tree.around(old))
    loops = list(itertools.islice(walk(new, For), depth))
    return tree.edit({old: new}), loops


def add_unit_loop(tree: Tree, block_or_loop: BlockRealize | For) -> tuple[PrimFunc, For]:
    """Put a loop of one iteration round a block or a loop."""
    if block_or_loop is tree.root:
        raise ScheduleError("cannot put a loop round the root block", block=block_or_loop)
    loop = serial_loop(Var("u"), op.const(1), block_or_loop)
    return tree.edit({block_or_loop: loop}), loop


def widen_indices(tree: Tree) -> PrimFunc:
    """Count all loops and indices in 64 bits. The arguments stay as they are; loops are new."""
    return with_index_dtype(tree.func, INT64, keeps_signature=True)

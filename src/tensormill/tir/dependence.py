"""Whether values flow from one iteration of a loop to another."""

from __future__ import annotations

from collections.abc import Sequence, Set

from tensormill.base.dtype import INT64
from tensormill.tir.access import Access, common_loops, determined_vars, touched_range
from tensormill.tir.arith import Poly
from tensormill.tir.boxes import filled_box
from tensormill.tir.expr import Var
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import BlockRealize, For, IfThenElse, serial_loop, statements

# Marks a block whose body starts with its former init, under a condition.
LOWERED_INIT = "lowered_init"


def reduction_vars(scope: Scope) -> set[Var]:
    """The loop variables that drive a reduction axis of a block that `scope` lies in."""
    blocks = (s.owner.block for s in scope.outward() if isinstance(s.owner, BlockRealize))
    axes = [axis.var for block in blocks for axis in block.iter_vars if axis.is_reduction]
    return set().union(*(scope.analyzer.poly(axis).variables for axis in axes))


def private_loop(accesses: Sequence[Access]) -> For | None:
    """The innermost loop of which each iteration could have its own copy of a scratch buffer.

    `accesses` are all the accesses to that buffer. Each iteration must write what it reads.
    """
    shared, opener = common_loops(accesses), accesses[0].scope.realize
    is_passed_on = any(not a.is_write and a.scope.realize is not opener for a in accesses)
    return shared[-1] if shared and is_passed_on and is_written_first(accesses) else None


def is_written_first(accesses: Sequence[Access]) -> bool:
    """Whether the first block of `accesses` writes each element before any of them reads it."""
    opening = accesses[0]
    realize = opening.scope.realize
    if realize is None or not opening.is_write:
        return False
    own = [access for access in accesses if access.scope.realize is realize]
    reductions = reduction_vars(opening.scope)
    if any(not access.is_write for access in own):
        # It reads what it writes, so it opens the buffer only as a reduction with an init.
        opening = next((access for access in own if _is_init(access, realize)), opening)
        if not _is_init(opening, realize) or any(a.indices != opening.indices for a in own):
            return False
        if any(not a.is_write and a.statement is opening.statement for a in own):
            return False  # the init starts from what was there
    scope = next(inner for inner in opening.scope.outward() if inner.owner is realize)
    if opening.is_by_address:  # its loops are made up, and it has a guard unless it is sure
        scope = opening.scope
    if scope is not opening.scope and not _is_init(opening, realize):
        return False
    boxes = {}
    for access in accesses:
        if not access.is_write and access.scope.realize is not realize:
            depth = len(common_loops([opening, access]))
            if not reductions.isdisjoint(loop.loop_var for loop in opening.loops[:depth]):
                return False
            if depth not in boxes:
                boxes[depth] = filled_box(opening.indices, scope, depth, reductions)
            box = boxes[depth]
            if box is None or not box.holds(access):
                return False
    return True


def _is_init(access: Access, realize: BlockRealize) -> bool:
    """Whether `access` is the store of the block's init, before or after that is lowered."""
    block = realize.block
    first = statements(block.body)[0]
    if LOWERED_INIT in block.annotations and isinstance(first, IfThenElse):
        return access.node is first.then_case
    return access.node is block.init


def touches_distinct_elements(accesses: Sequence[Access], loop: For, varying: Set[Var]) -> bool:
    """Whether no element is touched in two iterations of `loop`, whatever `varying` are."""
    var = loop.loop_var
    depth = next(at for at, outer in enumerate(accesses[0].loops) if outer is loop)
    if accesses[0].scope.analyzer.poly(loop.extent) == 1:
        return True
    if all(access.scope.analyzer.is_below(Poly.of(var), Poly.of(1)) for access in accesses):
        return True  # a guard leaves only one iteration
    if all(access.indices == accesses[0].indices for access in accesses):
        scopes = {access.scope: access for access in accesses}.values()
        return all(
            var in determined_vars(a.indices, a.vars_below(depth) | varying, a.scope)
            for a in scopes
        )
    return _stays_in_own_tile(accesses, loop, varying)


def carrying_loops(accesses: Sequence[Access], loops: Sequence[For]) -> list[For]:
    """Those of `loops`, which are nested, in which two iterations that share an element differ."""
    varying = {loop.loop_var for loop in loops}
    first = accesses[0]
    if not loops or any(a.scope is not first.scope or a.indices != first.indices for a in accesses):
        return [loop for loop in loops if not touches_distinct_elements(accesses, loop, varying)]
    unknowns = first.vars_below(first.loops.index(loops[0]))
    known = determined_vars(first.indices, unknowns, first.scope)
    poly = first.scope.analyzer.poly
    return [loop for loop in loops if loop.loop_var not in known and poly(loop.extent) != 1]


def _stays_in_own_tile(accesses: Sequence[Access], loop: For, varying: Set[Var]) -> bool:
    """The same for accesses that differ: each is `corner + offset`, with one corner for all."""
    scope = body = next(inner for inner in accesses[0].scope.outward() if inner.owner is loop)
    indices, unknowns = [], {loop.loop_var, *varying}
    for axis in range(len(accesses[0].indices)):
        found = touched_range(accesses, axis, body)
        if found is not None and unknowns.isdisjoint(found[1].variables):
            offset = Var("offset", INT64)
            scope = Scope(serial_loop(offset, found[1].to_expr(INT64), loop.body), scope)
            indices.append(found[0] + Poly.of(offset))
            unknowns.add(offset)
    return loop.loop_var in determined_vars(indices, unknowns, scope)

"""Cutting a loop into consecutive loops, and joining consecutive loops into one."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tensormill.ir import rewrite, rule, substitute, walk
from tensormill.schedule.block_axes import driving_vars, may_have_no_step
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.hazards import opaque_call
from tensormill.schedule.independence import moves_blocks, require_transparent
from tensormill.schedule.loops import (
    positive_factor,
    require_plain,
    require_rectangular,
)
from tensormill.schedule.tree import Tree
from tensormill.tir import (
    Block,
    BlockRealize,
    Buffer,
    BufferStore,
    For,
    PrimExpr,
    PrimFunc,
    Stmt,
    Var,
    op,
)
from tensormill.tir.definitions import fresh_copy
from tensormill.tir.dependence import carrying_loops
from tensormill.tir.stmt import NO_OP, SeqStmt, sequence


@moves_blocks
def loop_partition(
    tree: Tree,
    loop: For,
    factors: Sequence[int | PrimExpr | None],
    preserve_unit_iters: bool = True,
) -> tuple[PrimFunc, list[For]]:
    """Cut `loop` into consecutive loops of `factors` iterations, each with copies of its blocks.

    A factor of None takes what the others leave; without one, what is left gets a last loop.
    """
    require_plain(loop, "partition")
    scope, name = tree.around(loop), loop.loop_var.name
    analyzer = scope.analyzer
    if not isinstance(factors, list | tuple) or sum(f is None for f in factors) > 1:
        raise ScheduleError("cannot partition {loop}: give a list with one None at most", loop=loop)
    sizes = [None if f is None else positive_factor(f, loop, scope) for f in factors]
    rest = loop.extent - sum((size for size in sizes if size is not None), start=0)
    if analyzer.can_prove(rest < 0):
        raise ScheduleError("cannot partition {loop}: the factors exceed its extent", loop=loop)
    if all(size is not None for size in sizes) and not analyzer.can_prove(rest == 0):
        sizes.append(None)
    for realize in walk(loop, BlockRealize):
        if loop.loop_var in driving_vars(realize, True) and may_have_no_step(tree, realize):
            raise ScheduleError(
                "cannot partition {loop}: the reduction of {block} may be empty",
                hint="use decompose_reduction first", loop=loop, block=realize,
            )  # fmt: skip
    parts, done = [], op.const(0, loop.loop_var.dtype)
    for at, size in enumerate(sizes):
        count = op.max(rest, 0) if size is None else op.min(size, loop.extent - done)
        var = Var(f"{name}{at}", loop.loop_var.dtype)
        body = _renamed(tree, substitute(fresh_copy(loop.body), {loop.loop_var: var}), var.name)
        first, extent = analyzer.simplify(loop.min + done), analyzer.simplify(count)
        parts.append(loop.replace(loop_var=var, min=first, extent=extent, body=body))
        done += count if size is None else size
    return tree.edit({loop: sequence(parts)}), parts


def _renamed(tree: Tree, stmt: Stmt, suffix: str) -> Stmt:
    @rule
    def rename(block: Block) -> Block:
        return block.replace(name_hint=tree.unused_block_name(f"{block.name_hint}_{suffix}"))

    return rewrite(stmt, [rename])


@moves_blocks
def merge(tree: Tree, *loops: For) -> tuple[PrimFunc, For]:
    """Run the bodies of `loops`, which have equal ranges, in one loop; so too those outside."""
    if len(loops) < 2 or len(set(loops)) != len(loops):
        raise ScheduleError("merge needs at least two different loops")
    nests = [_own_nest(tree, loop) for loop in tree.loops.values() if loop in loops]
    model, parent = nests[0], next(tree.ancestors(nests[0][0]))
    equal = tree.around(model[0]).analyzer.can_prove_equal
    for nest in nests:
        require_rectangular(nest, "merge")
        for loop in nest:
            require_plain(loop, "merge")
        is_sibling = isinstance(parent, SeqStmt) and nest[0] in parent.seq
        if not is_sibling or len(nest) != len(model):
            raise ScheduleError("cannot merge {loop}: its nest is unlike the others", loop=nest[-1])
        for loop, other in zip(nest, model):
            if not (equal(loop.min, other.min) and equal(loop.extent, other.extent)):
                raise ScheduleError(
                    "cannot merge {loop} and {other}: their ranges differ", loop=loop, other=other
                )
    assert isinstance(parent, SeqStmt)
    variables = [Var(f"{loop.loop_var.name}_m", loop.loop_var.dtype) for loop in model]
    merged = sequence(
        substitute(
            nest[-1].body,
            {old.loop_var: op.cast(var, old.loop_var.dtype) for old, var in zip(nest, variables)},
        )
        for nest in nests
    )
    for old, var in zip(model[::-1], variables[::-1]):
        merged = old.replace(loop_var=var, body=merged)
    tops = [nest[0] for nest in nests]
    home = next((top for top in tops if _can_gather(tree, parent.seq, tops, top)), None)
    if home is None:
        raise ScheduleError("cannot merge {loop}: the code between depends on them", loop=loops[0])
    func = tree.edit({top: merged if top is home else NO_OP for top in tops})
    after = Tree(func)
    new = [after.loops[var] for var in variables]
    passed = set().union(*(_conflicts(tree, a, b) for a, b in itertools.combinations(tops, 2)))
    require_transparent(after, new[0], "merge")
    for buffer in passed:
        accesses = [access for access in after.uses(buffer) if access.is_under(new[0])]
        if carrying_loops(accesses, new):
            raise ScheduleError(
                "cannot merge {loop}: an iteration may use elements of {buffer} from another",
                loop=loops[0], buffer=buffer,
            )  # fmt: skip
    return func, new[-1]


def _own_nest(tree: Tree, loop: For) -> list[For]:
    """`loop`, after the loops round it that hold nothing else."""
    nest = [loop]
    for outer in tree.ancestors(loop):
        if not isinstance(outer, For):
            break
        nest.insert(0, outer)
    return nest


def _can_gather(tree: Tree, row: Sequence[Stmt], movers: Sequence[For], home: For) -> bool:
    for mover in movers:
        first, last = sorted((row.index(mover), row.index(home)))
        crossed = (stmt for stmt in row[first:last] if stmt not in movers)
        if any(opaque_call(stmt) is not None or _conflicts(tree, mover, stmt) for stmt in crossed):
            return False
    return True


def _conflicts(tree: Tree, a: Stmt, b: Stmt) -> set[Buffer]:
    """The buffers that one of two statements writes and the other uses."""
    written = {store.buffer for stmt in (a, b) for store in walk(stmt, BufferStore)}
    return {
        buffer
        for buffer in written
        if all(any(tree.holds(stmt, use.statement) for use in tree.uses(buffer)) for stmt in (a, b))
    }

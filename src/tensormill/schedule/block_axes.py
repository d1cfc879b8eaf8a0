"""A block's spatial and reduction axes: which loops drive them, and in what order they may run."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass

from tensormill import tir
from tensormill.ir import substitute, walk
from tensormill.schedule.tree import Tree, access_key
from tensormill.tir import Block, BlockRealize, BufferLoad, BufferStore, PrimExpr, Var, op
from tensormill.tir.access import Access
from tensormill.tir.stmt import For

_COMBINERS = (tir.Add, tir.Mul, tir.Min, tir.Max, tir.And, tir.Or)


@dataclass(frozen=True)
class Reduction:
    """`out[i] = combiner(out[i], source)`, whose steps may run in any order."""

    combiner: type[tir.BinaryOp]
    source: PrimExpr

    @property
    def identity(self) -> PrimExpr:
        dtype = self.source.dtype
        if self.combiner in (tir.Min, tir.Max):
            return (
                op.identity_of_min(dtype) if self.combiner is tir.Min else op.identity_of_max(dtype)
            )
        return op.const(int(self.combiner in (tir.Mul, tir.And)), dtype)


def match_reduction(block: Block) -> Reduction | None:
    store = block.body
    if not isinstance(store, BufferStore) or not isinstance(store.value, _COMBINERS):
        return None
    for own, source in ((store.value.a, store.value.b), (store.value.b, store.value.a)):
        is_own = isinstance(own, BufferLoad) and access_key(own) == access_key(store)
        if is_own and all(load.buffer is not store.buffer for load in walk(source, BufferLoad)):
            return Reduction(type(store.value), source)
    return None


def spatial_vars(block: Block) -> list[Var]:
    return [axis.var for axis in block.iter_vars if not axis.is_reduction]


def has_reduction(block: Block) -> bool:
    return any(axis.is_reduction for axis in block.iter_vars)


def driving_vars(realize: BlockRealize, of_reductions: bool) -> set[Var]:
    """The variables in the values of a block's reduction axes, or of its spatial ones."""
    pairs = zip(realize.block.iter_vars, realize.iter_values)
    values = (value for axis, value in pairs if axis.is_reduction == of_reductions)
    return {var for value in values for var in walk(value, Var)}


def starts_with_init(tree: Tree, block: BlockRealize, reducing: Set[Var]) -> bool:
    """Whether the first iteration of the loops `reducing` is the step at which the init runs."""
    start = {o.loop_var: o.min for o in tree.loops_of(block) if o.loop_var in reducing}
    axes = [axis for axis in block.block.iter_vars if axis.is_reduction]
    claims = [block.bindings[axis.var] == axis.dom.min for axis in axes]
    claims += [c for c in op.conjuncts(block.predicate) if not reducing.isdisjoint(walk(c, Var))]
    has_steps = op.all(*(axis.dom.extent > 0 for axis in axes))
    if op.is_const(has_steps, 0):
        return True
    analyzer = tree.around(block).analyzer.assuming(has_steps)
    return all(analyzer.can_prove(substitute(claim, start)) for claim in claims)


def steps_commute(tree: Tree, accesses: Sequence[Access], loops: Sequence[For]) -> bool:
    """Whether `accesses` are those of one reduction, whose `loops` may run in any order."""
    chains = [
        [s.owner for s in access.scope.outward() if isinstance(s.owner, BlockRealize)]
        for access in accesses
    ]
    # The block that the loops drive, which may hold the update and the init as inner blocks.
    outer = next((r for r in chains[0][::-1] if loops[0] in tree.loops_of(r)), None)
    if outer is None or not has_reduction(outer.block) or any(outer not in c for c in chains):
        return False
    init = outer.block.init
    if init is not None and not starts_with_init(tree, outer, driving_vars(outer, True)):
        return False
    updates = {
        chain[0]
        for chain, access in zip(chains, accesses)
        if init is None or not tree.holds(init, access.statement)
    }
    if len(updates) != 1 or not all(
        match_reduction(r.block) and (r is outer or r.block.init is None) for r in updates
    ):
        return False
    # The init runs with the first step, which stays first only under loops that do nothing else.
    reducing = driving_vars(outer, True) - driving_vars(outer, False)
    return init is None or all(loop.loop_var in reducing for loop in loops)


def may_have_no_step(tree: Tree, realize: BlockRealize) -> bool:
    """Whether a reduction may be empty. Its init must then be able to run before its loops."""
    analyzer = tree.analyzer
    return realize.block.init is not None and not all(
        analyzer.can_prove(axis.dom.extent > 0)
        for axis in realize.block.iter_vars
        if axis.is_reduction
    )

"""Let the threads of a block share a reduction whose loop is bound to threadIdx.

for k:                                      partial = 0
    for t in threadIdx.x(32):       ->      for k:
        with T.init(): S[i] = 5                 for t in threadIdx.x(32): partial += A[i, k, t]
        S[i] += A[i, k, t]                  partial = the sum over the threads
                                            S[i] = 5 + partial
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tensormill.base.errors import UnsupportedError
from tensormill.ir import structural_equal, substitute, walk
from tensormill.ir.transform import Pass
from tensormill.lowering.common import function_pass
from tensormill.lowering.gpu.all_reduce import all_reduce, assign, by_all_threads
from tensormill.lowering.gpu.threads import (
    THREAD_AXES,
    axis_of,
    bound_loop,
    is_bound,
    launch_extents,
)
from tensormill.schedule.combiners import Combiner, match_combiner, stores_of
from tensormill.schedule.tree import Tree, access_key
from tensormill.tir import BufferLoad, PrimExpr, Var, op
from tensormill.tir.definitions import fresh_copy
from tensormill.tir.stmt import (
    Block,
    BlockRealize,
    For,
    ForKind,
    PrimFunc,
    SeqStmt,
    Stmt,
    sequence,
    walk_statements,
)


def LowerCrossThreadReduction() -> Pass:
    return function_pass("LowerCrossThreadReduction", _lower_reductions)


def _lower_reductions(func: PrimFunc) -> PrimFunc:
    blocks = walk_statements(func.body, Block)
    tree = Tree(func)
    for uid in [b.uid for b in blocks if any(axis.is_reduction for axis in b.iter_vars)]:
        realize = tree.blocks[uid]
        reducing = _driving(tree, realize, of_reductions=True)
        if any(is_bound(loop) and loop.loop_var in reducing for loop in tree.loops_of(realize)):
            tree = Tree(_SharedReduction(tree, realize, reducing).lowered())
    return tree.func


def _driving(tree: Tree, realize: BlockRealize, of_reductions: bool) -> set[Var]:
    poly = tree.inside(realize).analyzer.poly
    axes = (axis for axis in realize.block.iter_vars if axis.is_reduction == of_reductions)
    return set[Var]().union(*(poly(axis.var).variables for axis in axes))


class _SharedReduction:
    def __init__(self, tree: Tree, realize: BlockRealize, reducing: set[Var]) -> None:
        self.tree, self.realize, self.block = tree, realize, realize.block
        loops = tree.loops_of(realize)
        self.kernel = next(filter(is_bound, loops))
        self.steps = [loop for loop in loops if loop.loop_var in reducing]
        self.axes = {axis_of(loop) for loop in self.steps if is_bound(loop)}
        # Only loops and sequences lie between the block and the loop `top`, which is replaced.
        plain = itertools.takewhile(lambda s: isinstance(s, For | SeqStmt), tree.ancestors(realize))
        near = set(plain).intersection(loops[loops.index(self.kernel) :])
        if any(is_bound(loop) and loop not in near for loop in self.steps):
            raise self._refusal("a condition, a binding or a block lies between it and that loop")
        self.top = next(loop for loop in self.steps if loop in near)
        below = loops[loops.index(self.top) :]
        self.inner_steps = {loop.loop_var for loop in below if loop in self.steps}
        self.spatial = [loop for loop in below if loop not in self.steps]

    def _refusal(self, reason: str) -> UnsupportedError:
        return UnsupportedError(
            f"cannot share the reduction of block {self.block.name_hint!r} among "
            f"{' and '.join(sorted(self.axes))}: {reason}",
            hint="rfactor it, or leave its reduction loops unbound", at=self.block.span,
        )  # fmt: skip

    def _combiner(self) -> Combiner:
        if not self.axes.issubset(THREAD_AXES):
            raise self._refusal("only the threads of one block can wait for each other")
        combiner = None if self.block.match_buffers else match_combiner(self.block)
        if combiner is None:
            raise self._refusal("its steps cannot be shown to combine in any order")
        ranges = (n for loop in self.spatial for n in (loop.min, loop.extent))
        spatial = _driving(self.tree, self.realize, of_reductions=False)
        if not self.inner_steps.isdisjoint(spatial.union(*(walk(n, Var) for n in ranges))):
            raise self._refusal("a loop of the reduction also chooses the element")
        for total in combiner.totals:
            uses = self.tree.accesses[total.buffer]
            if any(u.is_under(self.top) and u.scope.realize is not self.realize for u in uses):
                raise self._refusal(f"{total.buffer.name!r} is used before it is complete")
        return combiner

    def _starts(self, combiner: Combiner) -> Sequence[PrimExpr] | None:
        """What the init gives each total, in terms of the spatial axes."""
        if self.block.init is None:
            return None
        values = {access_key(store): store.value for store in stores_of(self.block.init) or ()}
        if values.keys() != set(map(access_key, combiner.totals)):
            raise self._refusal("its init does more than set its results")
        firsts = {axis.var: axis.dom.min for axis in self.block.iter_vars if axis.is_reduction}
        return [substitute(values[access_key(total)], firsts) for total in combiner.totals]

    def lowered(self) -> PrimFunc:
        combiner = self._combiner()
        totals, starts = combiner.totals, self._starts(combiner)
        own = [loop for loop in self.spatial if not is_bound(loop)]
        shape = [loop.extent for loop in own] or [op.const(1)]
        place = [loop.loop_var - loop.min for loop in own] or [op.const(0)]
        buffers = [
            op.decl_buffer(shape, total.dtype, f"{total.buffer.name}_partial", scope="local")
            for total in totals
        ]
        partials = [buffer[place] for buffer in buffers]
        so_far = self._so_far(totals, starts)
        neutral = [a if b is None else b for a, b in zip(so_far, combiner.identities)]
        extents = launch_extents(self.kernel, self.tree.around(self.kernel))
        threads = {axis: extent.constant or 1 for axis, extent in extents.items()}
        combined = all_reduce(partials, combiner.combine, self.axes, threads)
        if starts is not None and all(map(_is_same_constant, so_far, neutral)):
            results: Sequence[PrimExpr] = partials
        else:
            results = combiner.combine(so_far, partials)
        step = assign(partials, combiner.combine(partials, combiner.sources))
        update = self.realize.replace(block=self.block.replace(init=None, body=step))
        start = self._stage("start", assign(partials, neutral))
        parts = [
            self._for_each_element(by_all_threads(start, self.axes, threads)),
            substitute(self.top, {self.realize: update}),
            self._for_each_element(
                sequence([combined, self._stage("end", assign(totals, results))])
            ),
        ]
        holder = Block((), (), (), "", sequence(parts), alloc_buffers=tuple(buffers))
        stmt: Stmt = BlockRealize((), op.const(True), holder)
        if self.top is self.kernel:  # the parts must stay one launch
            stmt = bound_loop(Var("block"), op.const(1), "blockIdx.x", stmt)
        return substitute(self.tree.func, {self.top: stmt})

    def _so_far(
        self, totals: Sequence[BufferLoad], starts: Sequence[PrimExpr] | None
    ) -> Sequence[PrimExpr]:
        outer = (loop for loop in self.steps if loop.loop_var not in self.inner_steps)
        is_first = op.all(*(loop.loop_var == loop.min for loop in outer))
        if starts is None:
            return totals
        return [op.if_then_else(is_first, start, total) for start, total in zip(starts, totals)]

    def _stage(self, name: str, body: Stmt) -> Stmt:
        """A block with the spatial axes of the reduction, and the guards on those."""
        axes = [axis for axis in self.block.iter_vars if not axis.is_reduction]
        guards = op.conjuncts(self.realize.predicate)
        kept = (guard for guard in guards if self.inner_steps.isdisjoint(walk(guard, Var)))
        poly = self.tree.inside(self.realize).analyzer.poly
        values = tuple(poly(axis.var).to_expr(axis.var.dtype) for axis in axes)
        block = Block(tuple(axes), (), (), f"{self.block.name_hint}_{name}", body)
        return BlockRealize(values, op.all(*kept), block.replace(span=self.block.span))

    def _for_each_element(self, body: Stmt) -> Stmt:
        for loop in reversed(self.spatial):
            kind = ForKind.UNROLLED if loop.kind is ForKind.VECTORIZED else loop.kind
            body = loop.replace(body=body, kind=kind, annotations={})
        return fresh_copy(body)


def _is_same_constant(a: PrimExpr, b: PrimExpr) -> bool:
    return not a.children() and not isinstance(a, Var) and structural_equal(a, b)

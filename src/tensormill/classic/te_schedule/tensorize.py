"""Showing that the inner loops of a stage compute what an intrinsic does, and putting it there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensormill.classic.te_schedule.bounds import regions_read, union
from tensormill.classic.te_schedule.errors import refusal
from tensormill.classic.te_schedule.leaves import Buffers, Leaves, init_block
from tensormill.classic.te_schedule.nest import Nest, inside
from tensormill.classic.te_schedule.relations import Interval
from tensormill.ir import rewrite, rule, structural_equal, substitute, walk
from tensormill.te import ComputeOp, Tensor
from tensormill.te.reduction import Reduce
from tensormill.tir import (
    Block,
    BlockRealize,
    BufferRegion,
    IterVar,
    MatchBufferRegion,
    PrimExpr,
    ProducerLoad,
    Range,
    Stmt,
    Var,
    op,
)
from tensormill.tir.arith import Poly
from tensormill.tir.definitions import fresh_copy, view_vars


def intrinsic_leaves(nest: Nest, buffers: Buffers) -> Leaves:
    match = _Match(nest, buffers)
    intrin, loops = match.intrin, match.outer_loops
    guards = [*nest.guards, *nest.step_guards]
    if nest.first_step >= len(loops):
        if intrin.body is None:
            raise match.refuse("the intrinsic has no body")
        return Leaves(match.block(intrin.body, guards), loops)
    if intrin.reduce_update is None:
        raise match.refuse(
            "the reduction goes on outside that loop, and the intrinsic cannot update a result",
            "let its function return (body, reset, update)",
        )
    update = match.block(intrin.reduce_update, guards)
    if intrin.reduce_init is None:
        return Leaves(update, loops, init_block(nest, buffers), nest.loops)
    return Leaves(update, loops, match.block(intrin.reduce_init, nest.guards, True), loops)


class _Match:
    def __init__(self, nest: Nest, buffers: Buffers) -> None:
        depth = next(at for at, loop in enumerate(nest.loops) if loop.attr.tensor_intrin)
        self.nest, self.buffers = nest, buffers
        self.loop, self.outer_loops = nest.loops[depth], nest.loops[:depth]
        assert isinstance(nest.op, ComputeOp) and self.loop.attr.tensor_intrin is not None
        self.compute, self.intrin = nest.op, self.loop.attr.tensor_intrin
        self.analyzer = inside(self.outer_loops, nest.outer)
        self.covered = nest.intervals(self.outer_loops, self.analyzer)
        self.sizes: dict[Var, PrimExpr] = {}  # the intrinsic's open dimensions
        self._require_whole_tile()
        self.regions = self._regions()
        self._require_same_formula()

    def refuse(self, reason: str, hint: str | None = None) -> Exception:
        message = f"cannot tensorize {self.loop.var.name!r} of {self.compute.name!r}: {reason}"
        return refusal(message, hint, self.loop.attr.span)

    def _require_whole_tile(self) -> None:
        nest, inner = self.nest, self.nest.loops[len(self.outer_loops) :]
        if self.compute.is_ragged or nest.is_across_threads:
            raise self.refuse("its reduction varies in length, or is shared among threads")
        variables = {loop.var for loop in inner}
        for guard in (*nest.guards, *nest.step_guards):
            if not variables.isdisjoint(walk(guard, Var)):
                hint = "split by factors that divide the extents, or pad the tensors"
                raise self.refuse(f"a tile is whole only where {guard}", hint)
        points = Poly.product(last - first + 1 for first, last in self.covered.values())
        if points != Poly.product(nest.extents[loop.axis] for loop in inner):
            raise self.refuse("its loops do not cover a box", "tensorize the inner loops of splits")

    def _regions(self) -> dict[Tensor, list[Interval]]:
        """What the tile touches of each input, and then of each output."""
        compute, model = self.compute, self.intrin.op
        counts = [(len(each.input_tensors), each.num_outputs) for each in (compute, model)]
        if counts[0] != counts[1]:
            raise self.refuse(f"its inputs and outputs number {counts[0]}, not {counts[1]}")
        reads = list(regions_read(compute, self.covered, self.analyzer, set()))
        regions: dict[Tensor, Any] = {
            tensor: union([r for load, r in reads if load.producer is tensor], self.analyzer)
            for tensor in compute.input_tensors
        }
        written = [self.covered[axis] for axis in compute.axis]
        regions |= dict.fromkeys(self.nest.stage.origin_op.outputs, written)
        for (tensor, region), buffer in zip(regions.items(), self.intrin.buffers):
            if None in region or tensor.dtype is not buffer.dtype:
                raise self.refuse(f"it reads no box of {buffer.dtype} from {tensor.name!r}")
            self._require_extents(region, buffer.shape, f"its tile of {tensor.name!r}")
        steps = [self.covered[axis] for axis in compute.reduce_axis]
        self._require_extents(steps, [a.dom.extent for a in model.reduce_axis], "its reduction")
        return regions

    def _require_extents(
        self, region: Sequence[Interval], wanted: Sequence[PrimExpr], what: str
    ) -> None:
        """Leading extents of 1 do not count."""
        extents = [last - first + 1 for first, last in region]
        shape = [*[op.const(1)] * (len(extents) - len(wanted)), *wanted]
        for extent, size in zip(extents, shape):
            if isinstance(size, Var):
                self.sizes.setdefault(size, extent.to_expr(size.dtype))
        if extents != [self.analyzer.poly(substitute(size, self.sizes)) for size in shape]:
            given = ", ".join(str(op.const_int(n) or n) for n in wanted)
            found = ", ".join(str(extent.constant or extent) for extent in extents)
            raise self.refuse(f"{what} is [{found}], but the intrinsic's is [{given}]")

    def _require_same_formula(self) -> None:
        compute, model, analyzer = self.compute, self.intrin.op, self.analyzer.fork()
        for axis in (*model.axis, *model.reduce_axis):
            analyzer.bind(axis.var, substitute(axis.dom, self.sizes))
        values = self._axes_as(compute.axis, model.axis)
        values |= self._axes_as(compute.reduce_axis, model.reduce_axis)
        stand_ins = dict(zip(compute.input_tensors, model.input_tensors))

        @rule
        def from_tile(load: ProducerLoad) -> PrimExpr:
            corner, stand_in = self.regions[load.producer], stand_ins[load.producer]
            offsets = [at - first.to_expr(at.dtype) for at, (first, _) in zip(load.indices, corner)]
            return ProducerLoad(stand_in, tuple(offsets[len(offsets) - stand_in.ndim :]))

        @rule
        def with_one_index_type(load: ProducerLoad) -> PrimExpr:
            return load.replace(indices=[op.int64(index) for index in load.indices])

        def normal(expr: PrimExpr) -> PrimExpr:
            return analyzer.simplify(rewrite(expr, [with_one_index_type], self.sizes))

        for ours, theirs in zip(compute.body, model.body):
            found = [normal(rewrite(part, [from_tile], values)) for part in _parts(ours)]
            wanted = [normal(part) for part in _parts(theirs)]
            is_alike = len(found) == len(wanted) and all(map(structural_equal, found, wanted))
            if not is_alike or not _combine_alike(ours, theirs):
                shown = [substitute(part, values) for part in _parts(ours)[:1]]
                raise self.refuse(
                    f"it computes {shown[0]}, but the intrinsic computes {_parts(theirs)[0]}"
                    if not structural_equal(found[0], wanted[0])
                    else "the intrinsic reduces in another way"
                )

    def _axes_as(self, ours: Sequence[IterVar], theirs: Sequence[IterVar]) -> dict[Var, PrimExpr]:
        offsets = [*[0] * (len(ours) - len(theirs)), *(axis.var - axis.dom.min for axis in theirs)]
        return {
            axis.var: self.covered[axis][0].to_expr(axis.dtype) + op.cast(offset, axis.dtype)
            for axis, offset in zip(ours, offsets)
        }

    def block(self, body: Stmt, guards: Sequence[PrimExpr], is_reset: bool = False) -> Stmt:
        """`body`, with the intrinsic's buffers as views of the tiles."""
        views = []
        for (tensor, region), buffer in zip(self.regions.items(), self.intrin.buffers):
            ranges = (_as_range(*pair) for pair in zip(region, tensor.shape))
            source = BufferRegion(self.buffers[tensor], tuple(ranges))
            views.append(MatchBufferRegion(buffer, source))
        views = views[-self.compute.num_outputs :] if is_reset else views
        name = f"{self.compute.name}_init" if is_reset else self.compute.name
        block = Block((), (), (), name, body, match_buffers=tuple(views), span=self.loop.attr.span)
        own: Mapping[Var, PrimExpr] = {v: v.replace() for view in views for v in view_vars(view)}
        block = substitute(block, {**own, **self.sizes})
        return fresh_copy(BlockRealize((), op.all(*guards), block))


def _as_range(interval: Interval, size: PrimExpr) -> Range:
    first, last = interval
    return Range(first.to_expr(size.dtype), (last - first + 1).to_expr(size.dtype))


def _parts(formula: PrimExpr) -> list[PrimExpr]:
    if isinstance(formula, Reduce):
        return [*formula.source, formula.condition, *formula.start]
    return [formula]


def _combine_alike(a: PrimExpr, b: PrimExpr) -> bool:
    if not (isinstance(a, Reduce) and isinstance(b, Reduce)):
        return True
    return a.value_index == b.value_index and structural_equal(a.combiner, b.combiner)

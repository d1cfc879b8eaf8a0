"""A sum of products as a GPU sees it: C[batch, rows, columns], summed over the depth.

Any number of axes may play each part. In a convolution the pixels are the rows, the filters are
the columns, the taps and channels are the depth, and the groups are the batch.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tensormill import tir
from tensormill.dlight.inlining import readers, staged_schedule, top_blocks
from tensormill.ir import substitute, walk
from tensormill.schedule import BlockRV, Schedule
from tensormill.schedule.pure_blocks import axis_of_each_index
from tensormill.schedule.structure import Stage, match_factors, match_stages, usual_bytes
from tensormill.tir import BufferLoad, IterVar, PrimExpr, PrimFunc, Var, op

Axes = Sequence[IterVar]

_USUAL_EXTENT = 192  # of an open dimension


@dataclass(frozen=True)
class Factor:
    value: PrimExpr
    source: BufferLoad  # the largest of the tensors that it comes from, by the product's axes


@dataclass(frozen=True)
class Product:
    stage: Stage
    a: Factor  # which has the rows
    b: Factor
    batch: Axes
    rows: Axes
    columns: Axes
    depth: Axes

    def lies_along(self, factor: Factor, axes: Axes) -> bool:
        """Whether neighbours along the last of `axes` are neighbours in the factor's memory."""
        if not axes or not self.stage.uses(factor.source, axes[-1]):
            return False
        stride = self.stage.stride(factor.source, axes[-1])
        if stride is not None:
            return stride == 1
        return axes[-1].var in walk(factor.source.indices[-1], Var)  # as packed weights do

    def lanes(self, factor: Factor, axes: Axes, most: int) -> int:
        """How many neighbours along `axes` always lie together, wherever such a run starts."""
        if not self.lies_along(factor, axes):
            return 1
        return math.gcd(self.stage.analyzer.poly(axes[-1].dom.extent).content, most)

    def collapse(self, sch: Schedule, block: BlockRV, *groups: Axes) -> None:
        """Give the block one axis, and one loop, for each of `groups`."""
        indices = [op.flat_index([a.var for a in g], [a.dom.extent for a in g]) for g in groups]
        sch.transform_block_layout(block, lambda *_: indices)


def size(axes: Axes) -> int | None:
    return op.const_int(op.product(axis.dom.extent for axis in axes))


def usual_size(axes: Axes) -> int:
    """Their size, where all that is open in them together counts as one usual dimension."""
    known = [op.const_int(axis.dom.extent) for axis in axes]
    return math.prod(filter(None, known)) * (_USUAL_EXTENT if None in known else 1)


def sums_of_products(func: PrimFunc, tunable: bool) -> tuple[Schedule, list[BlockRV]] | None:
    """If there are any: a schedule in which only their operands still wait to be inlined."""
    has_sums = any(map(match_factors, match_stages(func) or ()))
    sch = staged_schedule(func, tunable) if has_sums else None
    if sch is None:
        return None
    sums = [block for block in top_blocks(sch) if match_factors(Stage(sch.get(block)))]
    for block in reversed(top_blocks(sch)):
        is_operand = any(each in sums for each in sch.get_consumers(block))
        if is_inlinable(sch, block) and (not is_operand or Stage(sch.get(block)).is_copy):
            sch.compute_inline(block)
    return sch, sums


def match_product(sch: Schedule, block: BlockRV) -> Product | None:
    """Groups, of filters or of heads, get an axis of their own in the schedule on the way."""
    product = _classify(sch, block)
    if product is not None and (periods := _group_sizes(product)):
        indices: list[PrimExpr] = []
        for axis in product.stage.block.iter_vars:
            period = periods.get(axis.var)
            indices += [axis.var // period, axis.var % period] if period else [axis.var]
        sch.transform_block_layout(block, lambda *_: indices)
        product = _classify(sch, block)
    return product


def _classify(sch: Schedule, block: BlockRV) -> Product | None:
    stage = Stage(sch.get(block))
    values = match_factors(stage)
    depth = [axis for axis in stage.axes if axis.is_reduction]
    if values is None or not depth or not stage.spatial:
        return None
    divisions = (each for axis in depth for each in walk(axis.dom.extent, tir.FloorDiv))
    if any(op.const_int(each.b) is None for each in divisions):
        return None  # tiles cannot be shown to cover such a depth
    producers = [
        Stage(sch.get(each)) for each in sch.get_producers(block) if is_inlinable(sch, each)
    ]
    sources = [_source(value, producers) for value in values]
    if sources[0] is None or sources[1] is None:
        return None
    a, b = Factor(values[0], sources[0]), Factor(values[1], sources[1])

    def only_in(factor: Factor, other: Factor) -> list[IterVar]:
        own = set(walk(factor.value, Var)).difference(walk(other.value, Var))
        return [axis for axis in stage.spatial if axis.var in own]

    rows, columns = only_in(a, b), only_in(b, a)
    batch = [axis for axis in stage.spatial if axis not in rows + columns]
    # Neighbouring columns go to neighbouring lanes, so they should be neighbours in the result.
    if rows and (not columns or stage.spatial.index(rows[-1]) > stage.spatial.index(columns[-1])):
        a, b, rows, columns = b, a, columns, rows
    steps = [stage.stride(b.source, axis) for axis in depth]
    known = [step.constant for step in steps if step is not None and step.constant is not None]
    if len(known) == len(depth):  # in the order in which they lie
        depth = [depth[at] for at in sorted(range(len(depth)), key=lambda at: -known[at])]
    return Product(stage, a, b, batch, rows, columns, depth)


def _source(value: PrimExpr, producers: Sequence[Stage]) -> BufferLoad | None:
    loads: list[BufferLoad] = []
    for load in walk(value, BufferLoad):
        maker = next((each for each in producers if each.store.buffer is load.buffer), None)
        if maker is None:
            loads.append(load)
            continue
        pairs = zip(maker.store.indices, load.indices)
        place = {axis: op.cast(index, axis.dtype) for axis, index in pairs if isinstance(axis, Var)}
        loads += [substitute(each, place) for each in maker.loads]
    return max(loads, key=lambda load: usual_bytes(load.buffer), default=None)


def _group_sizes(product: Product) -> dict[PrimExpr, int]:
    """The batch axes of which one factor sees only the quotient, each with its divisor."""
    found: dict[PrimExpr, int] = {}
    for factor in (product.a, product.b):
        for division in walk(factor.value, tir.FloorDiv):
            axis = next((each for each in product.batch if each.var is division.a), None)
            period, extent = op.const_int(division.b) or 0, size([axis] if axis else [])
            if axis and extent and 1 < period < extent and extent % period == 0:
                rest = substitute(factor.value, {division: op.const(0, division.dtype)})
                if axis.var not in set(walk(rest, Var)):
                    found[axis.var] = period
    return found


def stage_result(sch: Schedule, block: BlockRV, epilogue: BlockRV | None) -> BlockRV:
    """Let a collapsed product sum in registers. Returns the block that finishes and stores that."""
    store = sch.reindex_cache_write(block, 0, "local", lambda *axes: axes[:-1])
    if epilogue is not None:
        sch.reverse_compute_inline(epilogue)
    return store


def inline_all_but(sch: Schedule, kept: Collection[BlockRV]) -> None:
    for block in reversed(top_blocks(sch)):
        if block not in kept and is_inlinable(sch, block):
            sch.compute_inline(block)


def is_inlinable(sch: Schedule, block: BlockRV) -> bool:
    stage = Stage(sch.get(block))
    if stage.is_reduction or stage.store.buffer in sch.func.buffers:
        return False
    # What is read in several ways would be computed several times, at each step of a chain.
    is_cheap = stage.is_copy or len(readers(sch, block)) <= 2
    return is_cheap and axis_of_each_index(stage.block, stage.store) is not None

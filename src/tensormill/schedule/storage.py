"""How a scratch buffer is stored: its alignment, its scope, its dtype, or as a rolling window."""

from __future__ import annotations

import operator
from typing import Any

from tensormill.base.dtype import DataType
from tensormill.base.errors import did_you_mean
from tensormill.ir import rewrite, rule, substitute, walk
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.operands import operand, require_plain_use, with_layout
from tensormill.schedule.pure_blocks import (
    require_movable,
    require_scratch,
)
from tensormill.schedule.tree import Tree
from tensormill.tir import (
    Block,
    BlockRealize,
    Buffer,
    BufferLoad,
    BufferStore,
    For,
    ForKind,
    MatchBufferRegion,
    PrimExpr,
    PrimFunc,
    op,
)
from tensormill.tir.access import common_loops
from tensormill.tir.arith.polynomial import Leaf
from tensormill.tir.boxes import Box, filled_box
from tensormill.tir.dependence import reduction_vars

DIM_ALIGN = "buffer_dim_align"
SCOPES = ("global", "shared", "local", "warp", "wmma", "m16n8k8", "metal", "amx", "texture")


def storage_align(
    tree: Tree, block: BlockRealize, buffer_index: int, axis: int, factor: int, offset: int
) -> PrimFunc:
    """Pad a buffer that `block` writes, so that the stride of `axis` is `k * factor + offset`.

    That keeps rows out of each other's cache sets or memory banks. Refused for a parameter, for
    an axis that the buffer lacks, and for a `factor` that is not positive. A later step that
    changes the number of the buffer's axes drops the alignment.
    """
    buffer = _written_scratch(tree, block, buffer_index)
    rank = len(buffer.shape)
    try:
        axis, factor, offset = map(operator.index, (axis, factor, offset))
    except TypeError:
        raise ScheduleError("axis, factor and offset must be integers") from None
    if not -rank <= axis < rank:
        raise ScheduleError("{buffer} has no axis {axis}", buffer=buffer, axis=axis)
    if factor <= 0:
        raise ScheduleError("cannot align {buffer}: the factor must be positive", buffer=buffer)
    # Lowering may move the buffer inside an outer block, which then no longer writes it.
    writers = (write.scope.realize for write in tree.writes(buffer))
    block = next((each for each in writers if each and tree.holds(block, each)), block)
    key = [[write.buffer for write in block.block.writes].index(buffer), axis % rank]
    notes = block.block.annotations
    kept = [list(entry) for entry in notes.get(DIM_ALIGN, ()) if list(entry[:2]) != key]
    aligned = {**notes, DIM_ALIGN: [*kept, [*key, factor, offset % factor]]}
    return tree.edit({block.block: block.block.replace(annotations=aligned)})


def without_stale_alignments(before: Tree, func: PrimFunc) -> PrimFunc:
    """`func`, less each alignment of a buffer that a step has given another number of axes."""
    aligned = {uid: r.block for uid, r in before.blocks.items() if DIM_ALIGN in r.block.annotations}

    @rule
    def drop(block: Block) -> Block | None:
        if block.uid not in aligned or DIM_ALIGN not in block.annotations:
            return None
        old, new = ([len(w.buffer.shape) for w in b.writes] for b in (aligned[block.uid], block))
        notes = {key: value for key, value in block.annotations.items() if key != DIM_ALIGN}
        return None if old == new else block.replace(annotations=notes)

    return rewrite(func, [drop]) if aligned else func


def set_scope(
    tree: Tree, block: BlockRealize, buffer_index: int | str | Buffer, storage_scope: str
) -> PrimFunc:
    """Put a buffer that `block` writes in another kind of memory, such as "shared" or "local".

    On a CPU every scope is ordinary scratch memory. Refused for a parameter, and for a scope that
    is not known.
    """
    buffer = _written_scratch(tree, block, buffer_index)
    if not isinstance(storage_scope, str) or storage_scope.partition(".")[0] not in SCOPES:
        raise ScheduleError(
            "{scope} is not a storage scope", scope=repr(storage_scope),
            hint=did_you_mean(str(storage_scope), SCOPES),
        )  # fmt: skip
    changed = {buffer: buffer.replace(storage_scope=storage_scope)}
    for view in walk(tree.func.body, MatchBufferRegion):
        if view.source.buffer in changed:
            changed[view.buffer] = view.buffer.replace(storage_scope=storage_scope)
    return substitute(tree.func, changed)


def unsafe_set_dtype(tree: Tree, block: BlockRealize, buffer_index: int, dtype: str) -> PrimFunc:
    """Store a buffer that `block` writes as `dtype`, with a cast at each store and each load.

    Unlike every other step, this may change the result. Refused for a parameter, and for a buffer
    that is used through a view, an address or vectors.
    """
    old = _written_scratch(tree, block, buffer_index)
    require_plain_use(tree, old, "change the dtype of")
    new = old.replace(dtype=DataType(dtype))
    if new.dtype.lanes > 1 or new.dtype == "handle":
        raise ScheduleError("{buffer} cannot hold {dtype}", buffer=old, dtype=dtype)

    @rule
    def convert(access: BufferLoad | BufferStore) -> Any:
        if access.buffer is not old:
            return None
        if isinstance(access, BufferLoad):
            return op.cast(access.replace(buffer=new), old.dtype)
        return access.replace(buffer=new, value=op.cast(access.value, new.dtype))

    return substitute(rewrite(tree.func, [convert]), {old: new})


def rolling_buffer(tree: Tree, block: BlockRealize, write_buffer_index: int) -> PrimFunc:
    """Keep only a sliding window of the block's buffer, and compute each element just once.

    Use it after `compute_at`, where the tiles that successive iterations need overlap. The
    dimension that the outermost such loop moves along shrinks to one tile, and is indexed modulo
    its size. The block skips what an earlier iteration has computed.

    Refused unless the buffer is scratch, each iteration computes a box that holds all it reads,
    that box moves by a constant step smaller than its size, and the loops are not parallel.
    """
    buffer = _written_scratch(tree, block, write_buffer_index)
    require_movable(tree, block)
    require_plain_use(tree, buffer, "roll")

    def refuse(reason: str) -> ScheduleError:
        hint = "split the consumer, and compute_at {block} at one of its outer loops"
        message = "cannot roll {buffer}: " + reason
        return ScheduleError(message, hint=hint, at=block.block.span, buffer=buffer, block=block)

    loops = common_loops(tree.accesses[buffer])
    write, scope = tree.writes(buffer)[0], tree.inside(block)
    outer, reducing = {loop.loop_var for loop in loops}, reduction_vars(scope)
    if any(loop.kind not in (ForKind.SERIAL, ForKind.UNROLLED) for loop in loops):
        raise refuse("the iterations of the loops round it do not run in order")
    if tree.around(block).realize is not tree.root:
        raise refuse("{block} lies inside another block")
    if not loops or not outer.isdisjoint(reducing):
        raise refuse("it is not finished tile by tile")
    box = filled_box(write.indices, scope, len(loops), reducing)
    reads = (read for read in tree.reads(buffer) if read.scope.realize is not block)
    if box is None or not all(map(box.holds, reads)):
        raise refuse("cannot show that each iteration computes all that it reads")
    limits = [limit for side in (box.lows, box.highs) for axis in side for limit in axis]
    fixed = [*limits, *box.conditions, *box.extent]
    fixed += [scope.analyzer.poly(n) for loop in loops for n in (loop.min, loop.extent)]
    is_skipped = any(
        each.guard is not None and each.loops and each.loops[0] is loops[0]
        for each in tree.inside(loops[-1]).outward()
    )
    if is_skipped or any(not outer.isdisjoint(poly.variables) for poly in fixed):
        raise refuse("its tiles are not all alike")
    slides = [
        slide for at, loop in enumerate(loops) if (slide := _slide(box, loop, loops[at + 1 :]))
    ]
    if not slides:
        raise refuse("no loop moves its tile by less than the tile's size")

    is_new: list[PrimExpr] = []
    for loop, axis, step in slides:
        position = (write.indices[axis] - box.first[axis]).to_expr(loop.loop_var.dtype)
        overlap = (box.extent[axis] - step).to_expr(loop.loop_var.dtype)
        is_new.append(op.any(loop.loop_var <= loop.min, overlap <= position))
    func = tree.edit({block: block.replace(predicate=op.all(block.predicate, *is_new))})
    axis = slides[0][1]
    size = box.extent[axis].to_expr(buffer.shape[axis].dtype)
    rolled = buffer.replace(shape=(*buffer.shape[:axis], size, *buffer.shape[axis + 1 :]))
    return with_layout(
        func, buffer, rolled, lambda at: (*at[:axis], at[axis] % size, *at[axis + 1 :])
    )


def _slide(box: Box, loop: For, inner: list[For]) -> tuple[For, int, int] | None:
    """(loop, axis, step), if `loop` moves the box along one axis that no inner loop moves along."""
    var = loop.loop_var
    axes = [axis for axis, first in enumerate(box.first) if var in first.variables]
    if len(axes) != 1 or loop.step is not None:
        return None
    scale, rest = box.first[axes[0]].split(Leaf.of_var(var))
    step, size = scale.constant, box.extent[axes[0]].constant
    if step is None or size is None or not 0 < step < size:
        return None
    is_alone = rest.variables.isdisjoint([var, *(each.loop_var for each in inner)])
    return (loop, axes[0], step) if is_alone else None


def _written_scratch(tree: Tree, block: BlockRealize, name: int | str | Buffer) -> Buffer:
    buffer = operand(block, name, "write")
    require_scratch(tree, block, buffer)
    return buffer

"""Giving a block a copy of one of its buffers to work on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tensormill.base.dtype import INT64
from tensormill.ir import substitute
from tensormill.ir.printer import identifier
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.independence import moves_blocks
from tensormill.schedule.operands import operand
from tensormill.schedule.placement import Region, nest_over, stretch_without
from tensormill.schedule.pure_blocks import require_whole_domain
from tensormill.schedule.tree import Tree
from tensormill.tir import (
    Block,
    BlockRealize,
    Buffer,
    BufferStore,
    IterVar,
    PrimFunc,
    Range,
    Stmt,
    Var,
    op,
)
from tensormill.tir.access import Access, touched_range
from tensormill.tir.boxes import filled_box
from tensormill.tir.dependence import is_written_first, reduction_vars
from tensormill.tir.scope import Scope
from tensormill.tir.stmt import NO_OP, sequence


@moves_blocks
def cache_read(
    tree: Tree,
    block: BlockRealize,
    read_buffer_index: int | str | Buffer,
    storage_scope: str,
    consumer_blocks: Sequence[BlockRealize] | None = None,
) -> tuple[PrimFunc, Block]:
    """Copy a buffer that `block` reads, and make its readers, or `consumer_blocks`, read the copy.

    Returns the block that copies.
    """
    buffer = operand(block, read_buffer_index, "read")
    writes = [write.statement for write in tree.writes(buffer)]
    if consumer_blocks:
        choices = [_require_readers(tree, consumer_blocks, buffer)]
    else:  # where the buffer changes between its readers, one copy cannot serve them all
        readers, writers = (_blocks_of(tree, a) for a in (tree.reads(buffer), tree.writes(buffer)))
        choices = [[r for r in readers if r is block or r not in writers], [block]]
    for consumers in choices:
        if stretch := stretch_without(tree, consumers, writes):
            break
    else:
        raise ScheduleError(
            "cannot cache {buffer} for {block}: it is written while the copy would be in use",
            hint="for a block that updates a buffer, use cache_inplace", block=block, buffer=buffer,
        )  # fmt: skip
    cache, scope = new_buffer(buffer, storage_scope), tree.around(stretch[0])
    copier = _copier(tree, block, buffer, cache, f"{buffer.name}_{storage_scope}")
    reads = _accesses_in(tree, consumers, buffer)
    region = _touched(copier, reads, scope) if scope.loops else Region()
    fetch = nest_over(copier, region, scope, keep_unit_loops=not scope.loops)
    return _redirect(tree, stretch, consumers, buffer, cache, before=fetch), copier


@moves_blocks
def cache_write(
    tree: Tree,
    block: BlockRealize,
    write_buffer_index: int | str | Buffer,
    storage_scope: str,
    consumer_blocks: Sequence[BlockRealize] | None = None,
) -> tuple[PrimFunc, Block]:
    """Make `block` write to a new buffer, and copy that to the old one afterwards.

    `consumer_blocks` read the new buffer. Returns the block that copies.
    """
    buffer = operand(block, write_buffer_index, "write")
    writes = tree.writes(buffer)
    writers = _blocks_of(tree, writes)
    own = _accesses_in(tree, writers, buffer)

    def refuse(reason: str, hint: str | None = None) -> ScheduleError:
        message = "cannot cache {buffer} for {block}: " + reason
        return ScheduleError(message, hint=hint, block=block, buffer=buffer)

    others = [access for access in tree.uses(buffer) if access not in own]
    stretch = stretch_without(tree, writers, (access.statement for access in others))
    if stretch is None or any(access.is_write for access in others):
        raise refuse("other code uses it between its writes")
    scope, cache = tree.around(stretch[0]), new_buffer(buffer, storage_scope)
    copier = _copier(tree, block, cache, buffer, f"{buffer.name}_{storage_scope}")
    region = _written(copier, writes, scope)
    consumers = _require_readers(tree, consumer_blocks or (), buffer)
    if not tree.is_scratch(buffer):  # what the buffer held before matters
        if not _is_defined_by(tree, [*own, *_accesses_in(tree, consumers, buffer)], writers[0]):
            raise refuse("its old contents may be read", hint="use cache_inplace")
        if region is None:
            raise refuse("cannot tell exactly which elements are written")
    region = region or _touched(copier, writes, scope)
    store = nest_over(copier, region, scope, keep_unit_loops=not scope.loops)
    return _redirect(tree, stretch, [*writers, *consumers], buffer, cache, after=store), copier


@moves_blocks
def cache_inplace(
    tree: Tree, block: BlockRealize, read_buffer_index: int | str | Buffer, storage_scope: str
) -> tuple[PrimFunc, list[Block]]:
    """Let `block` update a copy of a buffer. Returns the blocks that copy in and copy out."""
    buffer = operand(block, read_buffer_index, "read")
    own = _accesses_in(tree, [block], buffer)
    others = (access.statement for access in tree.uses(buffer) if access not in own)
    stretch = stretch_without(tree, [block], others)
    if stretch is None or not any(access.is_write for access in own):
        raise ScheduleError(
            "cannot cache {buffer} in place: {block} must both read and write it",
            block=block, buffer=buffer,
        )  # fmt: skip
    scope, cache = tree.around(stretch[0]), new_buffer(buffer, storage_scope)
    name = f"{buffer.name}_{storage_scope}"
    copiers = [
        _copier(tree, block, buffer, cache, name),
        _copier(tree, block, cache, buffer, f"{name}_back"),
    ]
    fetch, store = (
        nest_over(copier, _touched(copier, own, scope), scope, keep_unit_loops=not scope.loops)
        for copier in copiers
    )
    return _redirect(tree, stretch, [block], buffer, cache, fetch, store), copiers


def new_buffer(model: Buffer, storage_scope: str) -> Buffer:
    if not isinstance(storage_scope, str) or not storage_scope:
        raise ScheduleError("{scope} is not a storage scope", scope=repr(storage_scope))
    name = f"{model.name}_{identifier(storage_scope)}"
    return op.decl_buffer(model.shape, model.dtype, name).replace(storage_scope=storage_scope)


def _copier(tree: Tree, user: BlockRealize, source: Buffer, target: Buffer, name: str) -> Block:
    # Narrower axes than its user's would need casts, through which no analysis can see.
    is_wide = any(axis.var.dtype is INT64 for axis in user.block.iter_vars)
    axes = tuple(
        IterVar(Range.of(extent), Var(f"v{at}", extent.dtype), IterVar.DataPar)
        for at, extent in enumerate(op.int64(n) if is_wide else n for n in source.shape)
    )
    element = source[[axis.var for axis in axes]]
    store = BufferStore(target, element, element.indices)
    return Block(axes, (), (), tree.unused_block_name(name), store)


def _blocks_of(tree: Tree, accesses: Iterable[Access]) -> list[BlockRealize]:
    """The outermost blocks, below the root, that make `accesses`."""
    found = {}
    for access in accesses:
        owners = (scope.owner for scope in access.scope.outward() if scope.owner is not tree.root)
        found.update(dict.fromkeys([o for o in owners if isinstance(o, BlockRealize)][-1:]))
    return list(found)


def _accesses_in(tree: Tree, blocks: Sequence[BlockRealize], buffer: Buffer) -> list[Access]:
    return [a for a in tree.uses(buffer) if any(s.owner in blocks for s in a.scope.outward())]


def _require_readers(
    tree: Tree, blocks: Sequence[BlockRealize], buffer: Buffer
) -> list[BlockRealize]:
    readers = _blocks_of(tree, tree.reads(buffer))
    for block in blocks:
        if block not in readers:
            raise ScheduleError("block {block} does not read {buffer}", block=block, buffer=buffer)
    return list(blocks)


def _is_defined_by(tree: Tree, accesses: Sequence[Access], first: BlockRealize) -> bool:
    """Whether none of `accesses` reads what the buffer held before the block `first` ran."""
    if all(access.is_write for access in accesses):
        return True
    if first.block.init is not None:
        require_whole_domain(tree, first, only_reductions=True)
    ordered = [a for a in tree.uses(accesses[0].buffer) if a in accesses]
    return is_written_first(ordered) or _is_set_by_tile_init(tree, accesses, first)


def _is_set_by_tile_init(tree: Tree, accesses: Sequence[Access], tile: BlockRealize) -> bool:
    """Whether all reads lie in the update of a blockized reduction, whose init covers them."""
    init, reads = tile.block.init, [access for access in accesses if not access.is_write]
    if init is None or not all(tree.holds(tile.block.body, read.statement) for read in reads):
        return False
    steps = reduction_vars(tree.inside(tile))
    for write in (access for access in accesses if tree.holds(init, access.statement)):
        box = filled_box(write.indices, write.scope, len(tree.loops_of(tile)))
        is_same_each_step = all(steps.isdisjoint(index.variables) for index in write.indices)
        if box is not None and is_same_each_step and all(map(box.holds, reads)):
            return True
    return False


def _touched(copier: Block, accesses: Sequence[Access], scope: Scope) -> Region:
    found = {a.var: touched_range(accesses, at, scope) for at, a in enumerate(copier.iter_vars)}
    return Region({var: stretch for var, stretch in found.items() if stretch})


def _written(copier: Block, writes: Sequence[Access], scope: Scope) -> Region | None:
    """Exactly the elements that `writes` set in one run of `scope`, if they form a box."""
    for write in writes:
        block = write.scope.realize
        # An init runs even if its reduction has no step; an update alone does not.
        is_init = block is not None and block.block.init is not None
        ignored = reduction_vars(write.scope) if is_init else set()
        box = filled_box(write.indices, write.scope, len(scope.loops), ignored)
        if box is not None and all(other is write or box.holds(other) for other in writes):
            return Region.of_box(box, [axis.var for axis in copier.iter_vars])
    return None


def _redirect(
    tree: Tree,
    stretch: Sequence[Stmt],
    blocks: Sequence[BlockRealize],
    buffer: Buffer,
    cache: Buffer,
    before: Stmt = NO_OP,
    after: Stmt = NO_OP,
) -> PrimFunc:
    """Make `blocks` use `cache` in place of `buffer`, and put the copies round `stretch`."""
    moved = {realize.block: substitute(realize.block, {buffer: cache}) for realize in blocks}
    changes: dict[Stmt, Stmt] = {part: substitute(part, moved) for part in stretch}
    changes[stretch[0]] = sequence([before, changes[stretch[0]]])
    changes[stretch[-1]] = sequence([changes[stretch[-1]], after])
    return tree.edit({**moved, **changes}, allocate=[cache])

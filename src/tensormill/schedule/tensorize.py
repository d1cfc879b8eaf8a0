"""Replacing a tile of a kernel by the implementation of a tensor intrinsic."""

from __future__ import annotations

from typing import Any

from tensormill.ir import rewrite, rule, substitute, walk
from tensormill.schedule.blockize import blockize_loop
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.independence import keeping_independence
from tensormill.schedule.operands import refusing
from tensormill.schedule.storage import DIM_ALIGN
from tensormill.schedule.tensor_intrin import TensorIntrin
from tensormill.schedule.tile_match import match_tile
from tensormill.schedule.tree import Tree
from tensormill.tir import (
    Block,
    BlockRealize,
    Buffer,
    BufferRegion,
    For,
    IntImm,
    MatchBufferRegion,
    PrimExpr,
    PrimFunc,
    Var,
    op,
)
from tensormill.tir.access import find_accesses
from tensormill.tir.layout import strides_of
from tensormill.tir.scope import Scope


def tensorize(
    tree: Tree,
    block_or_loop: BlockRealize | For,
    tensor_intrin: str,
    preserve_unit_iters: bool = True,
) -> PrimFunc:
    """Carry out a loop, or the body of a block, by the registered `TensorIntrin` of that name.

    A loop is blockized first. The block keeps its axes and its init. Its body becomes that of the
    implementation, whose buffers become views (`match_buffers`) of the tile's operands.

    Refused, with the first difference, unless the loops, the expressions, and the dtypes and scopes
    of the buffers are those of the description. Also refused if a tile may be partial, or if an
    operand's strides are not those that the implementation declares.
    """
    with refusing("cannot tensorize"):
        intrin = TensorIntrin.get(tensor_intrin)
    assert intrin is not None
    after, tile = tree, block_or_loop
    if isinstance(tile, For):
        has_init = any(block.init is not None for block in walk(intrin.desc.body, Block))
        func, outer = blockize_loop(tree, tile, keep_init=has_init)
        after = Tree(func)
        tile = after.blocks[outer.uid]
    try:
        return keeping_independence(tree, _implemented(after, tile, intrin))
    except ScheduleError as error:  # show what the user named, since the new block is not kept
        raise ScheduleError(
            "cannot tensorize {target} with {intrin}: " + error.args[0], hint=error.hint,
            target=block_or_loop, intrin=repr(tensor_intrin), **error.subjects,
        ) from None  # fmt: skip


def _implemented(tree: Tree, tile: BlockRealize, intrin: TensorIntrin) -> PrimFunc:
    regions = match_tile(tile, tree.inside(tile).analyzer, intrin.desc)
    impl = _renewed(tree, intrin.impl)
    views = []
    strides: dict[PrimExpr, PrimExpr] = {}
    for described, view in zip(intrin.desc.buffers, impl.buffers):
        _require_layout(tree, tile, impl, view, regions[described], strides)
        views.append(MatchBufferRegion(view, regions[described]))
    body, root = impl.body, Block((), (), (), "", impl.body)
    if isinstance(body, BlockRealize) and not body.iter_values and op.is_const(body.predicate, 1):
        root = root if body.block.init else body.block
    block = tile.block.replace(
        body=root.body,
        alloc_buffers=(*tile.block.alloc_buffers, *root.alloc_buffers),
        match_buffers=(*tile.block.match_buffers, *views, *root.match_buffers),
        annotations={**root.annotations, **_alignment(tile.block), **tile.block.annotations},
    )
    return tree.edit({tile.block: block})


def _alignment(tile: Block) -> dict[str, Any]:
    """What `storage_align` has asked of a block inside `tile`, which is about to go."""
    written = [each.buffer for each in tile.writes]
    entries = [
        [written.index(inner.writes[int(index)].buffer), *rest]
        for inner in walk(tile.body, Block)
        for index, *rest in inner.annotations.get(DIM_ALIGN, ())
    ]
    return {DIM_ALIGN: entries} if entries else {}


def _renewed(tree: Tree, impl: PrimFunc) -> PrimFunc:
    """A copy that shares no variable, statement or block with other uses of the intrinsic."""

    @rule
    def renew(block: Block) -> Block:
        return block.replace(uid=0, name_hint=tree.unused_block_name(block.name_hint))

    fresh = {var: var.replace() for var in walk(impl, Var)}
    return rewrite(substitute(impl, fresh), [renew])


def _require_layout(
    tree: Tree,
    tile: BlockRealize,
    impl: PrimFunc,
    view: Buffer,
    source: BufferRegion,
    variables: dict[PrimExpr, PrimExpr],
) -> None:
    """The strides that `view` fixes, or assumes by taking its address, must be the operand's.

    `variables` gathers the value of each stride that is a variable, which operands may share.
    """
    if not view.strides and not _is_addressed(impl, view):
        return
    equal = tree.inside(tile).analyzer.can_prove_equal
    actual = strides_of(source.buffer)[len(source.region) - len(view.shape) :]
    for axis, (wanted, found) in enumerate(zip(view.strides or strides_of(view), actual)):
        wanted = variables.setdefault(wanted, found) if isinstance(wanted, Var) else wanted
        if not equal(view.shape[axis], 1) and not equal(wanted, found):
            raise ScheduleError(
                "axis {axis} of {view} must have the stride {wanted}, "
                "but in {source} it has {found}",
                hint="declare its strides as variables, or stage the operand with cache_read",
                axis=axis, view=view, source=source.buffer,
                wanted=_number(wanted), found=_number(found),
            )  # fmt: skip


def _is_addressed(impl: PrimFunc, view: Buffer) -> bool:
    accesses = find_accesses(impl.body, Scope(impl))
    return any(access.buffer is view and access.is_by_address for access in accesses)


def _number(value: PrimExpr) -> object:
    return value.value if isinstance(value, IntImm) else value

"""Notes on blocks and loops, for a later pass to read."""

from __future__ import annotations

from tensormill.schedule.error import ScheduleError
from tensormill.schedule.tree import Tree
from tensormill.tir import BlockRealize, For, PrimFunc


def annotate(
    tree: Tree, block_or_loop: BlockRealize | For, ann_key: str, ann_val: object
) -> PrimFunc:
    """Attach a note to a block or a loop, for a later pass to read."""
    if not isinstance(ann_key, str):
        raise ScheduleError("the key of an annotation must be a string", place=block_or_loop)
    target = block_or_loop if isinstance(block_or_loop, For) else block_or_loop.block
    return tree.edit({target: target.replace(annotations={**target.annotations, ann_key: ann_val})})


def unannotate(tree: Tree, block_or_loop: BlockRealize | For, ann_key: str) -> PrimFunc:
    """Take a note off a block or a loop."""
    target = block_or_loop if isinstance(block_or_loop, For) else block_or_loop.block
    if ann_key not in target.annotations:
        raise ScheduleError("{place} has no note {key}", place=block_or_loop, key=repr(ann_key))
    kept = {key: value for key, value in target.annotations.items() if key != ann_key}
    return tree.edit({target: target.replace(annotations=kept)})

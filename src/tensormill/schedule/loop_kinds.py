"""How a loop runs: across cores, as vector lanes, or unrolled; and annotations."""

from __future__ import annotations

from tensormill.ir import walk
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.tree import Tree
from tensormill.tir import BlockRealize, Buffer, Evaluate, For, ForKind, PrimFunc, builtin, op
from tensormill.tir.access import Access
from tensormill.tir.dependence import private_loop, reduction_vars, touches_distinct_elements


def parallel(tree: Tree, loop: For) -> PrimFunc:
    """Share the iterations of `loop` among the cores."""
    _require_independent(tree, loop, "parallelize")
    return tree.edit({loop: loop.replace(kind=ForKind.PARALLEL)})


def vectorize(tree: Tree, loop: For) -> PrimFunc:
    """Run the iterations of `loop` as the lanes of one vector."""
    _require_constant_extent(loop, "vectorize")
    _require_independent(tree, loop, "vectorize")
    return tree.edit({loop: loop.replace(kind=ForKind.VECTORIZED)})


def unroll(tree: Tree, loop: For) -> PrimFunc:
    """Write out every iteration of `loop`."""
    _require_constant_extent(loop, "unroll")
    return tree.edit({loop: loop.replace(kind=ForKind.UNROLLED)})


def annotate(
    tree: Tree, block_or_loop: BlockRealize | For, ann_key: str, ann_val: object
) -> PrimFunc:
    """Attach a note to a block or a loop, for a later pass to read."""
    target = block_or_loop if isinstance(block_or_loop, For) else block_or_loop.block
    return tree.edit({target: target.replace(annotations={**target.annotations, ann_key: ann_val})})


def keeping_independence(tree: Tree, changed: PrimFunc) -> PrimFunc:
    """`changed`, unless a block that moved has made a parallel or vectorized loop unsafe."""
    kinds = (ForKind.PARALLEL, ForKind.VECTORIZED)
    concurrent = [loop for loop in tree.loops.values() if loop.kind in kinds]
    if not concurrent:
        return changed
    after = Tree(changed)
    for old in concurrent:
        new = after.loops.get(old.loop_var)
        # A loop that was written parallel may never have been provable.
        if new and not _is_independent(after, new) and _is_independent(tree, old):
            raise ScheduleError(
                "this step would make the iterations of {loop} depend on each other",
                hint="take it before {loop} is made parallel or vectorized", at=old.span, loop=old,
            )  # fmt: skip
    return changed


def _is_independent(tree: Tree, loop: For) -> bool:
    try:
        _require_independent(tree, loop, "run")
    except ScheduleError:
        return False
    return True


def shared_buffers(tree: Tree, loop: For, action: str) -> dict[Buffer, list[Access]]:
    """The accesses under `loop` to each buffer through which its iterations could interfere."""
    for effect in walk(loop, Evaluate):
        if getattr(effect.value, "op", builtin.PREFETCH) is not builtin.PREFETCH:
            raise ScheduleError(
                "cannot {action} {loop}: it makes a call whose effects are not known",
                at=effect.span, action=action, loop=loop,
            )  # fmt: skip
    shared = {}
    for buffer, everywhere in tree.accesses.items():
        under = [access for access in everywhere if access.is_under(loop)]
        if any(access.is_write for access in under):
            is_local = len(under) == len(everywhere) and tree.is_scratch(buffer)
            if not (is_local and private_loop(under)):
                shared[buffer] = under
    return shared


def _require_independent(tree: Tree, loop: For, action: str) -> None:
    for realize in walk(loop, BlockRealize):
        if loop.loop_var in reduction_vars(tree.inside(realize)):
            raise ScheduleError(
                "cannot {action} {loop}: it is not a spatial loop of block {block}",
                hint="pick a spatial loop; if {loop} is a reduction, rfactor it first",
                at=loop.span, action=action, loop=loop, block=realize,
            )  # fmt: skip
    for buffer, accesses in shared_buffers(tree, loop, action).items():
        if not touches_distinct_elements(accesses, loop, set()):
            raise ScheduleError(
                "cannot {action} {loop}: two iterations may touch the same element of {buffer}",
                at=loop.span, action=action, loop=loop, buffer=buffer,
            )  # fmt: skip


def _require_constant_extent(loop: For, action: str) -> None:
    if op.const_int(loop.extent) is None:
        raise ScheduleError(
            "cannot {action} {loop}: its extent {extent} is not a constant",
            hint="split it by a constant first",
            at=loop.span, action=action, loop=loop, extent=loop.extent,
        )  # fmt: skip

"""Whether the iterations of a loop may run at once, before a step and after it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensormill.ir import walk
from tensormill.schedule.block_axes import driving_vars, starts_with_init, steps_commute
from tensormill.schedule.combiners import match_combiner
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.hazards import (
    micro_kernel_calls,
    opaque_call,
    storage_allocated_in,
    views_declared_in,
)
from tensormill.schedule.tree import Tree, within_block
from tensormill.tir import BlockRealize, Buffer, For, ForKind, PrimFunc
from tensormill.tir.access import Access
from tensormill.tir.dependence import private_loop, reduction_vars, touches_distinct_elements

_CONCURRENT = (ForKind.PARALLEL, ForKind.VECTORIZED, ForKind.THREAD_BINDING)


def moves_blocks(step: Callable[..., Any]) -> Callable[..., Any]:
    """For a step that adds or moves blocks: `within_block`, and then `keeping_independence`."""
    scoped = within_block(step)

    @functools.wraps(step)
    def checked(tree: Tree, *args: Any, **options: Any) -> Any:
        outcome = scoped(tree, *args, **options)
        keeping_independence(tree, outcome[0] if isinstance(outcome, tuple) else outcome)
        return outcome

    return checked


def keeping_independence(tree: Tree, changed: PrimFunc) -> PrimFunc:
    """`changed`, unless a block that moved has made a parallel or vectorized loop unsafe."""
    concurrent = [loop for loop in tree.loops.values() if loop.kind in _CONCURRENT]
    if not concurrent:
        return changed
    after = Tree(changed)
    for new in (loop for loop in after.loops.values() if loop.kind in _CONCURRENT):
        # A loop that was written parallel may never have been provable; nor is a copy of it.
        olds = [tree.loops[new.loop_var]] if new.loop_var in tree.loops else concurrent
        if not _is_independent(after, new) and all(_is_independent(tree, old) for old in olds):
            raise ScheduleError(
                "this step would make the iterations of {loop} depend on each other",
                hint="take it before {loop} is made parallel or vectorized", loop=new,
            )  # fmt: skip
    return changed


def _is_independent(tree: Tree, loop: For) -> bool:
    tag = loop.thread_binding.thread_tag if loop.thread_binding is not None else ""
    try:
        require_independent(tree, loop, "run", may_reduce=tag.startswith("threadIdx"))
    except ScheduleError:
        return False
    return True


def require_transparent(tree: Tree, loop: For, action: str) -> dict[Buffer, list[Access]]:
    """The accesses under `loop`, if they are all that it does, and no write has an alias there."""
    if (call := opaque_call(loop, micro_kernel_calls(loop))) is not None:
        raise ScheduleError(
            "cannot {action} {loop}: it makes a call whose effects are not known",
            at=call.span, action=action, loop=loop,
        )  # fmt: skip
    found = ((b, [a for a in uses if a.is_under(loop)]) for b, uses in tree.accesses.items())
    own = storage_allocated_in(loop)  # each iteration has its own
    under = {buffer: uses for buffer, uses in found if uses and buffer.data not in own}
    for buffer, uses in under.items():
        if any(access.is_write for access in uses) and tree.hazards.reason(buffer):
            aliases = (b for b in under if b is not buffer and tree.hazards.may_overlap(b, buffer))
            if buffer in views_declared_in(loop) or any(aliases):
                raise ScheduleError(
                    "cannot {action} {loop}: it writes {buffer}, which is a view or has an alias",
                    action=action, loop=loop, buffer=buffer,
                )  # fmt: skip
    return under


def shared_buffers(tree: Tree, loop: For, action: str) -> dict[Buffer, list[Access]]:
    """The accesses under `loop` to each buffer through which its iterations could interfere."""
    return {
        buffer: uses
        for buffer, uses in require_transparent(tree, loop, action).items()
        if any(access.is_write for access in uses) and not _is_private(tree, buffer, uses)
    }


def _is_private(tree: Tree, buffer: Buffer, uses: Sequence[Access]) -> bool:
    """Whether lowering will give each iteration of the loop round `uses` a copy of `buffer`."""
    is_local = len(uses) == len(tree.accesses[buffer]) and tree.is_scratch(buffer)
    return is_local and private_loop(uses) is not None and not tree.hazards.is_pinned(buffer)


def require_independent(tree: Tree, loop: For, action: str, may_reduce: bool = False) -> None:
    for realize in () if may_reduce else walk(loop, BlockRealize):
        if loop.loop_var in reduction_vars(tree.inside(realize)):
            raise ScheduleError(
                "cannot {action} {loop}: it is not a spatial loop of block {block}",
                hint="pick a spatial loop; if {loop} is a reduction, rfactor it first",
                action=action, loop=loop, block=realize,
            )  # fmt: skip
    for buffer, accesses in shared_buffers(tree, loop, action).items():
        is_distinct = touches_distinct_elements(accesses, loop, set())
        if not is_distinct and not (may_reduce and _can_be_combined(tree, accesses, loop)):
            raise ScheduleError(
                "cannot {action} {loop}: two iterations may touch the same element of {buffer}",
                action=action, loop=loop, buffer=buffer,
            )  # fmt: skip


def _can_be_combined(tree: Tree, accesses: Sequence[Access], loop: For) -> bool:
    """Whether they are the steps of one reduction, of which each thread could take some."""
    block, *others = {access.scope.realize for access in accesses}
    if block is None or others or match_combiner(block.block) is None:
        return steps_commute(tree, accesses, [loop])
    reducing = driving_vars(block, of_reductions=True)
    is_step = loop.loop_var in reducing - driving_vars(block, of_reductions=False)
    return is_step and (block.block.init is None or starts_with_init(tree, block, reducing))

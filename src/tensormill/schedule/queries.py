"""Finding blocks and loops."""

from __future__ import annotations

from collections.abc import Iterable

from tensormill.base.errors import did_you_mean
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.hazards import storage_allocated_in
from tensormill.schedule.tree import Tree
from tensormill.tir import BlockRealize, For
from tensormill.tir.access import Access


def get_block(tree: Tree, name: str, func_name: str | None = None) -> BlockRealize:
    """The block that is called `name`, in `func_name` or in the function being worked on."""
    found = [realize for realize in tree.blocks.values() if realize.block.name_hint == name]
    if len(found) != 1:
        names = (realize.block.name_hint for realize in tree.blocks.values())
        raise ScheduleError(
            "{count} blocks are called {name}",
            hint=None if found else did_you_mean(str(name), names),
            count=len(found) or "no", name=repr(name),
        )  # fmt: skip
    return found[0]


def get_loops(tree: Tree, block: BlockRealize) -> list[For]:
    """The loops round `block`, outermost first, as far as the block that holds it."""
    home = tree.around(block).realize
    return [loop for loop in tree.loops_of(block) if tree.around(loop).realize is home]


def get_child_blocks(tree: Tree, block_or_loop: BlockRealize | For) -> list[BlockRealize]:
    """The blocks directly inside a block or a loop."""
    inside = tree.inside(block_or_loop)
    return [
        realize
        for realize in tree.blocks.values()
        if tree.around(realize).realize is inside.realize
        and any(scope.owner is block_or_loop for scope in tree.around(realize).outward())
    ]


def get_output_blocks(tree: Tree, scope_block: BlockRealize) -> list[BlockRealize]:
    """The blocks directly inside `scope_block` that write a buffer which it does not allocate."""
    own = storage_allocated_in(scope_block)
    return [
        child
        for child in get_child_blocks(tree, scope_block)
        if any(region.buffer.data not in own for region in child.block.writes)
    ]


def get_producers(tree: Tree, block: BlockRealize) -> list[BlockRealize]:
    """The other blocks that write what `block` reads."""
    return _neighbours(tree, block, that_write=True)


def get_consumers(tree: Tree, block: BlockRealize) -> list[BlockRealize]:
    """The other blocks that read what `block` writes."""
    return _neighbours(tree, block, that_write=False)


def _neighbours(tree: Tree, block: BlockRealize, that_write: bool) -> list[BlockRealize]:
    home = tree.around(block).realize

    def sibling(access: Access) -> BlockRealize | None:
        realize = access.scope.realize
        while realize is not None and tree.around(realize).realize is not home:
            realize = tree.around(realize).realize
        return realize

    def owners(accesses: Iterable[Access], writing: bool) -> set[BlockRealize | None]:
        return {sibling(access) for access in accesses if access.is_write == writing}

    found: set[BlockRealize | None] = set()
    for accesses in tree.accesses.values():
        if block in owners(accesses, not that_write):
            found |= owners(accesses, that_write)
    return [realize for realize in tree.blocks.values() if realize in found - {block}]

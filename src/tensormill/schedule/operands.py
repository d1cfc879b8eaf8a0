"""Naming a buffer of a block, and changing the way in which every statement indexes it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.ir import Node, rewrite, rule, substitute, walk
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.tree import Tree
from tensormill.tir import (
    BlockRealize,
    Buffer,
    BufferLoad,
    BufferStore,
    PrimExpr,
    PrimFunc,
)

BufferName = tuple[str, int] | str | Buffer


def named_buffer(realize: BlockRealize, name: BufferName) -> Buffer:
    """The buffer of a block that is given as `("read", i)`, `("write", i)`, a name, or itself."""
    block = realize.block
    sides = {"read": [r.buffer for r in block.reads], "write": [w.buffer for w in block.writes]}
    buffers = dict.fromkeys(sides["read"] + sides["write"])
    found, hint = [], None
    match name:
        case ("read" | "write" as side, int(position)):
            found = sides[side][position:][:1] if position >= 0 else []
            hint = f"it has {len(sides[side])} to {side}"
        case str():
            found = [buffer for buffer in buffers if buffer.name == name]
            hint = did_you_mean(name, [buffer.name for buffer in buffers])
        case Buffer():
            found = [buffer for buffer in buffers if buffer.data is name.data]
    if len(found) != 1:
        raise ScheduleError(
            "block {block} has {count} buffer {name}",
            hint="{advice}" if hint else None, advice=hint, at=block.span, block=realize,
            count="more than one" if found else "no",
            name=name if isinstance(name, Buffer) else repr(name),
        )  # fmt: skip
    return next(iter(found))


def require_plain_use(tree: Tree, buffer: Buffer, action: str) -> None:
    """`buffer` must be dense, and be used only by loads and stores of single elements."""
    reason = None
    if buffer.strides or buffer.elem_offset is not None:
        reason = "it has strides or an offset"
    if not tree.is_scratch(buffer) and buffer not in tree.func.buffers:
        reason = "it is neither a parameter nor allocated by a block"
    for user in walk(tree.func.body, Node):
        if isinstance(user, BufferLoad | BufferStore) and user.buffer is buffer:
            if any(index.dtype.lanes > 1 for index in user.indices):
                reason = "it is accessed by vectors"
        elif user is not buffer and any(child is buffer.data for child in user.children()):
            reason = "its address is used"
    if not all(access.is_direct for access in tree.accesses.get(buffer, ())):
        reason = reason or "it is used through a view or an address"
    if reason:
        raise ScheduleError(
            "cannot {action} {buffer}: {reason}",
            hint="take this step before tensorize", action=action, buffer=buffer, reason=reason,
        )  # fmt: skip


def with_layout(
    func: PrimFunc,
    old: Buffer,
    new: Buffer,
    move: Callable[[Sequence[PrimExpr]], Sequence[PrimExpr]],
) -> PrimFunc:
    """`func` with `new` in place of `old`, and `move` applied to the indices of each access."""

    @rule
    def reindex(access: BufferLoad | BufferStore) -> Any:
        if access.buffer is not old:
            return None
        return access.replace(buffer=new, indices=tuple(move(access.indices)))

    return substitute(rewrite(func, [reindex]), {old: new})


@contextmanager
def refusing(prefix: str, **subjects: object) -> Iterator[None]:
    """Turn the complaint of an index map into the refusal of a step."""
    try:
        yield
    except (InvalidValueError, InvalidTypeError) as error:
        raise ScheduleError(prefix + ": {reason}", reason=error, **subjects) from None  # type: ignore[arg-type]

"""Naming a buffer of a block, and changing the way in which every statement indexes it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.ir import rewrite, rule, substitute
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
from tensormill.tir.layout import is_dense

BufferName = tuple[str, int] | str | Buffer


def named_buffer(realize: BlockRealize, name: BufferName) -> Buffer:
    """The buffer of a block that is given as `("read", i)`, `("write", i)`, a name, or itself."""
    match name:
        case ("read" | "write" as direction, position):
            return operand(realize, position, direction)
    buffers = dict.fromkeys(each.buffer for each in (*realize.block.reads, *realize.block.writes))
    found = [b for b in buffers if b is name or (isinstance(name, str) and b.name == name)]
    if len(found) != 1:
        raise ScheduleError(
            "block {block} has {count} buffer {name}", hint="it uses {known}",
            block=realize, count="more than one" if found else "no",
            name=name if isinstance(name, Buffer) else repr(name),
            known=", ".join(buffer.name for buffer in buffers) or "none",
        )  # fmt: skip
    return found[0]


def require_plain_use(tree: Tree, buffer: Buffer, action: str) -> None:
    """`buffer` must be dense, and be used only by loads and stores of single elements."""
    reason = tree.hazards.reason(buffer)
    if not is_dense(buffer):
        reason = "it has strides or an offset"
    elif not tree.is_scratch(buffer) and buffer not in tree.func.buffers:
        reason = reason or "it is neither a parameter nor allocated by a block"
    if reason:
        raise ScheduleError(
            "cannot {action} {buffer}: {reason}", action=action, buffer=buffer, reason=reason
        )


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


def operand(block: BlockRealize, which: int | str | Buffer, direction: str) -> Buffer:
    """The buffer at an index of the block's `reads` or `writes`, or the one with that name."""
    regions = block.block.reads if direction == "read" else block.block.writes
    buffers = [region.buffer for region in regions]
    for at, buffer in enumerate(buffers):
        if which is buffer or (isinstance(which, int | str) and which in (at, buffer.name)):
            return buffer
    raise ScheduleError(
        "block {block} has no {direction} buffer {which}", hint="it {direction}s {known}",
        block=block, direction=direction, which=which if isinstance(which, Buffer) else repr(which),
        known=", ".join(f"{at}: {buffer.name}" for at, buffer in enumerate(buffers)) or "nothing",
    )  # fmt: skip

"""The tags of TE's thread axes."""

from __future__ import annotations

from tensormill.base.errors import did_you_mean
from tensormill.classic.te_schedule.errors import refusal
from tensormill.lowering.gpu.threads import AXES, VIRTUAL_AXES
from tensormill.tir import IterVar


def is_virtual(tag: str) -> bool:
    return tag.startswith(("vthread", "cthread"))


def virtual_tag(level: int) -> str:
    """Nested virtual threads need different tags in TensorIR. The deepest stay plain loops."""
    return VIRTUAL_AXES[-1 - level] if level < len(VIRTUAL_AXES) else ""


def tag_of(thread: IterVar) -> str:
    if not isinstance(thread, IterVar) or thread.iter_type != IterVar.ThreadIndex:
        raise refusal(f'expected a thread, such as te.thread_axis("threadIdx.x"), not {thread!r}')
    tag = thread.thread_tag
    if tag not in AXES and not is_virtual(tag):
        raise refusal(f"{tag!r} is not a thread axis", did_you_mean(tag, AXES))
    return tag

"""How a loop runs: across cores or threads, as vector lanes, or unrolled."""

from __future__ import annotations

import re

from tensormill.schedule.error import ScheduleError
from tensormill.schedule.independence import (
    require_independent,
)
from tensormill.schedule.tree import Tree
from tensormill.tir import For, ForKind, IterVar, PrimFunc, Range, Var, op

_THREAD_AXIS = re.compile(r"(blockIdx|threadIdx|vthread)\.[xyz]|vthread")


def parallel(tree: Tree, loop: For) -> PrimFunc:
    """Share the iterations of `loop` among the cores."""
    require_independent(tree, loop, "parallelize")
    return tree.edit({loop: loop.replace(kind=ForKind.PARALLEL, thread_binding=None)})


def vectorize(tree: Tree, loop: For) -> PrimFunc:
    """Run the iterations of `loop` as the lanes of one vector."""
    _require_constant_extent(loop, "vectorize")
    require_independent(tree, loop, "vectorize")
    return tree.edit({loop: loop.replace(kind=ForKind.VECTORIZED, thread_binding=None)})


def unroll(tree: Tree, loop: For) -> PrimFunc:
    """Write out every iteration of `loop`."""
    _require_constant_extent(loop, "unroll")
    return tree.edit({loop: loop.replace(kind=ForKind.UNROLLED, thread_binding=None)})


def bind(tree: Tree, loop: For, thread_axis: str) -> PrimFunc:
    """Give each iteration of `loop` to one thread along `thread_axis`, such as "threadIdx.x".

    The threads of one group may also share a reduction.
    """
    if not isinstance(thread_axis, str) or not _THREAD_AXIS.fullmatch(thread_axis):
        raise ScheduleError(
            "cannot bind {loop}: {axis} is not a thread axis",
            hint="use blockIdx, threadIdx or vthread, with .x, .y or .z",
            loop=loop, axis=repr(thread_axis),
        )  # fmt: skip
    if not op.is_const(loop.extent, 1):
        require_independent(tree, loop, "bind", may_reduce=thread_axis.startswith("threadIdx"))
    return tree.edit({loop: bound_to(loop, thread_axis)})


def bound_to(loop: For, thread_axis: str) -> For:
    var = Var(thread_axis, loop.loop_var.dtype)
    axis = IterVar(Range(loop.min, loop.extent), var, IterVar.ThreadIndex, thread_axis)
    return loop.replace(kind=ForKind.THREAD_BINDING, thread_binding=axis)


def _require_constant_extent(loop: For, action: str) -> None:
    if op.const_int(loop.extent) is None:
        raise ScheduleError(
            "cannot {action} {loop}: its extent {extent} is not a constant",
            hint="split it by a constant first",
            at=loop.span, action=action, loop=loop, extent=loop.extent,
        )  # fmt: skip

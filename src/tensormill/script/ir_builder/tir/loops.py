"""Building loops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensormill import tir
from tensormill.base.dtype import INT32
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.script.ir_builder.tir.frames import TIRFrame, WrappingFrame
from tensormill.script.ir_builder.tir.values import as_dtype, extent_from, integer, range_between
from tensormill.tir import ForKind, op
from tensormill.tir.expr import Range


class ForFrame(TIRFrame):
    """A nest of loops. Its value is the loop variable, or a list of them if there are several."""

    def __init__(self, ranges: Sequence[Range], kind: ForKind, **fields: Any) -> None:
        super().__init__()
        self.ranges = {tir.Var("", each.min.dtype): each for each in ranges}
        self.vars = list(self.ranges)
        self.value = self.vars[0] if len(self.vars) == 1 else self.vars
        self.kind, self.fields = kind, fields

    def statement(self) -> tir.Stmt:
        nest = self.body()
        for var, dom in reversed(self.ranges.items()):
            span = var.span or self.span
            nest = tir.For(var, dom.min, dom.extent, self.kind, nest, **self.fields, span=span)
        return nest


def _range(start: Any, stop: Any, extent: Any) -> Range:
    if extent is None:
        return Range.of(integer(start, "an extent")) if stop is None else range_between(start, stop)
    if stop is not None:
        raise InvalidValueError("give a loop its stop or its extent, not both")
    return extent_from(start, extent)


def _step(step: Any, dom: Range) -> tir.PrimExpr | None:
    if step is None or (type(step) is int and step == 1):
        return None
    size = integer(step, "a step")
    if isinstance(size, tir.IntImm) and size.value <= 0:
        raise InvalidValueError(
            f"a loop's step must be positive, not {size.value}",
            hint="count upwards, and index with `n - 1 - i`",
        )
    return as_dtype(step, dom.min.dtype) if isinstance(step, int) else size


def _loop_of(kind: ForKind) -> Callable[..., ForFrame]:
    def loop(
        start: Any,
        stop: Any = None,
        *,
        annotations: Mapping[str, Any] | None = None,
        step: Any = None,
        extent: Any = None,
    ) -> ForFrame:
        """A loop over [0, start), [start, stop) or [start, start + extent)."""
        dom = _range(start, stop, extent)
        return ForFrame([dom], kind, annotations=dict(annotations or {}), step=_step(step, dom))

    return loop


serial = _loop_of(ForKind.SERIAL)
parallel = _loop_of(ForKind.PARALLEL)
vectorized = _loop_of(ForKind.VECTORIZED)
unroll = _loop_of(ForKind.UNROLLED)


def thread_binding(
    start: Any,
    stop: Any = None,
    thread: str | tir.IterVar | None = None,
    *,
    annotations: Mapping[str, Any] | None = None,
    step: Any = None,
    extent: Any = None,
) -> ForFrame:
    """A loop whose iterations are the threads along the axis `thread`, such as "threadIdx.x"."""
    if thread is None and isinstance(stop, str):
        stop, thread = None, stop
    dom = _range(start, stop, extent)
    if isinstance(thread, str):
        thread = tir.IterVar(dom, tir.Var(thread, dom.min.dtype), tir.IterVar.ThreadIndex, thread)
    if not isinstance(thread, tir.IterVar):
        raise InvalidTypeError('T.thread_binding needs a thread, such as thread="threadIdx.x"')
    return ForFrame(
        [dom], ForKind.THREAD_BINDING,
        thread_binding=thread, annotations=dict(annotations or {}), step=_step(step, dom),
    )  # fmt: skip


def grid(*extents: Any) -> ForFrame:
    """Nested serial loops, outermost first."""
    return ForFrame([Range.of(integer(extent, "an extent")) for extent in extents], ForKind.SERIAL)


def env_thread(thread_tag: str, dtype: str = INT32) -> tir.IterVar:
    """A thread axis, for `launch_thread`."""
    return tir.IterVar(None, tir.Var("", dtype), tir.IterVar.ThreadIndex, thread_tag)  # type: ignore[arg-type]


def launch_thread(thread: tir.IterVar | str, extent: Any) -> WrappingFrame:
    """Run the body once for each of `extent` threads. The value is the thread's index."""
    count = integer(extent, "an extent")
    if isinstance(thread, str):
        thread = env_thread(thread, count.dtype)
    if not isinstance(thread, tir.IterVar):
        raise InvalidTypeError('T.launch_thread takes a tag such as "threadIdx.x", or T.env_thread')
    count = op.cast(count, thread.var.dtype)
    axis = thread.replace(dom=Range.of(count))
    key = "virtual_thread" if axis.thread_tag.startswith("vthread") else "thread_extent"
    return WrappingFrame(lambda body: tir.AttrStmt(axis, key, count, body), axis.var)

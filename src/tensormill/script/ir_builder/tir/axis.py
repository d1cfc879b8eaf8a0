"""`T.axis`: the axes of a block."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensormill import tir
from tensormill.base.errors import InvalidValueError
from tensormill.script.ir_builder.tir.blocks import current_block
from tensormill.script.ir_builder.tir.loops import ForFrame
from tensormill.script.ir_builder.tir.values import domain, dtype_of, integer
from tensormill.tir import op
from tensormill.tir.expr import Range

__all__ = ["R", "S", "opaque", "reduce", "remap", "scan", "spatial"]


def _axis_of(iter_type: int) -> Callable[..., tir.Var]:
    def declare(dom: Any, binding: Any, dtype: str | None = None) -> tir.Var:
        """An axis over `dom`, whose value is `binding`. Without `dtype`, the wider of theirs."""
        frame = current_block("T.axis")
        span, value = domain(dom), integer(binding, "the value of an axis")
        if dtype is None:
            extent, value = op.matched(span.extent, value)
            span = Range(op.cast(span.min, value.dtype), extent)
        var = tir.Var("", value.dtype if dtype is None else dtype_of(dtype))
        frame.axes.append(tir.IterVar(span, var, iter_type))
        frame.bindings.append(value)
        return var

    return declare


spatial = S = _axis_of(tir.IterVar.DataPar)
reduce = R = _axis_of(tir.IterVar.CommReduce)
scan = _axis_of(tir.IterVar.Ordered)
opaque = _axis_of(tir.IterVar.Opaque)


def remap(kinds: str, bindings: Any, dtype: str | None = None) -> tir.Var | list[tir.Var]:
    """An axis for each loop variable, over its loop's range: "S" is spatial, "R" a reduction.

    Each axis has the dtype of its loop, so `dtype` is a hint.
    """
    frames = current_block("T.axis.remap").builder.frames
    ranges = {v: dom for f in frames if isinstance(f, ForFrame) for v, dom in f.ranges.items()}
    loop_vars = bindings if isinstance(bindings, list | tuple) else [bindings]
    if len(kinds) != len(loop_vars):
        raise InvalidValueError(f"{kinds!r} names {len(kinds)} axes for {len(loop_vars)} loops")
    axes = []
    for kind, var in zip(kinds, loop_vars):
        if kind not in "SR":
            raise InvalidValueError(f'an axis is "S" (spatial) or "R" (reduction), not {kind!r}')
        if var not in ranges:
            raise InvalidValueError(
                f"T.axis.remap takes loop variables, and {var} is not one",
                hint="give its range, as in T.axis.spatial(extent, value)",
            )
        axes.append((spatial if kind == "S" else reduce)(ranges[var], var, var.dtype))
    return axes[0] if len(axes) == 1 else axes

"""Classify each kernel by the structure of its loops, for fusion."""

from __future__ import annotations

from enum import IntEnum

from tensormill.ir.transform import Pass, each_function
from tensormill.schedule.structure import match_contraction, match_grouped_product, match_stages
from tensormill.tir import PrimFunc

OP_PATTERN = "op_pattern"


class OpPattern(IntEnum):
    ELEMWISE = 0  # each operand is read once, in the order of the result
    BROADCAST = 1  # the same, but some operands repeat
    INJECTIVE = 2  # any indexing, and no reduction
    COMM_REDUCE = 3
    OUT_ELEMWISE_FUSABLE = 4  # a contraction
    OPAQUE = 8


def AnnotateTIROpPattern() -> Pass:
    return each_function(
        PrimFunc,
        "AnnotateTIROpPattern",
        lambda func: func.with_attr(OP_PATTERN, int(op_pattern(func))),
    )


def op_pattern(func: PrimFunc) -> OpPattern:
    stages = match_stages(func)
    if not stages or "tir.is_scheduled" in func.attrs:
        return OpPattern.OPAQUE
    if reductions := [stage for stage in stages if stage.is_reduction]:
        is_product = len(reductions) == 1 and match_contraction(reductions[0])
        is_product = is_product or match_grouped_product(reductions)
        return OpPattern.OUT_ELEMWISE_FUSABLE if is_product else OpPattern.COMM_REDUCE
    pattern = OpPattern.ELEMWISE
    for stage in stages:
        for load in stage.loads:
            used = [axis for axis in stage.axes if stage.uses(load, axis)]
            if stage.plain_axes(load) != used:
                return OpPattern.INJECTIVE
            if not stage.reads_once(load):
                pattern = OpPattern.BROADCAST
    return pattern

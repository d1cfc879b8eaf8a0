"""TVM's rules for a search space, from which a user can compose one."""

from tensormill.base.errors import InvalidValueError
from tensormill.meta_schedule.schedule_rule.base import (
    ApplyCustomRule,
    PyScheduleRule,
    ScheduleRule,
)
from tensormill.meta_schedule.schedule_rule.loop_kinds import ParallelizeVectorizeUnroll
from tensormill.meta_schedule.schedule_rule.placing import (
    AutoInline,
    InlineConstantScalars,
    RandomComputeLocation,
)
from tensormill.meta_schedule.schedule_rule.tiling import AddRFactor, MultiLevelTiling, ReuseType

__all__ = [
    "AddRFactor",
    "ApplyCustomRule",
    "AutoInline",
    "InlineConstantScalars",
    "MultiLevelTiling",
    "ParallelizeVectorizeUnroll",
    "PyScheduleRule",
    "RandomComputeLocation",
    "ReuseType",
    "ScheduleRule",
]


def usual_rules(kind: str) -> list[ScheduleRule]:
    if kind != "llvm":
        raise InvalidValueError(f'there are rules for "llvm", and none for {kind!r}')
    return [
        ApplyCustomRule(),
        InlineConstantScalars(),
        AutoInline(
            into_producer=False,
            into_consumer=True,
            inline_const_tensor=True,
            disallow_if_then_else=True,
            require_injective=True,
            require_ordered=True,
            disallow_op=["tir.exp"],
        ),
        AddRFactor(max_innermost_factor=64),
        MultiLevelTiling(
            "SSRSRS", max_innermost_factor=64, reuse_write=ReuseType("may", [1, 2], "global")
        ),
        ParallelizeVectorizeUnroll(max_vectorize_extent=64, unroll_max_steps=[0, 16, 64]),
        RandomComputeLocation(),
    ]

"""TVM's rules for a search space, from which a user can compose one."""

from tensormill.base.errors import InvalidValueError
from tensormill.base.surface import publish
from tensormill.meta_schedule.schedule_rule.base import (
    ApplyCustomRule,
    PyScheduleRule,
    ScheduleRule,
)
from tensormill.meta_schedule.schedule_rule.gpu import AutoBind, CrossThreadReduction
from tensormill.meta_schedule.schedule_rule.loop_kinds import ParallelizeVectorizeUnroll
from tensormill.meta_schedule.schedule_rule.placing import (
    AutoInline,
    InlineConstantScalars,
    RandomComputeLocation,
)
from tensormill.meta_schedule.schedule_rule.tiling import AddRFactor, MultiLevelTiling, ReuseType


def usual_rules(kind: str) -> list[ScheduleRule]:
    if kind not in ("llvm", "cuda"):
        raise InvalidValueError(f'there are rules for "llvm" and "cuda", and none for {kind!r}')
    return _for_a_cpu() if kind == "llvm" else _for_a_gpu()


def _for_a_gpu() -> list[ScheduleRule]:
    return [
        ApplyCustomRule(),
        MultiLevelTiling(
            "SSSRRSRS",
            tile_binds=["blockIdx.x", "vthread.x", "threadIdx.x"],
            max_innermost_factor=16,
            vector_load_lens=[1, 2, 4],
            reuse_read=ReuseType("must", [4], "shared"),
            reuse_write=ReuseType("must", [3], "local"),
        ),
        InlineConstantScalars(),
        AutoInline(
            into_producer=True,
            into_consumer=True,
            inline_const_tensor=True,
            disallow_if_then_else=False,
            require_injective=False,
            require_ordered=False,
        ),
        CrossThreadReduction([4, 8, 16, 32, 64, 128, 256, 512]),
        ParallelizeVectorizeUnroll(-1, -1, unroll_max_steps=[0, 16, 64, 512]),
        AutoBind(),
    ]


def _for_a_cpu() -> list[ScheduleRule]:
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


__getattr__, __dir__ = publish(__name__, internal="usual_rules")

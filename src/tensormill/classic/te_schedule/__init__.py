"""TE schedules, which programs know as `te.schedule`.

A schedule only records its steps. `InferBound` works out what each stage must compute where it is
attached, and `ScheduleOps` writes that as scheduled TensorIR for the usual lowering.
"""

from tensormill.base.surface import publish
from tensormill.classic.te_schedule.bounds import InferBound
from tensormill.classic.te_schedule.emit import ScheduleOps
from tensormill.classic.te_schedule.function import SchedulePostProcToPrimFunc, StorageFlatten
from tensormill.classic.te_schedule.intrinsic import TensorIntrin, decl_tensor_intrin
from tensormill.classic.te_schedule.recurrence import ScanOp, scan
from tensormill.classic.te_schedule.relations import Fuse, Singleton, Split
from tensormill.classic.te_schedule.schedule import (
    AutoInlineElemWise,
    AutoInlineInjective,
    Schedule,
    create_schedule,
    default_schedule,
    prescheduled,
)
from tensormill.classic.te_schedule.stage import Stage
from tensormill.tir import Buffer, IterVar

__getattr__, __dir__ = publish(__name__, internal="default_schedule prescheduled")

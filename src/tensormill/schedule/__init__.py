"""Schedules: transformations of a PrimFunc that keep its result."""

from tensormill.base.surface import publish
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.handles import BlockRV, LoopRV
from tensormill.schedule.schedule import ExprRV, Schedule, StmtSRef
from tensormill.schedule.tensor_intrin import TensorIntrin
from tensormill.schedule.trace import Instruction, InstructionKind, Trace

__getattr__, __dir__ = publish(__name__, modules="schedule trace")

"""Schedules: transformations of a PrimFunc that keep its result."""

from tensormill.base.aliases import lazy_names
from tensormill.schedule.error import ScheduleError
from tensormill.schedule.schedule import BlockRV, LoopRV, Schedule
from tensormill.schedule.trace import Instruction, Trace

__getattr__ = lazy_names(__name__)

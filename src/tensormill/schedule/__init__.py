"""Schedules: transformations of a PrimFunc that keep its result."""

from tensormill.schedule.error import ScheduleError
from tensormill.schedule.schedule import BlockRV, LoopRV, Schedule
from tensormill.schedule.trace import Instruction, Trace

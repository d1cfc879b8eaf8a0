"""Tuning a graph that can be run, so that every choice is checked where it will serve."""

from tensormill.meta_schedule.whole_model.bench import Bench
from tensormill.meta_schedule.whole_model.report import KernelReport, TuningReport
from tensormill.meta_schedule.whole_model.tuner import ModelTuner, Search

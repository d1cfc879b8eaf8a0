"""Builders: from a candidate to code that a runner can load."""

from tensormill.base.surface import publish
from tensormill.meta_schedule.builder.builder import (
    Artifact,
    Builder,
    BuilderInput,
    BuilderResult,
    DefaultSchedule,
    PyBuilder,
)
from tensormill.meta_schedule.builder.local_builder import LocalBuilder

create = Builder.create

__getattr__, __dir__ = publish(__name__, internal="Artifact DefaultSchedule")

"""Ready-made intrinsics for `Schedule.tensorize`. Importing a module registers those in it."""

from tensormill.base.surface import publish
from tensormill.schedule.intrinsics import cuda

__getattr__, __dir__ = publish(__name__, modules="cuda")

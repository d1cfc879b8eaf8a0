"""Ready-made intrinsics for `Schedule.tensorize`. Importing a module registers those in it."""

from tensormill.schedule.intrinsics import cuda

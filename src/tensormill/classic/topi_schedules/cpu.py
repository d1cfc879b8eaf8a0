"""`topi.generic`, `topi.x86` and `topi.arm_cpu`."""

from tensormill.classic.topi_schedules import names_for

__getattr__ = names_for("llvm")

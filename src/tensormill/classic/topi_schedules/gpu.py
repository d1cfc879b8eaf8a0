"""`topi.cuda`, `topi.gpu` and `topi.rocm`."""

from tensormill.classic.topi_schedules import names_for

__getattr__ = names_for("cuda")

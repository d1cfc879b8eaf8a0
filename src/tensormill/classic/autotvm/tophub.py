"""TVM's store of tuned logs, which is not needed: every kernel has a fast default."""

from tensormill.classic.absent import absent

__all__ = ["context"]

context = absent("autotvm.tophub.context", "build with no log, or tune and use apply_history_best")

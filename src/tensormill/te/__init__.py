"""Tensor expressions: a tensor is defined by a formula for one of its elements."""

from tensormill.base.aliases import lazy_names
from tensormill.te.evaluate import evaluate
from tensormill.te.prim_func import create_prim_func
from tensormill.te.reduction import max, min, prod, reduce_axis, sum
from tensormill.te.tensor import Tensor, compute, placeholder, scalar, size_var, var

__getattr__ = lazy_names(__name__)

"""Tensor expressions: a tensor is defined by a formula for one of its elements."""

from tensormill.base.surface import publish
from tensormill.te.evaluation import evaluate
from tensormill.te.external import ExternOp, extern, extern_primfunc
from tensormill.te.prim_func import create_prim_func
from tensormill.te.reduction import comm_reducer, max, min, prod, reduce_axis, sum, thread_axis
from tensormill.te.tensor import (
    ComputeOp,
    Operation,
    PlaceholderOp,
    Tensor,
    TensorSlice,
    compute,
    placeholder,
    scalar,
    size_var,
    tag_scope,
    var,
)

__getattr__, __dir__ = publish(__name__, modules="tensor")

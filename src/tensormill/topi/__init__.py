"""The operator library: what each operator computes, written as tensor expressions."""

from tensormill.base.aliases import lazy_names
from tensormill.topi import nn
from tensormill.topi.broadcast import broadcast_to, elementwise
from tensormill.topi.indexing import gather, gather_nd, take
from tensormill.topi.linear_algebra import matmul
from tensormill.topi.packing import pack, unpack
from tensormill.topi.reduction import cumsum, max, mean, min, prod, sum
from tensormill.topi.transform import concatenate, reshape, slice_axis, transpose

__getattr__ = lazy_names(__name__)

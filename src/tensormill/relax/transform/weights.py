"""Recognising a product with constant weights."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from tensormill.relax.expr import Call, Constant
from tensormill.relax.instance import has_instance
from tensormill.relax.op.groups import MatmulOfGroups
from tensormill.relax.op.implementations import WinogradConv2D
from tensormill.relax.op.linear_algebra import Matmul
from tensormill.relax.op.nn.windows import Conv


@dataclass(frozen=True)
class Weights:
    """The second operand of a convolution or of a matmul."""

    array: np.ndarray
    axes: tuple[int, ...]  # that of the output channels, then the others in the order of summation
    output_axis: int  # where the result has its channels
    groups: int = 1
    batch: int = 0  # how many of `axes` come before that of the channels

    @property
    def channels(self) -> int:
        return self.array.shape[self.axes[self.batch]]


def match_weights(call: Call) -> Weights | None:
    if not has_instance(call):
        return None
    match call:
        case Call(args=(_, Constant(array)), attrs=Conv() as conv) if array.size:
            filters, channels, *taps = conv.weight_axes
            axes = (filters, *taps, channels)
            return Weights(array, axes, conv.out_layout.index("C"), conv.groups)
        case Call(args=(data, Constant(array)), attrs=Matmul()) if array.size and array.ndim == 2:
            return Weights(array, (1, 0), data.struct_info.ndim - 1)
        case Call(args=(_, Constant(array), *_), attrs=MatmulOfGroups()):
            return Weights(array, (2, 0, 1), call.struct_info.ndim - 1)
        case Call(args=(_, Constant(array), _), attrs=WinogradConv2D()):
            return Weights(array, (0, 1, 3, 2), 3, batch=2)
    return None


def storage_of(array: np.ndarray) -> Hashable:
    """The same for two views of one memory that have the same elements in the same places."""
    return array.ctypes.data, array.dtype, array.shape, array.strides

"""Padding, and other operators that only move the elements of images."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensormill import te, tir, topi
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.ir.nodes import set_slot
from tensormill.relax.expr import Constant
from tensormill.relax.op.manipulate import KeepingRank
from tensormill.relax.operator import Operator, Order, define_op, moved
from tensormill.relax.struct_info import as_extents
from tensormill.tir import PrimExpr

_CONTINUATIONS = {
    "reflect": topi.nn.reflect_pad,
    "replicate": topi.nn.replicate_pad,
    "circular": topi.nn.circular_pad,
}


@define_op("relax.nn.pad")
class Pad(KeepingRank):
    """`pad_width` is the counts before and after the first axis, and so on. A negative one cuts."""

    pad_width: tuple[PrimExpr, ...]
    pad_mode: str = "constant"
    pad_value: Any = 0.0

    def __post_init__(self) -> None:
        set_slot(self, "pad_width", as_extents(self.pad_width))
        value = self.pad_value
        if isinstance(value, Constant) and value.array.size == 1:
            value = value.array
        value = value.value if isinstance(value, tir.IntImm | tir.FloatImm) else value
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        if not isinstance(value, int | float):
            raise InvalidTypeError(f"pad_value must be a number, not {value!r}")
        set_slot(self, "pad_value", value)

    def compute(self, data: te.Tensor) -> te.Tensor:
        if len(self.pad_width) != 2 * data.ndim:
            raise InvalidValueError(f"pad_width needs two counts for each of the {data.ndim} axes")
        before, after = self.pad_width[::2], self.pad_width[1::2]
        if self.pad_mode == "constant":
            return topi.nn.pad(data, before, after, self.pad_value)
        if self.pad_mode not in _CONTINUATIONS:
            modes = ", ".join(["constant", *_CONTINUATIONS])
            raise InvalidValueError(f"pad_mode is one of {modes}, not {self.pad_mode!r}")
        return _CONTINUATIONS[self.pad_mode](data, before, after)

    def permuted(self, order: Order) -> tuple[Operator, Order]:
        pairs = moved(list(zip(self.pad_width[::2], self.pad_width[1::2])), order)
        return self.replace(pad_width=tuple(count for pair in pairs for count in pair)), order


@define_op("relax.nn.pixel_shuffle")
class PixelShuffle(KeepingRank):
    """`axes` are those of the channels, the rows and the columns."""

    upscale_factor: int
    axes: tuple[int, ...] = (-3, -2, -1)

    def compute(self, data: te.Tensor) -> te.Tensor:
        return topi.nn.pixel_shuffle(data, self.upscale_factor, axes=self.axes)

    def permuted(self, order: Order) -> tuple[Operator, Order]:
        return self.replace(axes=tuple(order[axis] for axis in self.axes)), order


@define_op("relax.nn.batch_flatten")
class BatchFlatten(Operator):
    def compute(self, data: te.Tensor) -> te.Tensor:
        return topi.nn.flatten(data)

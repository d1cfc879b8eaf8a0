"""Softmax and the normalisations."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from tensormill import te, topi
from tensormill.ir.nodes import set_slot
from tensormill.relax.base import StructInfo
from tensormill.relax.operator import Operator, Order, define_op
from tensormill.relax.struct_info import TupleStructInfo
from tensormill.topi.checks import require_one_dtype
from tensormill.topi.reduction import normalize_axes


def _loses_its_rows(axes: Sequence[int], order: Order) -> bool:
    """Whether a reduction along the last axis would no longer run along contiguous elements."""
    last = len(order) - 1
    return last in axes and all(order[axis] != last for axis in axes)


class LikeData(Operator):
    """The result has the shape and the dtype of the first operand."""

    __slots__ = ()

    def vague_struct_info(self, *operands: Any) -> StructInfo:
        return operands[0]


@define_op("relax.nn.softmax")
class Softmax(LikeData):
    axis: int = -1

    def compute(self, data: te.Tensor) -> te.Tensor:
        return topi.nn.softmax(data, self.axis)

    def permuted(self, order: Order) -> tuple[Operator, Order] | None:
        if _loses_its_rows([self.axis % len(order)], order):
            return None
        return self.replace(axis=order[self.axis]), order


@define_op("relax.nn.log_softmax")
class LogSoftmax(Softmax):
    def compute(self, data: te.Tensor) -> te.Tensor:
        return topi.nn.log_softmax(data, self.axis)


@define_op("relax.nn.batch_norm")
class BatchNorm(Operator):
    """The result, and the moving mean and variance. `training` uses the batch's, and moves them."""

    operands_in_layout: ClassVar[int | None] = 1

    axis: int
    epsilon: float = 1e-5
    center: bool = True
    scale: bool = True
    momentum: float = 0.1
    training: bool = True

    def compute(
        self,
        data: te.Tensor,
        gamma: te.Tensor,
        beta: te.Tensor,
        moving_mean: te.Tensor,
        moving_var: te.Tensor,
    ) -> list[te.Tensor]:
        require_one_dtype(data, gamma, beta, moving_mean, moving_var)
        settings = self.axis, self.epsilon, self.center, self.scale, self.training, self.momentum
        return topi.nn.batch_norm(data, gamma, beta, moving_mean, moving_var, *settings)

    def vague_struct_info(self, *operands: Any) -> StructInfo:
        return TupleStructInfo((operands[0], *operands[3:]))

    def permuted(self, order: Order) -> tuple[Operator, Order]:
        return self.replace(axis=order[self.axis]), order


class Norm(LikeData):
    """It takes its statistics along `axes`."""

    __slots__ = ()
    operands_in_layout: ClassVar[int | None] = 1
    if TYPE_CHECKING:
        axes: Any

    def __post_init__(self) -> None:
        axes = self.axes if isinstance(self.axes, Iterable) else [self.axes]
        set_slot(self, "axes", tuple(axes))

    def permuted(self, order: Order) -> tuple[Operator, Order] | None:
        axes = normalize_axes(self.axes, len(order))
        held = [order[axis] for axis in axes]
        if hasattr(self, "channel_axis"):
            return self.replace(axes=held, channel_axis=order[self.channel_axis]), order
        # The weights have the axes in their old order.
        is_refused = held != sorted(held) or _loses_its_rows(axes, order)
        return None if is_refused else (self.replace(axes=held), order)


def _affine(
    norm: Any, data: te.Tensor, gamma: te.Tensor, beta: te.Tensor
) -> tuple[te.Tensor, te.Tensor | None, te.Tensor | None]:
    require_one_dtype(data, gamma, beta)
    return data, gamma if norm.scale else None, beta if norm.center else None


@define_op("relax.nn.layer_norm")
class LayerNorm(Norm):
    axes: Any
    epsilon: float = 1e-5
    center: bool = True
    scale: bool = True

    def compute(self, data: te.Tensor, gamma: te.Tensor, beta: te.Tensor) -> te.Tensor:
        return topi.nn.layer_norm(*_affine(self, data, gamma, beta), self.axes, self.epsilon)


@define_op("relax.nn.rms_norm")
class RMSNorm(Norm):
    axes: Any = -1
    epsilon: float = 1e-5

    def compute(self, data: te.Tensor, weight: te.Tensor) -> te.Tensor:
        require_one_dtype(data, weight)
        return topi.nn.rms_norm(data, weight, self.axes, self.epsilon)


@define_op("relax.nn.group_norm")
class GroupNorm(Norm):
    num_groups: int
    channel_axis: int
    axes: Any
    epsilon: float = 1e-5
    center: bool = True
    scale: bool = True

    def compute(self, data: te.Tensor, gamma: te.Tensor, beta: te.Tensor) -> te.Tensor:
        settings = self.num_groups, self.channel_axis, self.axes, self.epsilon
        _, gain, shift = _affine(self, data, gamma, beta)
        return topi.nn.group_norm(data, gain, shift, *settings)


@define_op("relax.nn.instance_norm")
class InstanceNorm(Norm):
    channel_axis: int
    axes: Any
    epsilon: float = 1e-5
    center: bool = True
    scale: bool = True

    def compute(self, data: te.Tensor, gamma: te.Tensor, beta: te.Tensor) -> te.Tensor:
        settings = self.channel_axis, self.axes, self.epsilon
        return topi.nn.instance_norm(*_affine(self, data, gamma, beta), *settings)

"""Products, windows and normalisations."""

from __future__ import annotations

from collections.abc import Sequence

from tensormill import te, topi
from tensormill.ir import node
from tensormill.relax.operator import Operator, Order, define_op
from tensormill.tir import PrimExpr, op
from tensormill.topi.nn.window import Window, usual_axes


@define_op("relax.matmul")
class Matmul(Operator):
    def compute(self, a: te.Tensor, b: te.Tensor) -> te.Tensor:
        return topi.matrix_product(a, b)


@node
class Windowed(Operator):
    """An operator with a `topi.nn.Window`, whose first operand is best kept channels-last."""

    strides: tuple[int, ...]
    padding: tuple[PrimExpr, ...]
    dilation: tuple[int, ...]
    channels_last: bool = False

    def window_of(self, size: Sequence[PrimExpr], ceil_mode: bool = False) -> Window:
        axes = usual_axes(len(size), self.channels_last)
        return Window(size, self.strides, self.padding, self.dilation, axes, ceil_mode)


@define_op("relax.nn.conv")
class Conv(Windowed):
    groups: int = 1

    def compute(self, data: te.Tensor, weight: te.Tensor) -> te.Tensor:
        return topi.nn.convolve(data, weight, self.window_of(weight.shape[2:]), self.groups)


@node
class Pool(Windowed):
    pool_size: tuple[int, ...] = ()
    ceil_mode: bool = False

    @property
    def window(self) -> Window:
        return self.window_of([op.int64(size) for size in self.pool_size], self.ceil_mode)


@define_op("relax.nn.max_pool")
class MaxPool(Pool):
    def compute(self, data: te.Tensor) -> te.Tensor:
        return topi.nn.max_pool(data, self.window)


@define_op("relax.nn.avg_pool")
class AvgPool(Pool):
    count_include_pad: bool = False

    def compute(self, data: te.Tensor) -> te.Tensor:
        return topi.nn.avg_pool(data, self.window, self.count_include_pad)


@define_op("relax.nn.pad")
class Pad(Operator):
    """Pad with the scalar that is the second operand."""

    before: tuple[PrimExpr, ...]
    after: tuple[PrimExpr, ...]

    def compute(self, data: te.Tensor, value: te.Tensor) -> te.Tensor:
        return topi.nn.pad(data, self.before, self.after, value[[0] * value.ndim])

    def permuted(self, order: Order) -> tuple[Operator, Order]:
        sources = [order.index(axis) for axis in range(len(order))]
        return Pad(
            *(tuple(side[at] for at in sources) for side in (self.before, self.after))
        ), order


@define_op("relax.nn.softmax")
class Softmax(Operator):
    axis: int = -1

    def compute(self, data: te.Tensor) -> te.Tensor:
        return topi.nn.softmax(data, self.axis)

    def permuted(self, order: Order) -> tuple[Operator, Order] | None:
        last = len(order) - 1
        loses_its_rows = self.axis % len(order) == last != order[last]
        return None if loses_its_rows else (self.replace(axis=order[self.axis]), order)


@define_op("relax.nn.log_softmax")
class LogSoftmax(Softmax):
    def compute(self, data: te.Tensor) -> te.Tensor:
        return topi.nn.log_softmax(data, self.axis)


@define_op("relax.nn.layer_norm")
class LayerNorm(Operator):
    axes: tuple[int, ...]
    epsilon: float = 1e-5

    def compute(self, data: te.Tensor, gamma: te.Tensor, beta: te.Tensor) -> te.Tensor:
        return topi.nn.standardize(
            data, self.axes, self.epsilon, lambda x, g, b: x * g + b, gamma, beta
        )

"""Convolutions and pools, which slide a window over one to three spatial axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from tensormill import te, topi
from tensormill.ir import node
from tensormill.ir.nodes import set_slot
from tensormill.relax.base import StructInfo
from tensormill.relax.op.linear_algebra import stated_dtype
from tensormill.relax.operator import Operator, Order, define_op, moved
from tensormill.relax.struct_info import TensorStructInfo, as_extents
from tensormill.tir import PrimExpr, op
from tensormill.topi.checks import require_rank
from tensormill.topi.layout import axes_of
from tensormill.topi.nn.utils import get_pad_tuple
from tensormill.topi.nn.window import Window
from tensormill.topi.utils import for_each_axis, get_const_int

_FOR_EACH_AXIS = {"strides", "dilation", "pool_size", "output_padding"}


class Spatial(Operator):
    """It works on images, whose axes a layout such as "NCHW" names."""

    __slots__ = ()
    rank: ClassVar[int]
    layout_field: ClassVar[str] = "layout"
    operands_in_layout: ClassVar[int | None] = 1

    def __post_init__(self) -> None:
        set_slot(self, self.layout_field, self.input_layout or f"NC{self.letters}")
        if hasattr(self, "out_layout"):
            set_slot(self, "out_layout", self.output_layout)

    @property
    def letters(self) -> str:
        return "DHW"[-self.rank :]

    @property
    def input_layout(self) -> str:
        return getattr(self, self.layout_field)

    @property
    def output_layout(self) -> str:
        return getattr(self, "out_layout", "") or self.input_layout

    def in_layout(self, layout: str) -> Self:
        """The same operator, for an input and a result in `layout`."""
        fields = {self.layout_field, "out_layout"}.intersection(self.__match_args__)
        return self.replace(**dict.fromkeys(fields, layout))

    def permuted(self, order: Order) -> tuple[Operator, Order] | None:
        layout = "".join(moved(self.input_layout, order))
        return self.in_layout(layout), axes_of(layout, self.output_layout)

    def vague_struct_info(self, *operands: Any) -> StructInfo:
        dtype = getattr(self, "out_dtype", None) or operands[0].dtype
        return TensorStructInfo(None, dtype, ndim=self.rank + 2)

    def as_output(self, result: te.Tensor) -> te.Tensor:
        if self.output_layout == self.input_layout:
            return result
        return topi.transpose(result, axes_of(self.input_layout, self.output_layout))


class Windowed(Spatial):
    """`padding` becomes the count before each spatial axis, and then the count after each."""

    __slots__ = ()
    if TYPE_CHECKING:
        strides: Any
        padding: Any
        dilation: Any

    def __post_init__(self) -> None:
        Spatial.__post_init__(self)
        for name in _FOR_EACH_AXIS.intersection(self.__match_args__):
            set_slot(self, name, tuple(map(int, _for_each_axis(self, name))))
        padding = as_extents(self.padding * self.rank if len(self.padding) == 1 else self.padding)
        set_slot(self, "padding", as_extents(get_pad_tuple(padding, [1] * self.rank)))

    def window_of(self, size: Sequence[Any], ceil_mode: bool = False) -> Window:
        axes = axes_of(self.input_layout, f"NC{self.letters}")
        return Window(size, self.strides, self.padding, self.dilation, axes, ceil_mode)


def _for_each_axis(operator: Spatial, name: str) -> tuple[Any, ...]:
    given = getattr(operator, name)
    each = given[0] if isinstance(given, tuple | list) and len(given) == 1 else given
    return for_each_axis(each, operator.rank, name)


class Convolution(Windowed):
    __slots__ = ()
    layout_field: ClassVar[str] = "data_layout"
    weight_letters: ClassVar[str] = "OI"
    if TYPE_CHECKING:
        kernel_layout: str
        out_dtype: str | None

    def __post_init__(self) -> None:
        Windowed.__post_init__(self)
        set_slot(self, "kernel_layout", self.kernel_layout or self.weight_letters + self.letters)
        set_slot(self, "out_dtype", stated_dtype(self.out_dtype))

    @property
    def weight_axes(self) -> tuple[int, ...]:
        """Where the weights have each of `weight_letters`, and each spatial axis."""
        return axes_of(self.kernel_layout, self.weight_letters + self.letters)

    def window_for(self, weight: te.Tensor) -> Window:
        require_rank(weight, self.rank + 2, self.rank + 2, "the weights")
        return self.window_of([weight.shape[axis] for axis in self.weight_axes[2:]])

    def permuted(self, order: Order) -> None:
        """Its layout decides its speed, so it is chosen and not inherited."""


@node
class Conv(Convolution):
    strides: Any = 1
    padding: tuple[PrimExpr, ...] = (op.int64(0),)
    dilation: Any = 1
    groups: int = 1
    data_layout: str = ""
    kernel_layout: str = ""
    out_layout: str = ""
    out_dtype: str | None = None

    def compute(self, data: te.Tensor, weight: te.Tensor) -> te.Tensor:
        settings = self.window_for(weight), self.groups, self.weight_axes, self.out_dtype
        return self.as_output(topi.nn.convolve(data, weight, *settings))


@node
class ConvTranspose(Convolution):
    weight_letters: ClassVar[str] = "IO"

    strides: Any = 1
    padding: tuple[PrimExpr, ...] = (op.int64(0),)
    output_padding: Any = 0
    dilation: Any = 1
    groups: int = 1
    data_layout: str = ""
    kernel_layout: str = ""
    out_layout: str = ""
    out_dtype: str | None = None

    def compute(self, data: te.Tensor, weight: te.Tensor) -> te.Tensor:
        return self.summed(data, weight, in_phases=True)

    def summed(self, data: te.Tensor, weight: te.Tensor, in_phases: bool) -> te.Tensor:
        settings = self.output_padding, self.groups, self.weight_axes, self.out_dtype, in_phases
        window = self.window_for(weight)
        return self.as_output(topi.nn.convolve_transposed(data, weight, window, *settings))


@node
class Pool(Windowed):
    pool_size: Any = 1
    strides: Any = 1
    padding: tuple[PrimExpr, ...] = (op.int64(0),)
    dilation: Any = 1
    ceil_mode: bool = False
    count_include_pad: bool = False
    layout: str = ""
    out_layout: str = ""

    @property
    def window(self) -> Window:
        return self.window_of(as_extents(self.pool_size), bool(self.ceil_mode))


@node
class MaxPool(Pool):
    def compute(self, data: te.Tensor) -> te.Tensor:
        return self.as_output(topi.nn.max_pool(data, self.window))


@node
class AvgPool(Pool):
    def compute(self, data: te.Tensor) -> te.Tensor:
        return self.as_output(topi.nn.avg_pool(data, self.window, self.count_include_pad))


@node
class AdaptiveAvgPool(Spatial):
    """Without `output_size`, the size stays as it is."""

    output_size: Any = None
    layout: str = ""
    out_layout: str = ""

    def __post_init__(self) -> None:
        Spatial.__post_init__(self)
        if self.output_size is not None:
            sizes = map(get_const_int, _for_each_axis(self, "output_size"))
            set_slot(self, "output_size", tuple(sizes))

    def compute(self, data: te.Tensor) -> te.Tensor:
        require_rank(data, self.rank + 2, self.rank + 2, "the input")
        size = self.output_size or [
            data.shape[a] for a in axes_of(self.layout, f"NC{self.letters}")[2:]
        ]
        pools = topi.nn.adaptive_pool1d, topi.nn.adaptive_pool, topi.nn.adaptive_pool3d
        return self.as_output(pools[self.rank - 1](data, size, "avg", self.layout))


def for_each_rank(base: Any, name: str) -> dict[int, Any]:
    """The operators `name.format(rank)`, by the number of their spatial axes."""

    def define(rank: int) -> Any:
        namespace = {"rank": rank, "__module__": base.__module__}
        kind: Any = type(f"{base.__name__}{rank}D", (base,), namespace)
        return define_op(name.format(rank))(kind)

    return {rank: define(rank) for rank in (1, 2, 3)}


CONVS = for_each_rank(Conv, "relax.nn.conv{}d")
TRANSPOSED_CONVS = for_each_rank(ConvTranspose, "relax.nn.conv{}d_transpose")
ADAPTIVE_AVG_POOLS = for_each_rank(AdaptiveAvgPool, "relax.nn.adaptive_avg_pool{}d")
MAX_POOLS = for_each_rank(MaxPool, "relax.nn.max_pool{}d")
AVG_POOLS = for_each_rank(AvgPool, "relax.nn.avg_pool{}d")

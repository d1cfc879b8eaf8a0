"""Operators that sample images between their pixels."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar

from tensormill import te, topi
from tensormill.base.errors import InvalidValueError
from tensormill.ir import node
from tensormill.ir.nodes import set_slot
from tensormill.relax.base import StructInfo
from tensormill.relax.op.linear_algebra import stated_dtype
from tensormill.relax.op.nn.windows import Spatial, for_each_rank
from tensormill.relax.operator import Operator, Order, Shape, define_op, operator_functions
from tensormill.relax.struct_info import TensorStructInfo
from tensormill.topi.checks import normalize_axis, require_rank
from tensormill.topi.image import Sampling, resize_axes
from tensormill.topi.layout import axes_of


@node
class Resize(Spatial):
    """See `topi.image.resize2d`. One `size` is for all the spatial axes."""

    roi: Any = None
    layout: str = ""
    method: str = "linear"
    coordinate_transformation_mode: str = "half_pixel"
    rounding_method: str = "round"
    cubic_alpha: float = -0.75
    cubic_exclude: int = 0
    extrapolation_value: float = 0.0
    out_dtype: str | None = None

    def __post_init__(self) -> None:
        Spatial.__post_init__(self)
        roi = self.roi if isinstance(self.roi, Iterable) else [self.roi or 0] * 2 * self.rank
        set_slot(self, "roi", tuple(float(getattr(each, "value", each)) for each in roi))
        set_slot(self, "out_dtype", stated_dtype(self.out_dtype))

    def compute(self, data: te.Tensor, size: Shape) -> te.Tensor:
        require_rank(data, self.rank + 2, self.rank + 2, "the input")
        axes = axes_of(self.layout, f"NC{self.letters}")[2:]
        sizes = size * self.rank if len(size) == 1 else size
        return resize_axes(data, axes, sizes, self.roi, _sampling(self), None, self.out_dtype)


RESIZES = for_each_rank(Resize, "relax.image.resize{}d")


@define_op("relax.image.resize_axes")
class ResizeAxes(Operator):
    """ONNX's more general resize; see `topi.image.resize_axes`."""

    axes: tuple[int, ...]
    roi: tuple[float, ...]
    numerators: tuple[int, ...] = ()  # of the scales
    denominators: tuple[int, ...] = ()
    method: str = "linear"
    coordinate_transformation_mode: str = "half_pixel"
    rounding_method: str = "round_prefer_floor"
    cubic_alpha: float = -0.75
    cubic_exclude: int = 0
    extrapolation_value: float = 0.0
    antialias: bool = False

    def compute(self, data: te.Tensor, size: Shape) -> te.Tensor:
        axes = [normalize_axis(axis, data.ndim) for axis in self.axes]
        scales = list(zip(self.numerators, self.denominators))
        if len(set(axes)) != len(axes) or len(scales) not in (0, len(axes)):
            raise InvalidValueError("the axes must differ, and each have a scale if any has")
        sampling = replace(_sampling(self), antialias=self.antialias, keeps_unscaled=True)
        return resize_axes(data, axes, size, self.roi, sampling, scales)

    def permuted(self, order: Order) -> tuple[Operator, Order]:
        return self.replace(axes=tuple(order[axis] for axis in self.axes)), order


def _sampling(resize: Resize | ResizeAxes) -> Sampling:
    finding = resize.method, resize.coordinate_transformation_mode, resize.rounding_method
    return Sampling(*finding, resize.cubic_alpha, resize.cubic_exclude, resize.extrapolation_value)


@define_op("relax.image.grid_sample")
class GridSample(Spatial):
    """`grid` is (batch, rows, columns, 2), and holds x and then y. -1 and 1 are the edges.

    The layouts "NCW" and "NCDHW" are for one and for three spatial axes.
    """

    rank: ClassVar[int] = 2

    method: str = "bilinear"
    layout: str = "NCHW"
    padding_mode: str = "zeros"
    align_corners: bool = False

    def compute(self, data: te.Tensor, grid: te.Tensor) -> te.Tensor:
        require_rank(grid, len(self.layout), len(self.layout), "the grid")
        coordinates = topi.transpose(grid, (0, grid.ndim - 1, *range(1, grid.ndim - 1)))
        settings = self.method, self.layout, self.padding_mode, self.align_corners
        return topi.image.grid_sample(data, coordinates, *settings)

    def vague_struct_info(self, *operands: Any) -> StructInfo:
        return TensorStructInfo(None, operands[0].dtype, ndim=len(self.layout))


__getattr__ = operator_functions("relax.image.")[0]
__all__ = ["grid_sample", "resize1d", "resize2d", "resize3d"]  # noqa: F822, `__getattr__` makes them

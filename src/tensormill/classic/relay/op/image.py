"""Operators that sample images between their pixels."""

from __future__ import annotations

from typing import Any

from tensormill import topi
from tensormill.base.aliases import lazy_names
from tensormill.classic.relay.lacking import SAMPLERS
from tensormill.classic.relay.op.table import (
    Entry,
    Sizes,
    Tensor,
    computes,
    reads,
    sizes_of,
    translates,
)
from tensormill.relax.op.image import RESIZES

__all__ = ["grid_sample", "resize1d", "resize2d", "resize3d"]


def _resize(rank: int) -> Entry:
    @translates(f"image.resize{rank}d")
    def resize(
        data: Tensor,
        size: Sizes,
        roi: Any = None,
        layout: str = "NC" + "DHW"[-rank:],
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        cubic_alpha: float = -0.5,
        cubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: str | None = None,
    ) -> Any:
        mode = coordinate_transformation_mode
        rounding = rounding_method or ("round" if mode == "align_corners" else "floor")
        rest = cubic_alpha, cubic_exclude, extrapolation_value, out_dtype
        return RESIZES[rank](roi, layout, method, mode, rounding, *rest)(data, size)

    reads(RESIZES[rank].op.name)(lambda operator, data, size: resize(data, size, **operator))
    return resize


resize1d, resize2d, resize3d = map(_resize, (1, 2, 3))


@reads("relax.image.resize_axes")
def _(operator: Any, data: Any, size: Any) -> Any:
    """It is Relay's if it changes just the spatial axes, by the ratios of their extents."""
    old, rank = sizes_of(data)[2:], len(size)
    if operator.axes != tuple(range(2, 2 + rank)) or rank not in RESIZES or len(old) != rank:
        return None
    scales = zip(old, size, operator.numerators, operator.denominators)
    if operator.antialias or any(before in (None, after) for before, after in zip(old, size)):
        return None
    if any(before * up != after * down for before, after, up, down in scales):
        return None
    general = "axes", "numerators", "denominators", "antialias"
    settings = {key: value for key, value in dict(operator).items() if key not in general}
    return (resize1d, resize2d, resize3d)[rank - 1](data, size, **settings)


@computes("image.grid_sample")
def grid_sample(
    data: Tensor,
    grid: Tensor,
    method: str = "bilinear",
    layout: str = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Any:
    """`grid` is (batch, 2, rows, columns), and holds x and then y."""
    return topi.image.grid_sample(data, grid, method, layout, padding_mode, align_corners)


globals().update(SAMPLERS)
__getattr__ = lazy_names(__name__)

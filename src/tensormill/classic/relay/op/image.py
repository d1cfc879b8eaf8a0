"""Operators that sample images between their pixels."""

from __future__ import annotations

from typing import Any

from tensormill import topi
from tensormill.base.aliases import lazy_names
from tensormill.classic.relay.lacking import SAMPLERS
from tensormill.classic.relay.op.table import (
    Entry,
    Tensor,
    computes,
    reads,
    translates,
)
from tensormill.relax.op.image import RESIZES


def _resize(rank: int) -> Entry:
    @translates(f"image.resize{rank}d")
    def resize(
        data: Tensor,
        size: Any,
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

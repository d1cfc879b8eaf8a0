"""Convolutions, pools and resampling."""

import math
from typing import Any

from fuzz.graphs.builder import Builder, require
from fuzz.graphs.graph import Tensor
from fuzz.graphs.steps.layers import scale_for

_MOST_FOR_LOOPS = 1000  # the reference has loops in Python for pools and resampling
_COORDINATES = "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"


def window(g: Builder, x: Tensor, may_dilate: bool = True) -> dict[str, Any]:
    """The attributes of a window that fits in every run."""
    require(3 <= x.rank <= 5 and all(map(x.least, range(1, x.rank))))
    axes: list[tuple[int, ...]] = []
    is_square = g.chance(0.5)
    for axis in range(2, x.rank):
        if not (axes and is_square):
            size, stride = g.one_of(1, 2, 3, 3, 3, 5 if x.rank < 5 else 2), g.one_of(1, 1, 1, 2, 3)
            dilation = g.one_of(1, 1, 1, 2) if may_dilate else 1
            ends = g.one_of([0, 0], [size // 2] * 2, g.r.choices(range(size), k=2))
        if x.least(axis) + sum(ends) <= (size - 1) * dilation:
            dilation, ends = 1, [size // 2] * 2
        axes.append((size, stride, dilation, *ends))
    sizes, strides, dilations, before, after = map(list, zip(*axes))
    settings = {"kernel_shape": sizes, "strides": strides}
    if max(dilations) > 1:
        return settings | {"dilations": dilations, "pads": before + after}
    if g.chance(0.15):
        return settings | {"auto_pad": g.one_of("SAME_UPPER", "SAME_LOWER")}
    return settings | {"pads": before + after}


def filters_for(g: Builder, x: Tensor) -> tuple[int, int, int]:
    """The groups, the filters, and the channels that each filter sees."""
    channels = x.least(1)
    require(x.shape[1] == channels)
    divisors = [n for n in range(1, channels + 1) if channels % n == 0]
    groups = g.one_of(1, 1, channels, g.r.choice(divisors))
    return (
        groups,
        groups * (g.size(37) if groups == 1 else g.one_of(1, 1, 2, 3)),
        channels // groups,
    )


def convolved(g: Builder, x: Tensor, groups: int, filters: int, **settings: Any) -> Tensor:
    shape = filters, x.least(1) // groups, *settings["kernel_shape"]
    weights = g.weights(shape, x.dtype, scale_for(math.prod(shape[1:])))
    return g.Conv(x, weights, g.maybe(g.weights([filters], x.dtype)), group=groups, **settings)


def conv(g: Builder, x: Tensor) -> Tensor:
    settings = window(g, x)
    return convolved(g, x, *filters_for(g, x)[:2], **settings)


def conv_transpose(g: Builder, x: Tensor) -> Tensor:
    require(x.size < _MOST_FOR_LOOPS)
    settings, (groups, filters, depth) = window(g, x), filters_for(g, x)
    shape = depth * groups, min(filters // groups, 8), *settings["kernel_shape"]
    extra = g.maybe([g.r.randrange(stride) for stride in settings["strides"]])
    bias = g.maybe(g.weights([shape[1] * groups], x.dtype))
    weights = g.weights(shape, x.dtype, scale_for(depth))
    return g.ConvTranspose(x, weights, bias, group=groups, output_padding=extra, **settings)


def pool(g: Builder, x: Tensor) -> Tensor:
    require(x.size < _MOST_FOR_LOOPS * 2)
    settings = window(g, x)
    if "pads" in settings:
        settings["ceil_mode"] = g.usually(None, 1)
    return g.one_way(
        lambda: g.MaxPool(x, **settings),
        lambda: g.MaxPool(x, **settings),
        lambda: g.MaxPool(x, storage_order=g.maybe(1), results=2, **settings)[0],
        lambda: g.AveragePool(x, count_include_pad=g.maybe(1), **settings),
        lambda: g.AveragePool(x, count_include_pad=g.maybe(1), **settings),
        lambda: g.LpPool(x, p=g.maybe(1, 3), **settings),
    )()


def global_pool(g: Builder, x: Tensor) -> Tensor:
    require(x.rank >= 3 and all(map(x.least, range(2, x.rank))))
    return g.add(g.one_of("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"), x)


def resize(g: Builder, x: Tensor) -> Tensor:
    require(x.rank in (3, 4) and min(array.size for array in x.arrays) > 0)
    require(x.size < _MOST_FOR_LOOPS / 2 and x.dtype.kind == "f")
    scales = [1.0, 1.0, *(g.one_of(2.0, 2.0, 0.5, 1.0, 1.5, 3.0, 0.75) for _ in x.shape[2:])]
    mode = g.maybe("linear", "linear", "cubic")
    if g.opset < 11:
        return g.add("Resize" if g.opset == 10 else "Upsample", x, scales=scales, mode=mode)
    settings = {
        "mode": mode,
        "coordinate_transformation_mode": g.maybe(*_COORDINATES),
        "nearest_mode": None if mode else g.maybe("floor", "ceil", "round_prefer_ceil"),
        "exclude_outside": g.maybe(1) if mode == "cubic" else None,
        "antialias": g.usually(None, 1) if mode else None,
    }
    empty = g.literal([], "float32") if g.opset < 13 else None
    if g.chance(0.6):
        return g.Resize(x, empty, scales, **settings)
    sizes = g.sizes([*x.shape[:2], *(g.size(9) for _ in x.shape[2:])])
    return g.Resize(x, empty, empty, sizes, **settings)


def sample(g: Builder, x: Tensor) -> Tensor:
    require(x.rank == 4 and min(array.size for array in x.arrays) > 0 and x.size < _MOST_FOR_LOOPS)
    if g.chance(0.3):
        corners = g.between((3, 4), x.dtype, 0, 2)
        boxes = g.Add(corners, [0, 0, 2, 2])
        sizes = {"output_height": g.size(3), "output_width": g.size(3)}
        return g.RoiAlign(x, boxes, [0, 0, 0], sampling_ratio=g.maybe(2), **sizes)
    grid = g.between((x.shape[0], g.size(3), g.size(4), 2), x.dtype, -1.3, 1.3)
    mode = g.maybe("nearest", "cubic" if g.opset >= 20 else "bicubic")
    padding = g.maybe("border", "reflection")
    return g.GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=g.maybe(1))


STEPS = {conv: 12, conv_transpose: 5, pool: 9, global_pool: 2, resize: 10, sample: 4}

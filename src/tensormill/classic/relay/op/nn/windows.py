"""Convolutions and pools."""

from __future__ import annotations

from typing import Any

from tensormill import tir, topi
from tensormill.base.errors import InvalidValueError
from tensormill.classic.relay.expr import Expr
from tensormill.classic.relay.op.table import (
    TO_RELAX,
    Entry,
    OpPattern,
    Tensor,
    computes,
    extents_of,
    mirrors,
    reads,
    sizes_of,
    translates,
)
from tensormill.ir import Op
from tensormill.relax import op as ops
from tensormill.relax.op.manipulate import Reshape
from tensormill.topi.layout import axes_of
from tensormill.topi.nn.utils import get_pad_tuple
from tensormill.topi.reduction import normalize_axes
from tensormill.topi.utils import for_each_axis

FUSABLE = OpPattern.OUT_ELEMWISE_FUSABLE
_FOR_EACH_AXIS = (
    "strides",
    "dilation",
    "kernel_size",
    "pool_size",
    "output_padding",
    "output_size",
)


def _for_rank(rank: int) -> Any:
    def tidy(given: dict[str, Any]) -> dict[str, Any]:
        names = (key for key in _FOR_EACH_AXIS if given.get(key) not in (None, ()))
        new: dict[str, Any] = {key: for_each_axis(given[key], rank, key) for key in names}
        if "padding" in given:
            each = given["padding"]
            each = each[0] if isinstance(each, tuple) and len(each) == 1 else each
            new["padding"] = tuple(map(int, get_pad_tuple(each, [1] * rank)))
        return new | ({"out_dtype": ""} if given.get("out_dtype", "") is None else {})

    return tidy


def _filters(attrs: Any, data: Any, weight: Any) -> list[Any]:
    """The shape of the weights, as far as `channels` and `kernel_size` tell it."""
    layout, spatial = attrs.kernel_layout, [x for x in "DHW" if x in attrs.kernel_layout]
    if not (layout + attrs.data_layout).isalpha() or len(data) != len(attrs.data_layout):
        return [None]  # the operator itself says what is wrong
    inputs, outputs = data[axes_of(attrs.data_layout, "NC" + "".join(spatial))[1]], attrs.channels
    if "output_padding" in attrs.keys():  # noqa: SIM118
        sizes = {"I": inputs, "O": outputs and outputs // attrs.groups}
    elif weight and _multiplier(attrs, data, weight) > 1:
        sizes = {"O": inputs, "I": outputs and outputs // attrs.groups}
    else:
        sizes = {"O": outputs, "I": inputs // attrs.groups}
    sizes |= dict(zip(spatial, attrs.kernel_size or ()))
    return [[sizes.get(letter) for letter in layout]]


def _multiplier(attrs: Any, data: Any, weight: Any) -> int:
    """Depthwise weights may have the channels on "O", and the results of each on "I"."""
    layouts = attrs["data_layout"], attrs["kernel_layout"]
    if attrs["groups"] == 1 or [len(data), len(weight)] != list(map(len, layouts)):
        return 1
    named = dict(zip(layouts[0], data)) | dict(zip(layouts[1], weight))
    channels, outputs, each = (tir.op.const_int(named.get(letter, 0)) for letter in "COI")
    return each or 1 if channels == outputs == attrs["groups"] else 1


def _described(operator: Any, data: Expr, weight: Expr) -> dict[str, Any]:
    first, second, *window = (sizes_of(weight)[axis] for axis in operator.weight_axes)
    channels = first if operator.weight_letters == "OI" else second and second * operator.groups
    kernel_size = None if None in window else window
    return {"channels": channels, "kernel_size": kernel_size, **_out_layout(operator)}


def _out_layout(operator: Any, *operands: Expr) -> dict[str, Any]:
    return {"out_layout": ""} if operator.out_layout == operator.input_layout else {}


def _convolutions(rank: int) -> tuple[Entry, Entry]:
    letters, name = "DHW"[-rank:], f"nn.conv{rank}d"
    options: dict[str, Any] = {"weights": _filters, "tidy": _for_rank(rank), "describe": _described}

    @mirrors(name, FUSABLE, **options)
    def conv(
        data: Tensor,
        weight: Tensor,
        strides: Any = (1,) * rank,
        padding: Any = (0,) * rank,
        dilation: Any = (1,) * rank,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: Any = None,
        data_layout: str = f"NC{letters}",
        kernel_layout: str = f"OI{letters}",
        out_layout: str = "",
        out_dtype: str = "",
    ) -> None: ...

    @mirrors(f"{name}_transpose", FUSABLE, **options)
    def transposed(
        data: Tensor,
        weight: Tensor,
        strides: Any = (1,) * rank,
        padding: Any = (0,) * rank,
        dilation: Any = (1,) * rank,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: Any = None,
        data_layout: str = f"NC{letters}",
        kernel_layout: str = f"IO{letters}",
        out_layout: str = "",
        output_padding: Any = (0,) * rank,
        out_dtype: str = "",
    ) -> None: ...

    mirrored = Op.get(name).get_attr(TO_RELAX)

    def with_multiplier(data: Any, weight: Any, **given: Any) -> Any:
        if _multiplier(given, extents_of(data), extents_of(weight)) > 1:
            weight = ops.permute_dims(weight, axes_of(given["kernel_layout"], f"OI{letters}"))
            channels, each, *window = extents_of(weight)
            weight = Reshape()(weight, [channels * each, 1, *window])
            given["kernel_layout"] = f"OI{letters}"
        return mirrored(data, weight, **given)

    Op.get(name).set_attr(TO_RELAX, with_multiplier, 12)
    return conv, transposed


def _pools(rank: int) -> tuple[Entry, Entry]:
    options: dict[str, Any] = {"tidy": _for_rank(rank), "describe": _out_layout}

    @mirrors(f"nn.max_pool{rank}d", FUSABLE, fixed={"count_include_pad": False}, **options)
    def max_pool(
        data: Tensor,
        pool_size: Any = (1,) * rank,
        strides: Any = (1,) * rank,
        dilation: Any = (1,) * rank,
        padding: Any = (0,) * rank,
        layout: str = "NC" + "DHW"[-rank:],
        out_layout: str = "",
        ceil_mode: bool = False,
    ) -> None: ...

    @mirrors(f"nn.avg_pool{rank}d", FUSABLE, **options)
    def avg_pool(
        data: Tensor,
        pool_size: Any = (1,) * rank,
        strides: Any = (1,) * rank,
        dilation: Any = (1,) * rank,
        padding: Any = (0,) * rank,
        layout: str = "NC" + "DHW"[-rank:],
        out_layout: str = "",
        ceil_mode: bool = False,
        count_include_pad: bool = False,
    ) -> None: ...

    return max_pool, avg_pool


def _require_one_layout(layout: str, out_layout: str) -> None:
    if out_layout not in ("", layout):
        raise InvalidValueError(f"the result has the layout {layout}, and not {out_layout}")


def _adaptive_pools(rank: int) -> tuple[Entry, Entry]:
    usual, tidy = "NC" + "DHW"[-rank:], _for_rank(rank)

    @computes(f"nn.adaptive_max_pool{rank}d", FUSABLE, tidy=tidy)
    def max_pool(
        data: Tensor, output_size: Any = None, layout: str = usual, out_layout: str = ""
    ) -> Any:
        _require_one_layout(layout, out_layout)
        size = output_size or [data.shape[axis] for axis in axes_of(layout, usual)[2:]]
        pools = topi.nn.adaptive_pool1d, topi.nn.adaptive_pool, topi.nn.adaptive_pool3d
        return pools[rank - 1](data, size, "max", layout)

    @mirrors(f"nn.adaptive_avg_pool{rank}d", FUSABLE, tidy=tidy, describe=_out_layout)
    def avg_pool(
        data: Tensor, output_size: Any = None, layout: str = usual, out_layout: str = ""
    ) -> None: ...

    return max_pool, avg_pool


def _global_pool(kind: str, reduction: str, rank: int) -> Entry:
    usual = "NC" + "DHW"[-rank:]

    @translates(f"nn.global_{kind}_pool{rank}d", FUSABLE)
    def pool(data: Tensor, layout: str = usual, out_layout: str = "") -> Any:
        _require_one_layout(layout, out_layout)
        if data.struct_info.ndim != len(usual):
            raise InvalidValueError(f"the input must have the {len(usual)} axes {layout}")
        return getattr(ops, reduction)(data, sorted(axes_of(layout, usual)[2:]), True)

    @reads(f"relax.{reduction}", is_special=True)
    def _(operator: Any, data: Expr) -> Any:
        axes = sorted(normalize_axes(operator.axis, len(sizes_of(data))))
        is_pool = rank == 2 and operator.keepdims and len(sizes_of(data)) == 4
        return pool(data) if is_pool and axes == [2, 3] else None

    return pool


(conv1d, conv1d_transpose), (conv2d, conv2d_transpose) = map(_convolutions, (1, 2))
conv3d, conv3d_transpose = _convolutions(3)
(max_pool1d, avg_pool1d), (max_pool2d, avg_pool2d), (max_pool3d, avg_pool3d) = map(
    _pools, (1, 2, 3)
)
adaptive_max_pool1d, adaptive_avg_pool1d = _adaptive_pools(1)
adaptive_max_pool2d, adaptive_avg_pool2d = _adaptive_pools(2)
adaptive_max_pool3d, adaptive_avg_pool3d = _adaptive_pools(3)
global_max_pool1d, global_max_pool2d, global_max_pool3d = (
    _global_pool("max", "max", n) for n in (1, 2, 3)
)
global_avg_pool1d, global_avg_pool2d, global_avg_pool3d = (
    _global_pool("avg", "mean", n) for n in (1, 2, 3)
)

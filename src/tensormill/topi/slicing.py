"""Parts of a tensor at regular steps."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tensormill import te
from tensormill.base.errors import InvalidValueError
from tensormill.tir import PrimExpr, op
from tensormill.topi.checks import as_extent, is_proved, normalize_axis, operator, require
from tensormill.topi.tag import INJECTIVE
from tensormill.topi.utils import get_const_int


def _sliced(data: te.Tensor, slices: Mapping[int, tuple[Any, Any, int]], name: str) -> te.Tensor:
    """`slices` has the first index, the count and the step of some axes."""

    def element(*at: PrimExpr) -> PrimExpr:
        return data[
            [slices[a][0] + i * slices[a][2] if a in slices else i for a, i in enumerate(at)]
        ]

    shape = [as_extent(slices[a][1]) if a in slices else n for a, n in enumerate(data.shape)]
    return te.compute(shape, element, name)


@operator(INJECTIVE)
def slice_axis(
    data: te.Tensor, axis: int, first: PrimExpr, count: PrimExpr, step: int
) -> te.Tensor:
    """`count` elements along `axis`, from `first` on. They must lie inside `data`."""
    return _sliced(data, {normalize_axis(axis, data.ndim): (first, count, step)}, "slice")


@operator(INJECTIVE)
def strided_slice(
    a: te.Tensor,
    begin: Sequence[Any],
    end: Sequence[Any],
    strides: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
    assume_inbound: bool = True,
) -> te.Tensor:
    """Python's slices. With `slice_mode="size"`, `end` holds counts, and -1 is all the rest."""
    if slice_mode not in ("end", "size"):
        raise InvalidValueError(f'slice_mode is "end" or "size", not {slice_mode!r}')
    bounds = list(itertools.zip_longest(begin, end, strides or ()))
    chosen = [
        normalize_axis(axis, a.ndim) for axis in (range(len(bounds)) if axes is None else axes)
    ]
    if len(set(chosen)) != len(chosen) or len(chosen) != len(bounds):
        raise InvalidValueError(
            f"the axes {axes} must name one axis for each slice, and none twice"
        )
    slices = {}
    for axis, (start, stop, stride) in zip(chosen, bounds):
        step = 1 if stride is None or slice_mode == "size" else get_const_int(stride)
        if step == 0:
            raise InvalidValueError("the stride of a slice must not be 0")
        extent = a.shape[axis]
        ends = (op.const(0, extent.dtype), extent) if step > 0 else (extent - 1, op.const(-1))
        first = ends[0] if start is None else _clamped(op.convert(start), extent, step)
        if slice_mode == "size" and stop is not None:
            stop = op.select(op.convert(stop) < 0, extent, first + stop)
        last = ends[1] if stop is None else _clamped(op.convert(stop), extent, step)
        distance = last - first if step > 0 else first - last
        slices[axis] = (first, op.ceildiv(distance, abs(step)), step)
    return _sliced(a, slices, "T_strided_slice")


def _clamped(bound: PrimExpr, extent: PrimExpr, step: int) -> PrimExpr:
    """A bound of a slice as an index; it may lie one step past the last element."""
    low, high = (0, extent) if step > 0 else (-1, extent - 1)
    from_start, from_end = op.min(bound, high), op.max(bound + extent, low)
    return from_start if is_proved(bound >= 0) else op.select(bound < 0, from_end, from_start)


@operator(INJECTIVE)
def split(ary: te.Tensor, indices_or_sections: Any, axis: int = 0) -> list[te.Tensor]:
    """So many equal parts, or the parts between these indices."""
    axis = normalize_axis(axis, ary.ndim)
    extent = ary.shape[axis]
    if isinstance(indices_or_sections, Iterable):
        cuts = [op.const(0, extent.dtype), *map(op.convert, indices_or_sections), extent]
    else:
        count = get_const_int(indices_or_sections)
        divides = extent % count == 0 if count > 0 else op.const(False)
        require(divides, "an axis of size {0} does not split into {1} equal parts", extent, count)
        cuts = [extent // count * at for at in range(count + 1)]
    parts = []
    for start, stop in itertools.pairwise(cuts):
        message = "cannot split an axis of size {0} from {1} to {2}"
        require(start <= stop, message, extent, start, stop)
        parts.append(_sliced(ary, {axis: (start, stop - start, 1)}, "T_split"))
    return parts


@operator(INJECTIVE)
def flip(a: te.Tensor, axis: int = 0) -> te.Tensor:
    axis = normalize_axis(axis, a.ndim)
    return _sliced(a, {axis: (a.shape[axis] - 1, a.shape[axis], -1)}, "T_reverse_sequence")

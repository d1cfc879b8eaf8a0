"""The gradients of convolutions and pools, for exported programs that hold a backward pass.

These are written in PyTorch, in terms of forward operators, and take the arguments of each schema.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

aten = torch.ops.aten


def _for_each_axis(values: Sequence[int], rank: int) -> list[int]:
    return list(values) * rank if len(values) == 1 else list(values)


def _cropped(x: Tensor, firsts: Sequence[int], sizes: Sequence[int]) -> Tensor:
    """`sizes` elements of the last axes from `firsts` on, with zeros where they end sooner."""
    axes = zip(firsts, sizes, x.shape[-len(sizes) :])
    pairs = [(-first, first + size - extent) for first, size, extent in axes]
    return functional.pad(x, [count for pair in reversed(pairs) for count in pair])


def convolution_backward(
    grad: Tensor, x: Tensor, weight: Tensor, bias_sizes: Any, *settings: Any
) -> tuple[Tensor | None, ...]:
    *window, is_transposed, _, groups, is_wanted = settings
    zeros = [0] * (rank := weight.ndim - 2)
    strides, padding, dilation = (_for_each_axis(each, rank) for each in window)

    def of_input() -> Tensor:
        own, cut = (padding, zeros) if is_transposed else (zeros, padding)
        opposite = strides, own, dilation, not is_transposed, zeros, groups
        return _cropped(aten.convolution(grad, weight, None, *opposite), cut, x.shape[2:])

    def of_weight() -> Tensor:
        """The smaller image slides over the larger, and the batch takes the place of channels."""
        larger, smaller = (grad, x) if is_transposed else (x, grad)
        images = larger.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
        swapped = dilation, padding, strides, False, zeros, groups
        taps = aten.convolution(images, smaller.transpose(0, 1), None, *swapped)
        return _cropped(taps.transpose(0, 1), zeros, weight.shape[2:])

    def of_bias() -> Tensor:
        return grad.sum([0, *range(2, grad.ndim)])

    results = of_input, of_weight, of_bias
    return tuple(result() if wanted else None for result, wanted in zip(results, is_wanted))


def max_pool_backward(rank: int, grad: Tensor, x: Tensor, *settings: Any) -> Tensor:
    places, zeros = settings[-1].flatten(-rank), grad.new_zeros(x.shape).flatten(-rank)
    return zeros.scatter_add(-1, places, grad.flatten(-rank)).view(x.shape)


def _spread(grad: Tensor, axis: int, starts: Tensor, ends: Tensor, taps: int, size: int) -> Tensor:
    """Add each element along `axis` to those of its window, which has at most `taps` places."""
    places = starts[:, None] + torch.arange(taps)
    # What lies outside goes to one more place, which is dropped.
    places = places.masked_fill((places < 0) | (places >= ends.clamp(max=size)[:, None]), size)
    rows = grad.transpose(axis, -1)
    copies = rows[..., None].expand(*rows.shape, taps).flatten(-2)
    zeros = rows.new_zeros([*rows.shape[:-1], size + 1])
    sums = zeros.scatter_add(-1, places.flatten().expand(copies.shape), copies)
    return sums[..., :size].transpose(axis, -1)


def _along(vector: Tensor, axis: int) -> Tensor:
    return vector.view(-1, *[1] * (-1 - axis))


def _widened(grad: Tensor) -> Tensor:
    return grad.to(torch.promote_types(grad.dtype, torch.float32))


def avg_pool_backward(rank: int, grad: Tensor, x: Tensor, *settings: Any) -> Tensor:
    sizes, strides, padding, _, counts_padding, divisor = settings
    window = (_for_each_axis(each, rank) for each in (sizes, strides or sizes, padding))
    grad = _widened(grad) / (divisor or 1)
    for axis, taps, stride, before in zip(range(-rank, 0), *window):
        starts, size = torch.arange(grad.shape[axis]) * stride - before, x.shape[axis]
        if not divisor:
            beyond = before if counts_padding else 0
            counts = (starts + taps).clamp(max=size + beyond) - starts.clamp(min=-beyond)
            grad = grad / _along(counts, axis)
        grad = _spread(grad, axis, starts, starts + taps, taps, size)
    return grad.to(x.dtype).contiguous()


def adaptive_avg_pool_backward(rank: int, grad: Tensor, x: Tensor) -> Tensor:
    grad = _widened(grad)
    for axis in range(-rank, 0):
        count, size = grad.shape[axis], x.shape[axis]
        edges = torch.arange(count) * size
        starts, ends = edges // count, (edges + size + count - 1) // count
        grad = _spread(
            grad / _along(ends - starts, axis), axis, starts, ends, size // count + 2, size
        )
    return grad.to(x.dtype).contiguous()


_POOLS = {
    "max_pool{}d_with_indices_backward": max_pool_backward,
    "avg_pool{}d_backward": avg_pool_backward,
    "_adaptive_avg_pool{}d_backward": adaptive_avg_pool_backward,
}
DECOMPOSITIONS = {
    aten.convolution_backward.default: convolution_backward,
    **{
        getattr(aten, name.format(rank)).default: functools.partial(rule, rank)
        for name, rule in _POOLS.items()
        for rank in (2, 3)
    },
}

"""Operators that move elements by rules that are not data, and arithmetic on shapes."""

import operator

import numpy as np
from onnx import numpy_helper

from fuzz.graphs.builder import Builder, require
from fuzz.graphs.graph import Extent, Shape, Tensor, element_type

_END = 2**63 - 1


def replaced(shape: Shape, axis: int, *new: Extent) -> Shape:
    axis %= len(shape)
    return (*shape[:axis], *new, *shape[axis + 1 :])


def transpose(g: Builder, x: Tensor) -> Tensor:
    require(x.rank)
    return g.Transpose(x, perm=g.usually(g.r.sample(range(x.rank), x.rank), None))


def reshape(g: Builder, x: Tensor) -> Tensor:
    """Merge some neighbouring axes, and split them again elsewhere."""
    start = g.r.randint(0, x.rank)
    end = g.r.randint(start, x.rank)
    rest = g.product(x.shape[start:end])
    parts: list[Extent] = []
    for _ in range(g.r.randrange(3)):
        common = int(np.gcd.reduce(np.ravel(rest))) or 6
        parts.append(g.one_of(*(n for n in range(1, common + 1) if common % n == 0)))
        rest = g.each_run(operator.floordiv, rest, parts[-1])
    parts.insert(g.r.randint(0, len(parts)), rest)
    shape = [*x.shape[:start], *parts, *x.shape[end:]]
    if min(array.size for array in x.arrays) == 0 and g.chance(0.7):
        return g.Reshape(x, g.sizes(shape), allowzero=1)
    if g.chance(0.6):
        shape[:start] = [0] * start
    if g.chance(0.6):
        shape[g.one_of(start + parts.index(rest), g.r.randrange(len(shape)))] = -1
    return g.Reshape(x, g.sizes(shape))


def change_rank(g: Builder, x: Tensor) -> Tensor:
    ones = [axis for axis, extent in enumerate(x.shape) if extent == 1]
    if ones and g.chance(0.6):
        return g.Squeeze(x, axes=g.usually(g.r.sample(ones, g.r.randint(1, len(ones))), None))
    if g.chance(0.4):
        return g.Flatten(x, axis=g.usually(g.axis(x.rank), x.rank, None))
    count = g.one_of(1, 1, 2)
    return g.Unsqueeze(x, axes=g.axes(x.rank + count, count)[:count])


def slice_(g: Builder, x: Tensor) -> Tensor:
    starts, ends, steps = [], [], []
    for axis in (axes := g.axes(x.rank)):
        size, step = x.least(axis), g.one_of(1, 1, 1, 2, 3, -1, -2) if g.opset >= 10 else 1
        low, high = sorted(g.r.sample(range(size + 2), 2))
        low = g.one_of(low, low, 0, low - size, -size - 3)
        high = g.one_of(high, high, _END, 2**31 - 1, -1)
        starts.append(low if step > 0 else high)
        ends.append(high if step > 0 else g.one_of(low, -_END))
        steps.append(step)
    given = None if set(steps) == {1} else steps
    return g.Slice(x, starts=starts, ends=ends, axes=axes, steps=given)


def slice_by_sizes(g: Builder, x: Tensor) -> Tensor:
    """As where a table of positions is cut to the length of a sequence."""
    require(x.rank)
    axis, other = g.axis(x.rank), g.sizes([g.r.choice(x.shape)])
    bound = g.one_way(lambda: other, lambda: g.Div(other, 2), lambda: g.Sub(other, 2))()
    bound = g.Neg(bound) if g.chance(0.2) else bound
    return g.Slice(x, *g.one_of(([0], bound), (bound, [_END])), [axis])


def split(g: Builder, x: Tensor) -> Tensor:
    axis, count = g.axis(x.rank), g.r.randint(2, 3)
    if g.chance(0.4):
        parts = g.Split(x, axis=axis, results=count, num_outputs=count if g.opset >= 18 else None)
    else:
        cuts = sorted(g.r.randint(0, x.least(axis)) for _ in range(count - 1))
        sizes: list[Extent] = [b - a for a, b in zip([0, *cuts], cuts)]
        sizes.append(g.each_run(lambda size: size - cuts[-1], x.shape[axis]))
        require(g.opset >= 13 or isinstance(sizes[-1], int))
        given = g.sizes(sizes) if g.opset >= 13 else sizes
        parts = g.Split(x, axis=axis, results=count, split=given)
    return g.r.choice(parts)


def concat(g: Builder, x: Tensor) -> Tensor:
    axis = g.axis(x.rank)
    rest = replaced(x.shape, axis)
    alike = [each for each in g.values if (each.rank, each.dtype) == (x.rank, x.dtype)]
    fitting = [each for each in alike if replaced(each.shape, axis) == rest]
    fitting.append(g.data(replaced(x.shape, axis, g.extent(9)), x.dtype))
    parts = [x, *g.r.choices(fitting, k=g.one_of(0, 1, 1, 1, 2, 3, 35 if x.size < 50 else 1))]
    g.r.shuffle(parts)
    return g.Concat(*parts, axis=axis)


def pad(g: Builder, x: Tensor) -> Tensor:
    require(x.rank)
    mode = g.maybe("constant", "reflect", "edge", "wrap" if g.opset >= 19 else "edge")
    axes = g.axes(x.rank) if g.opset >= 18 and g.chance(0.3) else None
    counts = [g.one_of(0, 0, 0, 1, 2, 3, g.usually(0, -1)) for _ in 2 * list(axes or x.shape)]
    require(mode in (None, "constant") or all(array.size for array in x.arrays))
    value = g.maybe(0.0, 2.0) if mode in (None, "constant") else None
    filling = {"value" if g.opset < 11 else "constant_value": value}
    return g.Pad(x, pads=counts, mode=mode, axes=axes, **filling)


def crop_or_pad(g: Builder, x: Tensor) -> Tensor:
    axes = g.axes(x.rank)
    return g.CenterCropPad(x, [g.size(13) for _ in axes], axes=axes)


def repeat(g: Builder, x: Tensor) -> Tensor:
    if x.rank and g.chance(0.4):
        return g.Tile(x, [g.one_of(1, 1, 2, 3, g.usually(1, 0)) for _ in x.shape])
    shape = [g.extent(8) if n == 1 else g.one_of(n, 1) for n in (1, *x.shape)]
    return g.Expand(x, g.sizes(shape[g.r.randrange(len(shape)) :]))


def move_blocks(g: Builder, x: Tensor) -> Tensor:
    require(x.rank == 4 and all(array.size for array in x.arrays))
    kind, size = g.one_of("DepthToSpace", "SpaceToDepth"), g.one_of(1, 2, 2, 3)
    repeats = [1, size * size, 1, 1] if kind == "DepthToSpace" else [1, 1, size, size]
    x = g.Tile(x, repeats) if g.chance(0.3) else x
    return g.add(kind, x, blocksize=size, mode=g.maybe("CRD"))


def triangle(g: Builder, x: Tensor) -> Tensor:
    require(x.rank >= 2)
    if x.rank == 2 and g.chance(0.3):
        return g.Add(x, g.EyeLike(x, k=g.maybe(1, -2)))
    return g.Trilu(x, k=g.maybe(0, 1, -1, 5, -40), upper=g.maybe(0))


def from_shape(g: Builder, x: Tensor) -> Tensor:
    """Sizes as numbers, which the importer folds into expressions of the open dimensions."""
    if g.chance(0.2):
        value = numpy_helper.from_array(np.array([g.one_of(0, 1, 3)]).astype(x.dtype))
        return g.Add(x, g.ConstantOfShape(g.Shape(x), value=value))
    size = g.Gather(g.Shape(x), g.axis(x.rank)) if g.chance(0.8) else g.Size(x)
    for _ in range(g.r.randrange(3)):
        kind, number = g.one_of("Add", "Sub", "Mul", "Div", "Mod", "Max"), g.one_of(1, 2, 3, 7, -3)
        size = g.add(kind, size, number)
    if g.chance(0.5):
        return g.Mul(x, g.Cast(size, to=element_type(x.dtype)))
    require(all(abs(array) < 200 for array in size.arrays))
    return g.one_way(
        lambda: g.Range(g.one_of(0, 1, -2), size, g.one_of(1, 1, 2, 3)),
        lambda: g.Range(size, g.one_of(0, -1), g.one_of(-1, -2)),
        lambda: g.Shape(x, start=g.maybe(1, -1, 9), end=g.maybe(-1, 2, -9)),
    )()


STEPS = {
    transpose: 7, reshape: 7, change_rank: 4, slice_: 5, slice_by_sizes: 2, split: 3, concat: 5,
    pad: 4, crop_or_pad: 1, repeat: 4, move_blocks: 3, triangle: 2, from_shape: 3,
}  # fmt: skip

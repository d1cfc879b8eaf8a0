"""Operators that read, write or find elements at places that are data."""

import numpy as np

from fuzz.graphs.builder import Builder, require
from fuzz.graphs.graph import Tensor
from fuzz.graphs.steps.movement import replaced


def gather(g: Builder, x: Tensor) -> Tensor:
    axis, shape = g.axis(x.rank), [g.extent(7) for _ in range(g.one_of(0, 0, 1, 1, 2))]
    return g.Gather(x, g.indices(shape, x.shape[axis], g.usually("int64", "int32")), axis=axis)


def look_up(g: Builder, x: Tensor) -> Tensor:
    """`x` gives the indices."""
    require(x.dtype in ("int32", "int64"))
    rows = g.size(17)
    indices = g.Mod(x, rows)
    if g.chance(0.3):
        values = g.literal([g.one_of(0, -1), 3], g.one_of("float32", "int64"))
        return g.OneHot(indices, g.usually(rows, rows + 2, 2), values, axis=g.maybe(0, -1))
    return g.Gather(g.weights((rows, g.size(17)), "float32"), indices)


def gather_elements(g: Builder, x: Tensor) -> Tensor:
    axis = g.axis(x.rank)
    shape = tuple(g.usually(n, min(x.least(at), 2)) for at, n in enumerate(x.shape))
    indices = g.indices(replaced(shape, axis, g.extent(7)), x.shape[axis])
    return g.GatherElements(x, indices, axis=axis)


def gather_nd(g: Builder, x: Tensor) -> Tensor:
    require(x.rank)
    batch = g.r.randrange(min(x.rank, 2))
    depth = g.r.randint(1, x.rank - batch)
    least = min(map(x.least, range(batch, batch + depth)))
    indices = g.indices((*x.shape[:batch], g.extent(5), depth), least)
    return g.GatherND(x, indices, batch_dims=batch or None)


def scatter(g: Builder, x: Tensor) -> Tensor:
    """Without a reduction no place is written twice, since the order is not specified."""
    axis, reduction = g.axis(x.rank), g.maybe("add", "mul", *["max", "min"] * (g.opset >= 18))
    is_nd = g.chance(0.4)
    size = x.least(0 if is_nd else axis)
    require(size)
    count = g.r.randint(1, size)
    places = g.r.choices(range(size), k=count) if reduction else g.r.sample(range(size), count)
    if is_nd:
        updates = g.data((count, *x.shape[1:]), x.dtype)
        return g.ScatterND(x, [[place] for place in places], updates, reduction=reduction)
    shape = replaced(x.shape, axis, count)

    def draw(at: tuple[int, ...]) -> np.ndarray:
        shifts = g.numbers.integers(0, 9, np.delete(at, axis))
        return np.moveaxis(np.add.outer(places, shifts) % size, 0, axis)

    indices = g.drawn(shape, draw)
    kind = "ScatterElements" if g.opset >= 11 else "Scatter"
    return g.add(kind, x, indices, g.data(shape, x.dtype), axis=axis, reduction=reduction)


def write_steps(g: Builder, x: Tensor) -> Tensor:
    require(x.rank >= 3 and x.least(-2))
    count, mode = g.r.randint(1, x.least(-2)), g.maybe("circular")
    starts = g.between(x.shape[:1], "int64", 0, x.least(-2) - (0 if mode else count - 1))
    return g.TensorScatter(x, g.data(replaced(x.shape, -2, count), x.dtype), starts, mode=mode)


def reverse_prefixes(g: Builder, x: Tensor) -> Tensor:
    require(x.rank >= 2)
    time = g.r.randrange(2)
    lengths = g.between([x.shape[1 - time]], "int64", 1, max(x.least(time), 1) + 1)
    return g.ReverseSequence(x, lengths, time_axis=time, batch_axis=1 - time)


def find(g: Builder, x: Tensor) -> Tensor:
    """The sizes of these results depend on data."""
    axis = g.axis(x.rank)
    require(x.size < 500)
    along = g.usually(axis, None) if all(array.size for array in x.arrays) else axis
    return g.one_way(
        lambda: g.NonZero(x),
        lambda: g.GatherND(x, g.Transpose(g.NonZero(x))),
        lambda: g.Compress(x, g.weights([x.shape[axis]], "bool"), axis=along),
        lambda: g.Unique(x, axis=g.maybe(axis), sorted=g.maybe(0), results=4)[0],
    )()


STEPS = {
    gather: 5, look_up: 3, gather_elements: 2, gather_nd: 2, scatter: 4, write_steps: 2,
    reverse_prefixes: 1, find: 3,
}  # fmt: skip

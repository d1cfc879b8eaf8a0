"""What the graph passes look for, and near misses of it.

`usually` spoils one condition of a rewrite. The builder spoils more: any constant may be an input,
and any tensor on the way may be an output or have a second consumer.
"""

import math

from fuzz.graphs.builder import Builder, require
from fuzz.graphs.graph import Extent, Tensor, element_type, is_float
from fuzz.graphs.steps import (
    elementwise,
    indexing,
    layers,
    movement,
    quantized,
    reductions,
    windows,
)
from fuzz.graphs.steps.layers import projection


def _tensor(g: Builder, x: Tensor, *shape: Extent) -> Tensor:
    """A new input of a shape that suits the pattern."""
    g.values.append(g.data(shape, x.dtype if is_float(x.dtype) else "float32", is_input=True))
    return g.values[-1]


def _image(g: Builder, x: Tensor) -> Tensor:
    if x.rank >= 3 and is_float(x.dtype) and g.chance(0.6):
        return x
    sides = [g.extent(13, 1) for _ in range(g.usually(2, 1, 3))]
    return _tensor(g, x, g.extent(2), g.size(32), *sides)


def _same_size(g: Builder, x: Tensor, filters: int, taps: int, groups: int = 1) -> Tensor:
    rank = x.rank - 2
    settings = {"kernel_shape": [taps] * rank, "pads": [taps // 2] * 2 * rank}
    return windows.convolved(g, x, groups, filters, **settings)


def _epilogue(g: Builder, x: Tensor) -> Tensor:
    steps = elementwise.activation, elementwise.binary, movement.transpose, movement.reshape
    return g.one_way(*steps, lambda g, x: x, lambda g, x: g.Relu(x))(g, x)


def scaled_product(g: Builder, x: Tensor) -> Tensor:
    """FoldScaleAxis, and the epilogue of a contraction."""
    if g.chance(0.5):
        y, axis = g.usually(windows.conv, windows.conv_transpose)(g, _image(g, x)), 1
    else:
        y, axis = g.one_of(layers.matmul, layers.gemm)(g, elementwise.as_float(g, x)), -1
    require(y.rank)
    for _ in range(g.r.randint(1, 3)):
        along = g.usually(axis, g.axis(y.rank)) % y.rank
        shape = [y.shape[along], *[1] * (y.rank - 1 - along)]
        factor = g.weights(g.usually(shape, [], [1] * (y.rank + 1), y.shape), y.dtype)
        y = g.add(g.one_of("Add", "Sub", "Mul", "Div"), *g.usually((y, factor), (factor, y)))
    return _epilogue(g, reductions.batch_norm(g, y) if g.chance(0.3) else y)


def padded_window(g: Builder, x: Tensor) -> Tensor:
    """FoldPadding."""
    x = _image(g, x)
    sides = [[g.usually(0, 0, 0, 1), 0, *g.r.choices([0, 1, 2], k=x.rank - 2)] for _ in range(2)]
    sides[0][-1] = g.usually(sides[0][-1], -1)
    value = {"value" if g.opset < 11 else "constant_value": g.one_of(0.0, None, -math.inf, 1.0)}
    y = g.Pad(x, pads=sides[0] + sides[1], mode=g.usually(None, "edge"), **value)
    return g.one_of(windows.conv, windows.pool)(g, y)


def between_convolutions(g: Builder, x: Tensor) -> Tensor:
    """ConvertToChannelsLast puts a transpose off past each operator that can bear it."""
    y = windows.conv(g, _image(g, x))
    for family in g.r.choices(
        [elementwise, movement, movement, reductions, indexing, windows], k=2
    ):
        [step] = g.r.choices(list(family.STEPS), list(family.STEPS.values()))
        y = step(g, y)
    return windows.conv(g, y) if y.rank >= 3 and is_float(y.dtype) and g.chance(0.5) else y


def classifier(g: Builder, x: Tensor) -> Tensor:
    """A flatten moves into the weights after it."""
    y = g.usually(windows.conv, movement.transpose)(g, _image(g, x))
    return projection(g, g.Flatten(y, axis=g.usually(1, 0, 2)), g.size(17))


def winograd(g: Builder, x: Tensor) -> Tensor:
    """UseWinograd."""
    y = _tensor(g, x, g.extent(2), g.one_of(16, 32, 37, 64), g.extent(17, 7), g.extent(17, 7))
    settings = {
        "kernel_shape": g.usually([3, 3], [3, 2], [1, 3]),
        "strides": g.usually([1, 1], [1, 2]),
        "dilations": g.usually([1, 1], [2, 1]),
        "pads": g.usually([1] * 4, g.r.choices(range(3), k=4)),
    }
    return _epilogue(g, windows.convolved(g, y, 1, g.one_of(16, 32, 40, 64), **settings))


def bands(g: Builder, x: Tensor) -> Tensor:
    """A depthwise convolution fuses with the dense one before it."""
    filters = g.size(37)
    y = _same_size(g, _image(g, x), filters, g.usually(1, 3))
    y = g.usually(elementwise.clip, _epilogue)(g, y)
    settings = windows.window(g, y)
    return _epilogue(g, windows.convolved(g, y, filters, filters * g.usually(1, 2), **settings))


def joined_pieces(g: Builder, x: Tensor) -> Tensor:
    """ConcatenateInPlace, which wants pieces of some size."""
    y = _tensor(g, x, g.extent(2), 32, g.extent(8, 6), g.extent(8, 6))
    for _ in range(g.r.randint(1, 2)):
        axis = g.usually(1, 0, 2, 3)
        filters = g.one_of(32, 37, 8) if axis == 1 else y.least(1)
        parts = [y, _same_size(g, y, filters, 1), g.one_of(y, g.Relu(y))][: g.usually(2, 3)]
        y = g.Concat(*g.r.sample(parts, len(parts)), axis=axis)
    return _epilogue(g, y)


def attention(g: Builder, x: Tensor) -> Tensor:
    """CombineProjections and TileAttention."""
    batch, queries, heads, width = g.extent(2), g.extent(37, 4), g.size(3), g.size(16)
    x = _tensor(g, x, batch, queries, g.size(24))
    memory = x if g.chance(0.7) else _tensor(g, x, batch, g.extent(37, 1), x.shape[2])

    def split(source: Tensor, order: list[int]) -> Tensor:
        y = projection(g, source, heads * width)
        if g.chance(0.7):
            y = g.Add(y, g.weights(g.usually([heads * width], [1], y.shape[1:]), y.dtype))
        y = g.Transpose(g.Reshape(y, [0, 0, heads, width]), perm=order)
        return g.Mul(y, g.one_of(0.5, -0.25)) if g.chance(0.2) else y

    y = g.MatMul(split(x, [0, 2, 1, 3]), split(memory, [0, 2, 3, 1]))
    for _ in range(g.r.randrange(3)):
        y = g.one_way(
            lambda y: g.Div(y, 4.0),
            lambda y: g.Add(y, g.weights(g.within(y.shape), y.dtype)),
            lambda y: g.Where(g.weights(g.within(y.shape), "bool"), y, g.one_of(-1e4, -math.inf)),
            lambda y: g.one_of(elementwise.binary, elementwise.activation)(g, y),
        )(y)
    y = g.add(g.usually("Softmax", "LogSoftmax"), y, axis=g.usually(3, 2))
    y = g.MatMul(y if g.chance(0.8) else elementwise.binary(g, y), split(memory, [0, 2, 1, 3]))
    return g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, heads * width])


def spelled_softmax(g: Builder, x: Tensor) -> Tensor:
    """The importer makes one operator of these."""
    x, axis = elementwise.as_float(g, x), g.axis(x.rank)
    peak = g.add(g.usually("ReduceMax", "ReduceMin"), x, axes=[axis], keepdims=g.usually(1, 0))
    shifted = g.Sub(x, peak)
    powers = g.Exp(shifted)
    total = g.ReduceSum(powers, axes=g.usually([axis], g.axes(x.rank)), keepdims=g.usually(1, 0))
    if g.chance(0.5):
        return g.Div(g.usually(powers, shifted), total)
    return g.Sub(g.usually(shifted, x), g.Log(total))


def spelled_norm(g: Builder, x: Tensor) -> Tensor:
    """Reductions over the same rows fuse with the work between them."""
    x = elementwise.as_float(g, x)
    axes = g.one_of([x.rank - 1], g.axes(x.rank))
    centred = g.Sub(x, g.ReduceMean(x, axes=axes, keepdims=g.usually(1, 0)))
    squares = g.Pow(centred, 2.0) if g.chance(0.5) else g.Mul(centred, g.usually(centred, x))
    variance = g.ReduceMean(squares, axes=g.usually(axes, g.axes(x.rank)))
    return _epilogue(g, g.Div(centred, g.Sqrt(g.Add(variance, 0.1))))


def square_rows(g: Builder, x: Tensor) -> Tensor:
    """Where all extents are equal, only the indices tell one axis from another."""
    y = first = _tensor(g, x, *[g.extent(17, 2)] * g.one_of(2, 2, 3))
    for _ in range(g.r.randint(1, 3)):
        other = g.one_way(
            lambda y: g.ReduceSum(y, axes=[g.axis(y.rank)], keepdims=g.r.randrange(2)),
            lambda y: g.ReduceMax(y, axes=[g.axis(y.rank)], keepdims=g.r.randrange(2)),
            lambda y: g.Softmax(y, axis=g.axis(y.rank)),
            lambda y: g.MatMul(y, first),
            lambda y: g.Slice(y, [-1], [-99], [g.axis(y.rank)], [-1]),
            lambda y: y,
        )(y)
        other = movement.transpose(g, other) if g.chance(0.5) else other
        y = g.add(g.one_of("Add", "Sub", "Mul"), g.one_of(y, y, other), other)
    return y


def spelled_product(g: Builder, x: Tensor) -> Tensor:
    """It becomes a contraction only when its two kernels are fused."""
    y = g.add(g.usually("Mul", "Add"), x, g.partner(x))
    return g.add(g.usually("ReduceSum", "ReduceMax"), y, axes=g.axes(y.rank), keepdims=g.maybe(0))


def twins(g: Builder, x: Tensor) -> Tensor:
    """EliminateCommonSubexpr, and kernels that are shared: two nodes that may differ in little."""
    step = g.one_of(elementwise.activation, reductions.softmax, reductions.scan, movement.triangle)
    state = g.r.getstate()
    first = step(g, x)
    if g.chance(0.5):
        g.r.setstate(state)
    return g.Sub(first, step(g, x))


def tied_table(g: Builder, x: Tensor) -> Tensor:
    """PackWeights looks rows up in the panels of a product."""
    rows = g.size()
    table = g.weights((rows, g.usually(g.size(), rows)), "float32", 0.3)
    found = g.Gather(table, g.indices([g.extent(9)], rows), axis=g.usually(0, 1))
    return g.MatMul(found, g.Transpose(table) if g.chance(0.8) else table)


def quantized_layer(g: Builder, x: Tensor) -> Tensor:
    """UseIntegerProducts, UseDotProducts and RecomputeDequantize."""
    given = quantized.quantization(g)
    y = quantized.round_trip(g, _image(g, x), g.usually(given, None))
    if g.chance(0.5):
        move = g.one_of(movement.transpose, movement.pad, movement.slice_, windows.pool)
        y = quantized.round_trip(g, g.usually(move, indexing.gather)(g, y), g.usually(given, None))

    def weights(shape: tuple[Extent, ...], axis: int) -> Tensor:
        along = g.one_of(None, g.usually(axis, 1 - axis)) if g.opset >= 13 else None
        scale, zero = quantized.quantization(g, None if along is None else [shape[along]])
        return g.DequantizeLinear(quantized.codes(g, shape, zero.dtype), scale, zero, axis=along)

    if g.chance(0.5):
        settings, (groups, filters, depth) = windows.window(g, y), windows.filters_for(g, y)
        kernel = weights((filters, depth, *settings["kernel_shape"]), 0)
        y = g.Conv(y, kernel, g.maybe(g.weights([filters], y.dtype)), group=groups, **settings)
    else:
        require(y.rank)
        y = g.MatMul(y, weights((y.shape[-1], g.size()), 1))
    y = g.one_way(lambda g, y: g.Relu(y), _epilogue)(g, y)
    return quantized.round_trip(g, y) if g.chance(0.7) else y


def narrow_weights(g: Builder, x: Tensor) -> Tensor:
    """Weights of 16 bits are widened in the registers of a product."""
    require(x.rank and x.dtype == "float32")
    stored = g.weights((x.shape[-1], g.size()), g.one_of("float16", "bfloat16", "int8"))
    return _epilogue(g, g.MatMul(x, g.Cast(stored, to=element_type(x.dtype))))


STEPS = {
    scaled_product: 4, padded_window: 3, between_convolutions: 8, classifier: 1, winograd: 1,
    bands: 2, joined_pieces: 1, attention: 2, spelled_softmax: 1, spelled_norm: 2, square_rows: 3,
    spelled_product: 2, twins: 1, tied_table: 1, quantized_layer: 4, narrow_weights: 1,
}  # fmt: skip

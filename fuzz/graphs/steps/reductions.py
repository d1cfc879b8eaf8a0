"""Operators that reduce, scan, rank or normalise along axes."""

from fuzz.graphs.builder import Builder, require
from fuzz.graphs.graph import Tensor, is_float

_PLAIN = "Sum Sum Max Min Mean Prod L1 SumSquare"
_OF_FLOATS = " Mean L2 LogSum LogSumExp"


def reduce(g: Builder, x: Tensor) -> Tensor:
    kind = g.one_of(*(_PLAIN + _OF_FLOATS * is_float(x.dtype)).split())
    axes = g.axes(x.rank) if x.rank and g.chance(0.85) else None
    keeps_all = None if axes else g.maybe(1)
    x = g.Abs(x) if kind == "LogSum" else x
    return g.add(f"Reduce{kind}", x, axes=axes, keepdims=g.maybe(0), noop_with_empty_axes=keeps_all)


def rank(g: Builder, x: Tensor) -> Tensor:
    axis = g.axis(x.rank)
    require(x.least(axis))
    if g.chance(0.6):
        kind = g.one_of("ArgMax", "ArgMin")
        return g.add(kind, x, axis=axis, keepdims=g.maybe(0), select_last_index=g.maybe(1))
    count = g.r.randint(1, x.least(axis))
    given = {"k": count} if g.opset < 10 else {"K": [count]}
    return g.r.choice(g.TopK(x, axis=axis, largest=g.maybe(0), results=2, **given))


def scan(g: Builder, x: Tensor) -> Tensor:
    if g.opset >= 29 and g.chance(0.3):
        return g.LogCumSumExp(x, axis=g.axis(x.rank))
    kind = g.usually("CumSum", "CumProd")
    return g.add(kind, x, g.axis(x.rank), exclusive=g.maybe(1), reverse=g.maybe(1))


def softmax(g: Builder, x: Tensor) -> Tensor:
    kind = g.one_of("Softmax", "Softmax", "LogSoftmax", "LogSoftmax", "Hardmax")
    return g.add(kind, x, axis=g.usually(g.axis(x.rank), None))


def layer_norm(g: Builder, x: Tensor) -> Tensor:
    axis = g.usually(-1, g.axis(x.rank))
    scale, shift = (g.weights(x.shape[axis:], x.dtype) for _ in range(2))
    if g.opset >= 23 and g.chance(0.4):
        return g.RMSNormalization(x, scale, axis=axis, epsilon=g.maybe(0.1))
    settings = {"B": g.maybe(shift), "axis": axis, "epsilon": g.maybe(0.1)}
    if g.chance(0.2):
        return g.LayerNormalization(x, scale, results=3, **settings)[0]
    return g.LayerNormalization(x, scale, **settings)


def batch_norm(g: Builder, x: Tensor) -> Tensor:
    require(x.rank >= 2)
    statistics = [g.weights(x.shape[1:2], x.dtype) for _ in range(3)]
    variance = g.between(x.shape[1:2], x.dtype, 0.3, 2)
    return g.BatchNormalization(x, *statistics, variance, epsilon=g.maybe(0.1))


def channel_norm(g: Builder, x: Tensor) -> Tensor:
    require(x.rank >= 3 and is_float(x.dtype) and x.least(1))
    scale, shift = (g.weights(x.shape[1:2], x.dtype) for _ in range(2))
    groups, epsilon = g.one_of(1, 2, 3, x.least(1)), g.maybe(0.1)
    return g.one_way(
        lambda: g.InstanceNormalization(x, scale, shift, epsilon=epsilon),
        lambda: g.GroupNormalization(x, scale, shift, num_groups=groups, epsilon=epsilon),
        lambda: g.LRN(x, size=g.one_of(1, 3, 5), alpha=g.maybe(0.5), beta=g.maybe(0.5)),
        lambda: g.MeanVarianceNormalization(x, axes=sorted(a % x.rank for a in g.axes(x.rank))),
        lambda: g.LpNormalization(x, axis=g.axis(x.rank), p=g.maybe(1)),
    )()


def loss(g: Builder, x: Tensor) -> Tensor:
    require(x.rank >= 2 and x.least(1) and x.size < 500)
    labels = g.between((x.shape[0], *x.shape[2:]), "int64", 0, x.least(1))
    kind = g.one_of("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
    weights = g.maybe(g.between(x.shape[1:2], x.dtype, 0.5, 2))
    return g.add(
        kind, x, labels, weights, reduction=g.maybe("none", "sum"), ignore_index=g.maybe(0)
    )


STEPS = {
    reduce: 12, rank: 4, scan: 3, softmax: 4, layer_norm: 3, batch_norm: 2, channel_norm: 5,
    loss: 1,
}  # fmt: skip

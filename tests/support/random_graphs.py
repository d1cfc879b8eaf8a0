"""Seeded random ONNX graphs, whose values stay small enough to compare closely."""

import math
import random
from dataclasses import dataclass

import numpy as np

import tensormill as tm
from support.onnx_graphs import Graph, onnxruntime_outputs

SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 32, 37, 64]
MOST_ELEMENTS = 60_000
# The sizes at which the open dimensions are run. Only "n" is ever empty.
OPEN_SIZES = [{"n": 5, "m": 19}, {"n": 1, "m": 1}, {"n": 0, "m": 3}, {"n": 2, "m": 8}]


@dataclass(frozen=True)
class Value:
    """A tensor of the graph. An open extent is a string, and equal strings are equal extents."""

    name: str
    shape: tuple

    @property
    def rank(self):
        return len(self.shape)

    @property
    def fixed_axes(self):
        return [axis for axis, extent in enumerate(self.shape) if isinstance(extent, int)]


def _elements(shape):
    return math.prod(extent if isinstance(extent, int) else 12 for extent in shape)


def _replaced(shape, axis, *new):
    return (*shape[:axis], *new, *shape[axis + 1 :])


def _broadcast(a, b):
    a, b = (1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b
    if all(x == y or 1 in (x, y) for x, y in zip(a, b)):
        return tuple(y if x == 1 else x for x, y in zip(a, b))
    return None


class RandomGraph:
    """Each step takes a value, and returns a name and a shape, or None if it does not apply."""

    def __init__(self, seed, most_steps=10):
        self.g, self.r = Graph(seed=seed), random.Random(seed)
        self.dtype = self.r.choice(["float32"] * 7 + ["float64", "int32", "int64"])
        self.inputs, self.weights = {}, {}
        shape = [self.r.choice(SIZES) for _ in range(self.r.choice([1, 2, 2, 3, 3, 4, 4, 4, 5]))]
        for name, chance, axis in [("m", 0.2, self.r.randrange(len(shape))), ("n", 0.3, 0)]:
            if self.r.random() < chance:
                shape[axis] = name
        while _elements(shape) > MOST_ELEMENTS / 4:
            shape[shape.index(max(n for n in shape if isinstance(n, int)))] //= 3
        self.values = [Value(self.new_input(shape), tuple(shape))]
        steps = [self.binary] * 4 + [self.matmul] * 3 + [self.unary, self.transpose] * 2
        steps += [self.reduce, self.reshape] * 2 + [self.slice, self.concat, self.pad, self.gather]
        steps += [self.expand, self.where, self.dot, self.dot, self.cumsum, self.tile, self.mask]
        if self.dtype.startswith("float"):
            steps += [self.softmax, self.norm]
        if self.dtype == "float32":
            steps += [self.conv] * 5 + [self.pool, self.batch_norm] * 2
        count = self.r.randint(2, most_steps)
        while len(self.values) <= count:
            x = self.values[-1] if self.r.random() < 0.85 else self.r.choice(self.values)
            result = self.r.choice(steps)(x)
            if result and _elements(result[1]) <= MOST_ELEMENTS and len(result[1]) <= 5:
                self.values.append(Value(result[0], tuple(result[1])))
        self.proto = self.g.model(*self.outputs())

    def outputs(self):
        others = [value.name for value in self.values] + list(self.weights.values())[:1]
        extra = [self.r.choice(others) for _ in range(self.r.choice([0, 0, 1, 2]))]
        return [self.values[-1].name, *map(self.g.Identity, extra)]

    def feeds(self):
        shapes = [
            {name: tuple(sizes.get(n, n) for n in shape) for name, shape in self.inputs.items()}
            for sizes in OPEN_SIZES
        ]
        distinct = [each for at, each in enumerate(shapes) if each not in shapes[:at]]
        return [{name: self.array(shape) for name, shape in each.items()} for each in distinct]

    def array(self, shape, scale=1.0):
        if self.dtype.startswith("int"):
            return np.asarray(self.g.random.integers(-2, 3, shape), self.dtype)
        return np.asarray(self.g.random.standard_normal(shape) * scale, self.dtype)

    def scalar(self, number):
        return np.asarray(number, self.dtype)

    def new_input(self, shape):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = shape
        return self.g.input(name, list(shape), self.dtype)

    def operand(self, shape, scale=1.0):
        """A constant, which may be one that is in use already, or else a new input."""
        shape = tuple(n if isinstance(n, int) or n in ("n", "m") else 1 for n in shape)
        if not all(isinstance(n, int) for n in shape) or self.r.random() < 0.25:
            return self.new_input(shape)
        if shape not in self.weights or self.r.random() < 0.5:
            self.weights[shape] = self.g.constant(self.array(shape, scale))
        return self.weights[shape]

    def partner(self, x):
        """Something that broadcasts with `x`: an earlier value makes a diamond."""
        earlier = [value for value in self.values if _broadcast(x.shape, value.shape) is not None]
        if self.r.random() < 0.5:
            other = self.r.choice(earlier)
            return other.name, _broadcast(x.shape, other.shape)
        shape = [self.r.choice([n, n, 1]) for n in x.shape][self.r.randint(0, x.rank) :]
        return self.operand(shape), x.shape

    def unary(self, x):
        kinds = ["Abs", "Neg"] + ["Relu", "Tanh", "Sigmoid"] * self.dtype.startswith("float")
        return getattr(self.g, self.r.choice(kinds))(x.name), x.shape

    def binary(self, x):
        other, shape = self.partner(x)
        kind = self.r.choice(["Add", "Add", "Sub", "Mul", "Max", "Div"])
        if kind == "Div":
            return self.g.Div(x.name, self.g.Add(self.g.Abs(other), self.scalar(1))), shape
        return getattr(self.g, kind)(*self.r.sample([x.name, other], 2)), shape

    def where(self, x):
        other, shape = self.partner(x)
        return self.g.Where(self.g.Less(x.name, other), x.name, other), shape

    def matmul(self, x):
        if not x.rank:
            return None
        n, kind = self.r.choice(SIZES), self.r.choice(["plain", "plain", "left", "other", "self"])
        *batch, k = x.shape
        if kind == "self" and x.rank >= 2:
            order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
            return self.g.MatMul(x.name, self.g.Transpose(x.name, perm=order)), (*batch, batch[-1])
        if kind == "left" and x.rank >= 2 and x.rank - 2 in x.fixed_axes:
            left = self.operand((n, batch[-1]), batch[-1] ** -0.5)
            return self.g.MatMul(left, x.name), (*batch[:-1], n, k)
        if not isinstance(k, int) and k != "m":
            return None
        scale = _elements([k]) ** -0.5
        if kind == "plain":
            return self.g.MatMul(x.name, self.operand((k, n), scale)), (*batch, n)
        if x.rank == 2 and self.dtype.startswith("float") and self.r.random() < 0.6:
            weights, bias = self.operand((n, k), scale), self.operand((n,))
            return self.g.Gemm(x.name, weights, bias, transB=1, alpha=0.5), (*batch, n)
        if self.r.random() < 0.3:
            return self.g.MatMul(x.name, self.operand((k,), scale)), batch
        leading = [self.r.choice([extent, extent, 1]) for extent in batch[:-1]]
        return self.g.MatMul(x.name, self.operand((*leading, k, n), scale)), (*batch, n)

    def window(self, x, may_dilate=True):
        """The attributes of a window over `x`, and the extents of its result."""
        axes = []
        for extent in x.shape[2:]:
            size, stride = self.r.choice([1, 2, 3, 3]), self.r.choice([1, 1, 1, 2, 3])
            dilation = self.r.choice([1, 1, 1, 2]) if may_dilate else 1
            reach = (size - 1) * dilation
            before, after = self.r.randrange(size), self.r.randrange(size)
            if not isinstance(extent, int) or extent + before + after <= reach:
                before, after = reach // 2, reach - reach // 2
            if isinstance(extent, int):
                result = (extent + before + after - reach - 1) // stride + 1
            else:
                result = extent if stride == 1 else f"ceil({extent}/{stride})"
            axes.append((size, stride, dilation, before, after, result))
        sizes, strides, dilations, before, after, extents = zip(*axes)
        attributes = {"kernel_shape": sizes, "strides": strides, "pads": before + after}
        return attributes | ({"dilations": dilations} if may_dilate else {}), extents

    def conv(self, x):
        if x.rank < 3 or 1 not in x.fixed_axes or "n" in str(x.shape[1:]):
            return None
        channels = x.shape[1]
        divisors = [n for n in range(1, channels + 1) if channels % n == 0]
        groups = self.r.choice([1, 1, channels, self.r.choice(divisors)])
        filters = groups * self.r.choice(SIZES if groups == 1 else [1, 1, 2, 3, 8])
        attributes, extents = self.window(x)
        shape = (filters, channels // groups, *attributes["kernel_shape"])
        operands = [self.operand(shape, math.prod(shape[1:]) ** -0.5)]
        operands += [self.operand((filters,))] * (self.r.random() < 0.6)
        result = self.g.Conv(x.name, *operands, group=groups, **attributes)
        return result, (x.shape[0], filters, *extents)

    def pool(self, x):
        if x.rank < 3 or "n" in str(x.shape[1:]):
            return None
        if self.r.random() < 0.25:
            return self.g.GlobalAveragePool(x.name), (*x.shape[:2], *[1] * (x.rank - 2))
        attributes, extents = self.window(x, may_dilate=False)
        if self.r.random() < 0.5:
            return self.g.MaxPool(x.name, **attributes), (*x.shape[:2], *extents)
        attributes["count_include_pad"] = self.r.randrange(2)
        return self.g.AveragePool(x.name, **attributes), (*x.shape[:2], *extents)

    def batch_norm(self, x):
        if 1 not in x.fixed_axes:
            return None
        scale, shift, mean, spread = self.array((4, x.shape[1]))
        return self.g.BatchNormalization(x.name, scale, shift, mean, abs(spread) + 0.5), x.shape

    def some_axes(self, x):
        """Axes that are never empty, so that a mean or a maximum has a value."""
        axes = [axis for axis, extent in enumerate(x.shape) if "n" not in str(extent)]
        return sorted(self.r.sample(axes, min(len(axes), self.r.choice([1, 1, 2, 3]))))

    def reduce(self, x):
        axes, keep = self.some_axes(x), self.r.randrange(2)
        if not axes:
            return None
        kinds = ["Sum", "Max", "Min"] + ["Mean"] * self.dtype.startswith("float")
        reduce = getattr(self.g, f"Reduce{self.r.choice(kinds)}")
        shape = [1 if at in axes else n for at, n in enumerate(x.shape) if keep or at not in axes]
        return reduce(x.name, axes, keepdims=keep), shape

    def dot(self, x):
        """A sum of products, which becomes a contraction only when its two kernels are fused."""
        other, shape = self.partner(x)
        if not shape:
            return None
        axis, keep = self.r.randrange(len(shape)), self.r.randrange(2)
        total = self.g.ReduceSum(self.g.Mul(x.name, other), [axis], keepdims=keep)
        return total, _replaced(shape, axis, *[1] * keep)

    def cumsum(self, x):
        options = {"exclusive": self.r.randrange(2), "reverse": self.r.randrange(2)}
        return x.rank and (self.g.CumSum(x.name, self.r.randrange(x.rank), **options), x.shape)

    def tile(self, x):
        repeats = [self.r.choice([1, 2]) if isinstance(n, int) else 1 for n in x.shape]
        shape = [n * count for n, count in zip(x.shape, repeats)]
        return x.rank and (self.g.Tile(x.name, repeats), shape)

    def mask(self, x):
        return x.rank >= 2 and (self.g.Trilu(x.name, upper=self.r.randrange(2)), x.shape)

    def softmax(self, x):
        kind = getattr(self.g, self.r.choice(["Softmax", "Softmax", "LogSoftmax"]))
        return x.rank and (kind(x.name, axis=self.r.randrange(x.rank)), x.shape)

    def norm(self, x):
        g, axes = self.g, self.some_axes(x)
        if not axes:
            return None
        if x.rank - 1 in x.fixed_axes and self.r.random() < 0.3:
            gamma, beta = self.operand(x.shape[-1:]), self.operand(x.shape[-1:])
            return g.LayerNormalization(x.name, gamma, beta, epsilon=0.1), x.shape
        centred = g.Sub(x.name, g.ReduceMean(x.name, axes))
        variance = g.ReduceMean(g.Mul(centred, centred), axes)
        return g.Div(centred, g.Sqrt(g.Add(variance, self.scalar(0.1)))), x.shape

    def transpose(self, x):
        order = self.r.sample(range(x.rank), x.rank)
        return x.rank and (self.g.Transpose(x.name, perm=order), [x.shape[at] for at in order])

    def reshape(self, x):
        """Regroup the fixed axes at the end, merge two axes, or add an axis."""
        kept = max((at + 1 for at in range(x.rank) if at not in x.fixed_axes), default=0)
        kind = self.r.random()
        if kind < 0.15 or not x.rank:
            axis = self.r.randint(0, x.rank)
            return self.g.Unsqueeze(x.name, [axis]), (*x.shape[:axis], 1, *x.shape[axis:])
        if kind < 0.4 and x.rank >= 2 and kept <= 2:
            a, b, *rest = x.shape
            merged = f"({a}*{b})" if kept else a * b
            return self.g.Reshape(x.name, [-1, *rest]), (merged, *rest)
        kept = self.r.randint(kept, max(kept, x.rank - 1))
        size, parts = math.prod(x.shape[kept:]), []
        for _ in range(self.r.randrange(3)):
            parts.append(self.r.choice([n for n in range(1, size + 1) if size % n == 0]))
            size //= parts[-1]
        return self.g.Reshape(x.name, [*[0] * kept, *parts, size]), (*x.shape[:kept], *parts, size)

    def slice(self, x):
        if not x.fixed_axes:
            return None
        axis, step = self.r.choice(x.fixed_axes), self.r.choice([1, 1, 2, -1, -3])
        start = self.r.randrange(x.shape[axis])
        end = self.r.randint(start + 1, x.shape[axis]) if step > 0 else -1000
        count = len(range(x.shape[axis])[start:end:step])
        return self.g.Slice(x.name, [start], [end], [axis], [step]), _replaced(x.shape, axis, count)

    def concat(self, x):
        if not x.rank:
            return None
        axis = self.r.randrange(x.rank)
        rest = _replaced(x.shape, axis, None)
        fitting = [value for value in self.values if _replaced(value.shape, axis, None) == rest]
        fitting = [value for value in fitting if value.rank == x.rank]
        parts = [x, *self.r.choices(fitting, k=self.r.randint(1, 2))]
        self.r.shuffle(parts)
        extents = [part.shape[axis] for part in parts]
        total = sum(extents) if all(isinstance(n, int) for n in extents) else str(extents)
        result = self.g.Concat(*(part.name for part in parts), axis=axis)
        return result, _replaced(x.shape, axis, total)

    def pad(self, x):
        if not x.rank or "n" in str(x.shape):
            return None
        pads = [self.r.choice([0, 0, 1, 2]) for _ in range(2 * x.rank)]
        added = [before + after for before, after in zip(pads, pads[x.rank :])]
        shape = [
            n + more if isinstance(n, int) else f"({n}+{more})" if more else n
            for n, more in zip(x.shape, added)
        ]
        return self.g.Pad(x.name, pads, self.scalar(self.r.choice([0, 0, 2]))), shape

    def gather(self, x):
        if not x.fixed_axes:
            return None
        axis, shape = self.r.choice(x.fixed_axes), self.r.choice([(), (1,), (5,), (2, 3)])
        indices = self.g.random.integers(-x.shape[axis], x.shape[axis], shape)
        return self.g.Gather(x.name, indices, axis=axis), _replaced(x.shape, axis, *shape)

    def expand(self, x):
        if 1 not in x.shape:
            return None
        axis, extent = x.shape.index(1), self.r.choice(SIZES)
        wanted = _replaced([1] * x.rank, axis, extent)
        return self.g.Expand(x.name, wanted), _replaced(x.shape, axis, extent)


def check_random_graph(seed, target="llvm", most_steps=10):
    graph = RandomGraph(seed, most_steps)
    model = tm.compile_model(graph.proto, target)
    for feeds in graph.feeds():
        outputs = model.run(feeds).values()
        for actual, expected in zip(outputs, onnxruntime_outputs(graph.proto, feeds), strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            tolerance = {"float32": 2e-4, "float64": 1e-6}.get(graph.dtype, 0)
            scale = np.abs(expected).max(initial=1)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)

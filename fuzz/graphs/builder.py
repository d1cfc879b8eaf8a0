"""Grows a graph. Each node is run as it is added, so one that is not valid never gets in."""

import contextlib
import functools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import ml_dtypes  # noqa: F401 (it tells NumPy of bfloat16)
import numpy as np
import onnx

from fuzz.graphs.graph import (
    Extent,
    Graph,
    Node,
    Shape,
    Tensor,
    declaration,
    extent_of,
    is_float,
    size_in,
)
from fuzz.graphs.oracles import Disputed, Invalid, Oracle, largest
from fuzz.graphs.rulings import Unspecified

T = TypeVar("T")

# Primes, and sizes on either side of a vector or a tile.
SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17, 24, 31, 32, 37, 64, 67)
_LONG_SIZES = (127, 256, 521, 1031)  # past a tile for the cache
MOST_ELEMENTS, MOST_AXES = 150_000, 6
_LARGEST = 1e15  # so that the order of a sum of squares does not decide whether it overflows
_SPECIAL = (math.nan, math.inf, -math.inf, 0.0, -0.0)
_FAR_OUT = (20.0, -20.0, 100.0, -100.0, 3e4, 1e-6, -1e-20, 1e-39)


def require(condition: object) -> None:
    if not condition:
        raise Invalid("the step does not suit this tensor")


class Builder:
    """`g.Relu(x)` adds a node. A keyword is an attribute or an operand, as the opset has it."""

    def __init__(self, graph: Graph, r: random.Random) -> None:
        self.graph, self.r, self.opset = graph, r, graph.opset
        self.numbers = np.random.default_rng(r.getrandbits(32))
        self.values: list[Tensor] = []  # what later steps may use
        self._has_extremes = self.chance(0.35)
        self._is_coarse = self.chance(0.2)  # halves, which give ties and exact sums
        self._may_be_empty = self.chance(0.2)
        self._input_share = r.choice([0, 0.15, 0.15, 0.5, 0.9])
        self._operands: list[Tensor] = []

    def chance(self, odds: float) -> bool:
        return self.r.random() < odds

    def one_of(self, *choices: T) -> T:
        return self.r.choice(choices)

    def one_way(self, *ways: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return self.r.choice(ways)

    def usually(self, usual: T, *others: T) -> T:
        """What a rewrite looks for, or now and then a near miss."""
        return usual if self.chance(0.8) else self.r.choice(others)

    def maybe(self, *choices: T) -> T | None:
        """A setting, or None to leave it to its default."""
        return self.r.choice(choices) if self.chance(0.5) else None

    def axis(self, rank: int) -> int:
        require(rank)
        return self.r.randrange(-rank if self.opset >= 11 else 0, rank)

    def axes(self, rank: int, least: int = 1) -> list[int]:
        require(rank >= least)
        chosen = self.r.sample(range(rank), self.r.randint(least, min(rank, 3)))
        return [axis - rank * (self.opset >= 11 and self.chance(0.3)) for axis in chosen]

    def extent(self, most: int = 2000, least: int = 0) -> Extent:
        known = SIZES + _LONG_SIZES * self.chance(0.5)
        sizes = [size for size in known if least <= size <= most] or [least]
        sizes += [0] * (2 * (self._may_be_empty and not least))
        if self.chance(0.35):
            return extent_of(self.r.choices(sizes, k=self.graph.runs))
        return self.r.choice(sizes)

    def size(self, most: int = 100) -> int:
        return self.r.choice([size for size in SIZES if size <= most])

    def each_run(self, function: Callable[..., int], *extents: Extent) -> Extent:
        runs = range(self.graph.runs)
        return extent_of(function(*(size_in(run, n) for n in extents)) for run in runs)

    def product(self, shape: Sequence[Extent]) -> Extent:
        return self.each_run(lambda *sizes: math.prod(sizes), *shape)

    def leaf(self, arrays: Sequence[np.ndarray], input_share: float | None = None) -> Tensor:
        """An input, or a constant if every run can have the same."""
        tensor = Tensor(f"x{len(self.graph.tensors)}", tuple(map(np.asarray, arrays)))
        self.graph.tensors[tensor.name] = tensor
        varies = len({(array.shape, array.tobytes()) for array in tensor.arrays}) > 1
        if varies or self.chance(self._input_share if input_share is None else input_share):
            self.graph.declared[tensor.name] = [
                None if tensor.dtype.kind == "f" and self.chance(0.02) else extent
                for extent in declaration(tensor.shape)
            ]
        return tensor

    def literal(self, value: Any, dtype: Any = None) -> Tensor:
        return self.leaf([np.array(value, dtype)] * self.graph.runs, self._input_share / 2)

    def drawn(
        self, shape: Sequence[Extent], draw: Callable[..., np.ndarray], *extents: Extent,
        is_input: bool = False,
    ) -> Tensor:  # fmt: skip
        """`draw` gets the shape, and the size of each of `extents`, in one run."""
        made: dict[tuple, np.ndarray] = {}
        arrays = []
        for run in range(self.graph.runs):
            key: tuple = tuple(size_in(run, n) for n in shape), *(size_in(run, n) for n in extents)
            require(math.prod(key[0]) <= MOST_ELEMENTS)
            arrays.append(made[key] if key in made else made.setdefault(key, draw(*key)))
        return self.leaf(arrays, 1 if is_input else None)

    def data(self, shape: Sequence[Extent], dtype: Any, is_input: bool = False) -> Tensor:
        """It may have NaN, infinities, or the extremes of an integer."""
        draw = functools.partial(self._numbers, np.dtype(dtype), 1, self._has_extremes)
        return self.drawn(shape, draw, is_input=is_input)

    def weights(self, shape: Sequence[Extent], dtype: Any, scale: float = 1) -> Tensor:
        """Finite numbers, which an earlier node may be using too."""
        alike = [x for x in self._operands if x.shape == tuple(shape) and x.dtype == dtype]
        if alike and self.chance(0.3):
            return self.r.choice(alike)
        draw = functools.partial(self._numbers, np.dtype(dtype), scale, False)
        self._operands.append(self.drawn(shape, draw))
        return self._operands[-1]

    def between(self, shape: Sequence[Extent], dtype: Any, low: float, high: float) -> Tensor:
        return self.drawn(
            shape, lambda at: np.array(self.numbers.uniform(low, high, at)).astype(dtype)
        )

    def indices(self, shape: Sequence[Extent], extent: Extent, dtype: str = "int64") -> Tensor:
        def draw(at: tuple[int, ...], size: int) -> np.ndarray:
            require(size or not math.prod(at))
            return self.numbers.integers(-size * (self.opset >= 11), size or 1, at).astype(dtype)

        least = extent if isinstance(extent, int) else min(extent)
        return self.drawn(shape, draw, least if least and self.chance(0.7) else extent)

    def _numbers(
        self, dtype: np.dtype, scale: float, has_extremes: bool, shape: tuple[int, ...]
    ) -> np.ndarray:
        if dtype == "bool":
            return np.asarray(self.numbers.random(shape) < 0.6)
        if is_float(dtype):
            array: np.ndarray = np.asarray(self.numbers.standard_normal(shape))
            array = np.round(array * 2) / 2 if self._is_coarse else array * scale
            extremes: Sequence[Any] = self.r.sample(self.one_of(_SPECIAL, _FAR_OUT), 2)
        else:
            array = self.numbers.integers(-5 * (dtype.kind == "i"), 6, shape)
            limits = np.iinfo(dtype)
            extremes = limits.min, limits.max, limits.max // 2 + 1
        array = np.array(array).astype(dtype)
        if has_extremes and array.size and self.chance(0.7):
            for _ in range(self.r.randint(1, 4)):
                array.flat[self.r.randrange(array.size)] = self.r.choice(extremes)
        return array

    def partner(self, x: Tensor, dtype: Any = None) -> Tensor:
        """Something that broadcasts with `x`. An earlier value makes a diamond."""
        dtype = x.dtype if dtype is None else dtype
        earlier = [each for each in self.values if each.dtype == dtype and _broadcasts(x, each)]
        if earlier and self.chance(0.45):
            return self.r.choice(earlier)
        shape = list(self.within(x.shape))
        if self.chance(0.2):
            shape = [self.extent(5) if n == 1 else self.one_of(n, 1) for n in (1, *x.shape)]
        return self.data(shape, dtype)

    def within(self, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`. An open extent may do so in some runs only."""

        def narrowed(extent: Extent) -> Extent:
            if not isinstance(extent, int) and self.chance(0.15):
                return self.each_run(lambda size: self.one_of(size, 1), extent)
            return self.one_of(extent, extent, 1)

        return tuple(map(narrowed, shape[self.one_of(0, self.r.randint(0, len(shape))) :]))

    def sizes(self, shape: Sequence[Extent]) -> Tensor:
        """A shape as an operand: worked out from other shapes, as exporters do, or else given."""
        holders = {n: (x, axis) for x in self.values for axis, n in enumerate(x.shape)}
        is_open = [not isinstance(n, int) for n in shape]
        is_held = all(n in holders for n, opened in zip(shape, is_open) if opened)
        if not (shape and is_held and self.chance(0.85 if any(is_open) else 0.1)):
            runs = range(self.graph.runs)
            arrays = [np.array([size_in(run, n) for n in shape], "int64") for run in runs]
            return self.leaf(arrays, self._input_share / 2)
        parts = [
            self.Gather(self.Shape(holders[n][0]), self.literal([holders[n][1]]))
            if n in holders
            else self.literal([n])
            for n in shape
        ]
        return self.Concat(*parts, axis=0)

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        return functools.partial(self.add, kind)

    def add(
        self, kind: str, *given: Any, results: int = 1, captured: Sequence[Tensor] = (),
        **settings: Any,
    ) -> Any:  # fmt: skip
        require(onnx.defs.has(kind, self.opset))
        schema = onnx.defs.get_schema(kind, self.opset)
        require(not schema.deprecated)
        operands, attributes = dict(enumerate(given)), {}
        places = {formal.name: at for at, formal in enumerate(schema.inputs)}
        for name, value in settings.items():
            if value is None:
                continue
            if name in schema.attributes:
                require(not isinstance(value, Tensor) and value != [])
                attributes[name] = value
            else:
                require(name in places)
                operands[places[name]] = value
        count = max(at + 1 for at, value in operands.items() if value is not None)
        require(schema.min_input <= count <= schema.max_input and results <= schema.max_output)
        inputs = [self._operand(schema, at, operands) for at in range(count)]
        names = tuple(f"t{len(self.graph.tensors) + at}" for at in range(results))
        node = Node(kind, tuple(inputs), names, attributes, tuple(x.name for x in captured))
        made = self._run(node)
        self.graph.nodes.append(node)
        self.graph.tensors.update(zip(names, made))
        self.values += made
        return made[0] if results == 1 else made

    def _operand(self, schema: onnx.defs.OpSchema, at: int, operands: dict[int, Any]) -> str:
        """A plain number has the dtype of the data where the schema ties the two."""
        if (value := operands.get(at)) is None or isinstance(value, Tensor):
            return "" if value is None else value.name
        kinds = [formal.type_str for formal in schema.inputs]
        kinds += kinds[-1:] * len(operands)
        for other, tensor in operands.items():
            if isinstance(tensor, Tensor) and kinds[other] == kinds[at]:
                return self.literal(np.array(value).astype(tensor.dtype)).name
        array = np.array(value)
        return self.literal(array, "float32" if array.dtype.kind == "f" else None).name

    def _run(self, node: Node) -> list[Tensor]:
        runs = [
            {name: self.graph.tensors[name].arrays[run] for name in node.reads}
            for run in range(self.graph.runs)
        ]
        oracle = Oracle(node, self.opset, runs[0])
        made = list(map(Tensor, node.outputs, zip(*map(oracle, runs))))
        for x in made:
            require(x.size <= MOST_ELEMENTS and x.rank <= MOST_AXES)
            require(all(array.ndim == x.rank for array in x.arrays))
            require(not is_float(x.dtype) or max(map(largest, x.arrays)) < _LARGEST)
        return made

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Take back what a step has added, if it cannot be finished."""
        graph = self.graph
        lists: list[list] = [graph.nodes, self.values, self._operands]
        lengths, tensors = list(map(len, lists)), dict(graph.tensors)
        try:
            yield
        except (Invalid, Unspecified, Disputed) as error:
            if isinstance(error, Disputed):
                graph.disputes.append(str(error))
            for each, length in zip(lists, lengths):
                del each[length:]
            graph.tensors = tensors
            graph.declared = {name: x for name, x in graph.declared.items() if name in tensors}


def _broadcasts(a: Tensor, b: Tensor) -> bool:
    pairs = (zip(x.shape[::-1], y.shape[::-1]) for x, y in zip(a.arrays, b.arrays))
    return all(m == n or 1 in (m, n) for pair in pairs for m, n in pair)

"""Maps from one set of indices to another, such as `lambda i, j: (i // 4, j, i % 4)`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from tensormill.base.dtype import INT64, DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.base.surface import internal
from tensormill.ir import Binds, Node, node, substitute
from tensormill.ir import printer as printing
from tensormill.tir import op
from tensormill.tir.arith import Analyzer, Poly, solve
from tensormill.tir.arith.analyzer import is_index
from tensormill.tir.evaluate import Evaluator
from tensormill.tir.expr import FloorMod, PrimExpr, Range, Var


@internal("derived_inverse")
@node
class IndexMap(Node):
    """Sends `initial_indices` to `final_indices`. A given inverse is used only by `inverse`."""

    AXIS_SEPARATOR: ClassVar[str] = "axis_separator"

    initial_indices: Binds[tuple[Var, ...]]
    final_indices: tuple[PrimExpr, ...]
    inverse_index_map: IndexMap | None = None

    @staticmethod
    def from_func(
        mapping_function: Callable[..., Any],
        ndim: int | None = None,
        inverse_index_map: Callable[..., Any] | IndexMap | None = None,
        *,
        index_dtype: str = "int64",
    ) -> IndexMap:
        """The map that a Python function computes. One that takes `*indices` needs `ndim`."""
        index_map, separators = IndexMap.from_func_with_separators(
            mapping_function, ndim, inverse_index_map, index_dtype=index_dtype
        )
        if separators:
            raise InvalidValueError(
                "this index map cannot have an AXIS_SEPARATOR: every buffer lies in flat memory"
            )
        return index_map

    @staticmethod
    def from_func_with_separators(
        mapping_function: Callable[..., Any],
        ndim: int | None = None,
        inverse_index_map: Callable[..., Any] | IndexMap | None = None,
        *,
        index_dtype: str = "int64",
    ) -> tuple[IndexMap, list[int]]:
        """The map, and how many of its results come before each `AXIS_SEPARATOR`."""
        initial, results = call_on_indices(mapping_function, ndim, index_dtype)
        final: list[PrimExpr] = []
        separators = []
        for result in results:
            if isinstance(result, str) and result == IndexMap.AXIS_SEPARATOR:
                separators.append(len(final))
            elif op.is_operand(result) and op.convert(result).dtype.is_integer:
                final.append(op.cast(result, index_dtype))
            else:
                raise InvalidTypeError(f"an index map must return integers, not {result!r}")
        if inverse_index_map is not None and not isinstance(inverse_index_map, IndexMap):
            inverse_index_map = IndexMap.from_func(
                inverse_index_map, len(final), index_dtype=index_dtype
            )
        return IndexMap(tuple(initial), tuple(final), inverse_index_map), separators

    def __call__(self, *indices: Any) -> list[PrimExpr]:
        return self.map_indices(indices)

    def map_indices(self, indices: Sequence[Any]) -> list[PrimExpr]:
        """Where `indices` go, in the widest of their dtypes."""
        values = [op.convert(index) for index in self._one_each(indices)]
        dtype = self._widest(values)
        analyzer, given = Analyzer(), {}
        for var, value in zip(self.initial_indices, values):
            given[var] = op.cast(value, var.dtype)
            if is_index(var) and is_index(value) and analyzer.is_pure(value):
                given[var] = stand_in = var.replace()  # unlike a cast, it hides nothing
                analyzer.bind(stand_in, value)
        return [analyzer.poly(substitute(i, given)).to_expr(dtype) for i in self.final_indices]

    def map_shape(self, shape: Sequence[Any], analyzer: Analyzer | None = None) -> list[PrimExpr]:
        """The shape that holds the image of `shape`. A result `x % n` always gets all `n`."""
        domain = self._domain(shape)
        inside = self._within(domain, analyzer)
        dtype = self._widest([each.extent for each in domain])
        extents = []
        for index in self.final_indices:
            bounds = inside.extremes(inside.poly(index), set(self.initial_indices))
            if bounds is None or not inside.is_nonnegative(bounds[0]):
                raise InvalidValueError(f"cannot show that {index} is bounded and never negative")
            is_digit = isinstance(index, FloorMod) and op.const_int(index.b)
            extents.append(op.cast(index.b, dtype) if is_digit else (bounds[1] + 1).to_expr(dtype))  # type: ignore[attr-defined]
        return extents

    def derived_inverse(self, shape: Sequence[Any], analyzer: Analyzer | None = None) -> IndexMap:
        """A map that undoes this one on `shape`. That it exists proves this one one-to-one."""
        domain = self._domain(shape)
        inside = self._within(domain, analyzer)
        axes = []
        for at, extent in enumerate(self.map_shape(shape, analyzer)):
            axes.append(Var(f"axis{at}", extent.dtype))
            inside.bind(axes[-1], Range.of(extent))
        unknowns = set(self.initial_indices)
        equations = [(inside.poly(i), inside.poly(a)) for i, a in zip(self.final_indices, axes)]
        solution = solve(equations, unknowns, inside)
        values = []
        for var, each in zip(self.initial_indices, domain):
            value = solution.get(var, inside.poly(var))
            if not unknowns.isdisjoint(value.variables):
                raise InvalidValueError(
                    f"the map cannot be inverted: it may not be one-to-one in {var.name}"
                )
            values.append(value.to_expr(each.extent.dtype))
        return IndexMap(tuple(axes), tuple(values))

    def non_surjective_inverse(
        self, shape: Sequence[Any], analyzer: Analyzer | None = None
    ) -> tuple[IndexMap, PrimExpr]:
        """The inverse, and the condition on its indices under which they name padding."""
        domain = self._domain(shape)
        inverse, extents = self.derived_inverse(shape, analyzer), self.map_shape(shape, analyzer)
        axes, sources = inverse.initial_indices, inverse.final_indices
        inside = inverse._within([Range.of(extent) for extent in extents], analyzer)
        sizes = [[inside.poly(n) for n in side] for side in (extents, [d.extent for d in domain])]
        if Poly.product(sizes[0]) == Poly.product(sizes[1]):
            return inverse, op.const(False)
        faults = []
        for source, each in zip(sources, domain):
            faults += [source < each.min, source >= each.min + each.extent]
        faults += [back != axis for back, axis in zip(self.map_indices(sources), axes)]
        return inverse, op.any(*map(inside.simplify, faults))

    def inverse(self, shape: Sequence[Any]) -> IndexMap:
        """The inverse of a map that sends `shape` onto a box, with no padding."""
        if self.inverse_index_map is not None:
            return self.inverse_index_map
        inverse, is_padding = self.non_surjective_inverse(shape)
        if not op.is_const(is_padding, 0):
            raise InvalidValueError(
                f"the map has no inverse, since it leaves padding where {is_padding}",
                hint="use non_surjective_inverse",
            )
        return inverse

    def is_equivalent_to(self, other_map: IndexMap) -> bool:
        """Whether the two can be shown to agree on all indices."""
        ranks = [(len(m.initial_indices), len(m.final_indices)) for m in (self, other_map)]
        if ranks[0] != ranks[1]:
            return False
        indices = [Var("i", INT64) for _ in self.initial_indices]
        return all(map(Analyzer().can_prove_equal, self(*indices), other_map(*indices)))

    def map_tensor(self, arr_src: Any) -> Any:
        """A copy of a tensor or a NumPy array in the new layout. Padding is zero."""
        source = arr_src.numpy() if hasattr(arr_src, "numpy") else np.asarray(arr_src)
        shape = [op.const_int(n) for n in self.map_shape([op.int64(n) for n in source.shape])]
        if None in shape:
            raise InvalidValueError("cannot apply a map that has free variables to a tensor")
        result = np.zeros([max(extent or 0, 0) for extent in shape], source.dtype)
        grid = np.indices(source.shape).reshape(source.ndim, source.size)
        indices = {v: row.astype(v.dtype.numpy) for v, row in zip(self.initial_indices, grid)}
        evaluate = Evaluator(indices, lambda buffer: _refuse_load())
        flat = np.zeros(source.size, np.int64)
        for index, extent in zip(self.final_indices, result.shape):
            flat = flat * extent + evaluate(index)
        if np.unique(flat).size < source.size:
            raise InvalidValueError("the map sends two elements of the tensor to one place")
        result.reshape(-1)[flat] = source.reshape(-1)
        if isinstance(arr_src, np.ndarray):
            return result
        from tensormill import runtime  # only tensors need it, and it is slow to import

        return runtime.tensor(result)

    map_ndarray = map_tensor

    def _one_each(self, values: Sequence[Any]) -> Sequence[Any]:
        if len(values) != len(self.initial_indices):
            raise InvalidValueError(
                f"the map takes {len(self.initial_indices)} indices, not {len(values)}"
            )
        return values

    def _domain(self, shape: Sequence[Any]) -> list[Range]:
        return [
            n if isinstance(n, Range) else Range.of(op.convert(n)) for n in self._one_each(shape)
        ]

    def _within(self, domain: Sequence[Range], analyzer: Analyzer | None) -> Analyzer:
        inside = analyzer.fork() if analyzer else Analyzer()
        for var, each in zip(self.initial_indices, domain):
            inside.bind(var, each)
        return inside

    def _widest(self, values: Sequence[PrimExpr]) -> DataType:
        return max((value.dtype for value in values), key=lambda d: d.bits, default=INT64)


def _refuse_load() -> np.ndarray:
    raise InvalidValueError("an index map must not read memory")


def call_on_indices(
    function: Callable[..., Any], count: int | None, dtype: str
) -> tuple[list[Var], Sequence[Any]]:
    """`count` variables, named after the parameters of `function`, and what it returns for them."""
    if not callable(function):
        raise InvalidTypeError(f"an index map must be a function, not {function!r}")
    parameters = inspect.signature(function).parameters.values()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names = [p.name for p in positional if p.default is p.empty]
    keywords = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.default is p.empty]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
    if rest is not None:
        if count is None:
            raise InvalidValueError(f"an index map that takes *{rest} needs ndim")
        names += [f"{rest}_{at}" for at in range(count - len(names) - len(keywords))]
    if count is not None and count != len(names) + len(keywords):
        raise InvalidValueError(f"the map must be a function of {count} indices")
    indices = [Var(name, DataType(dtype)) for name in (*names, *keywords)]
    results = function(*indices[: len(names)], **dict(zip(keywords, indices[len(names) :])))
    return indices, results if isinstance(results, list | tuple) else [results]


def as_index_map(mapping: IndexMap | Callable[..., Any], extents: Sequence[PrimExpr]) -> IndexMap:
    """`mapping`, as a map of one index for each of `extents`."""
    if isinstance(mapping, IndexMap):
        mapping._one_each(extents)
        return mapping
    dtype = max((extent.dtype for extent in extents), key=lambda d: d.bits, default=INT64)
    return IndexMap.from_func(mapping, len(extents), index_dtype=dtype)


@printing.expression.register
def _(index_map: IndexMap, printer: printing.Printer) -> str:
    names = ", ".join(printing.expression(var, printer) for var in index_map.initial_indices)
    results = "".join(f"{printing.expression(i, printer)}, " for i in index_map.final_indices)
    return f"T.index_map(lambda {names}: ({results.rstrip()}))"

"""Tensor expressions evaluated with NumPy: the reference, and how constants are folded."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensormill.base.errors import InvalidValueError
from tensormill.base.host import on_every_core
from tensormill.ir import substitute
from tensormill.te import grids
from tensormill.te.external import ExternOp
from tensormill.te.reduction import Reduce
from tensormill.te.tensor import ComputeOp, Tensor, producers_first
from tensormill.tir import IterVar, Var, op
from tensormill.tir.evaluate import Evaluator, numpy_function
from tensormill.tir.interpreter import REFERENCE_RUNNER
from tensormill.tir.stmt import make_prim_func

# Points evaluated at once. Every subexpression takes an array of this size.
_CHUNK = 1 << 18
_PRODUCT_CHUNK = 1 << 22  # for a sum of products, which are never stored


def evaluate(
    output: Tensor, inputs: Mapping[Tensor, np.ndarray], sizes: Mapping[Var, int] | None = None
) -> np.ndarray:
    """The value of `output`, given its placeholders, and the sizes that their shapes leave open."""
    arrays = dict(inputs)
    dimensions = (pair for t, array in inputs.items() for pair in zip(t.shape, np.shape(array)))
    known = {n: size for n, size in dimensions if isinstance(n, Var)} | dict(sizes or {})
    variables = {var: var.dtype.numpy.type(size) for var, size in known.items()}
    value = Evaluator(variables, arrays.__getitem__)
    operations = producers_first([output])
    with np.errstate(all="ignore"):
        for check in (check for operation in operations for check in operation.requirements):
            value.check(check.condition, check.message, check.shown)
        for operation in operations:
            if not isinstance(operation, ComputeOp | ExternOp):
                _require_input(operation.output(0), arrays.get(operation.output(0)), value)
                continue
            for tensor in operation.outputs:
                arrays[tensor] = np.empty(list(map(value, tensor.shape)), tensor.dtype.numpy)
            if isinstance(operation, ComputeOp):
                _compute(operation, value)
            else:
                _run(operation, value)
    return arrays[output]


def _require_input(tensor: Tensor, array: np.ndarray | None, value: Evaluator) -> None:
    if array is None:
        raise InvalidValueError(f"the placeholder {tensor.name!r} was given no value")
    shape = tuple(int(size) for size in map(value, tensor.shape))
    if (array.shape, array.dtype) != (shape, tensor.dtype.numpy):
        raise InvalidValueError(
            f"{tensor.name!r} must be {tensor.dtype} of shape {shape}, "
            f"not {array.dtype} of shape {array.shape}"
        )


def _run(extern: ExternOp, value: Evaluator) -> None:
    buffers = {
        x: op.decl_buffer(x.shape, x.dtype, x.name) for x in (*extern.inputs, *extern.outputs)
    }
    func = make_prim_func(list(buffers.values()), extern.body_over(buffers))
    sizes = {var: op.const(size.item(), var.dtype) for var, size in value.variables.items()}
    dense = (np.asarray(value.array_of(x), order="C") for x in buffers)  # an input may be a view
    REFERENCE_RUNNER.get()(substitute(func, sizes), *dense)


def _compute(compute: ComputeOp, value: Evaluator) -> None:
    reduction, rank = compute.reduction, len(compute.axis)
    at_once = reduction is not None and reduction.combiner.built_in and not compute.is_ragged
    axes = (*compute.axis, *(compute.reduce_axis if at_once else ()))
    ranges = [range(value(a.dom.min), value(a.dom.min + a.dom.extent)) for a in axes]
    is_large = math.prod(map(len, ranges)) > _CHUNK
    if is_large and (source := grids.match_reshape(compute)) is not None:
        given, wanted = value.array_of(source), value.array_of(compute.output(0))
        if given.size == wanted.size:
            wanted.reshape(given.shape)[...] = given
            return
    factors = grids.match_factors(compute) if is_large else None

    @np.errstate(all="ignore")
    def fill(chunk: Sequence[range]) -> None:
        grid = np.ix_(
            *(np.arange(r.start, r.stop, dtype=a.var.dtype.numpy) for r, a in zip(chunk, axes))
        )
        points = _binding(value, {a.var: at for a, at in zip(axes, grid)})
        if reduction is None:
            results = list(map(points, compute.body))
        elif factors:
            total = grids.sum_of_products([*map(points, factors)], [*map(len, chunk)], rank)
            results = [total if reduction.dtype.is_float else total.astype(np.int64)]  # it may wrap
        elif at_once:
            results = [_reduce_at_once(reduction, points, chunk)]
        else:
            totals = _reduce_by_steps(reduction, points)
            results = [totals[formula.value_index] for formula in compute.body]  # type: ignore[attr-defined]
        place = tuple(slice(each.start, each.stop) for each in chunk[:rank])
        for tensor, result in zip(compute.outputs, results):
            value.array_of(tensor)[place] = result

    if factors:  # the longest axis is cut first, so that each factor's elements are used often
        order = sorted(range(rank), key=lambda axis: -len(ranges[axis]))
        for chunk in _chunks(ranges, order, _PRODUCT_CHUNK):  # BLAS has threads of its own
            fill(chunk)
    elif all(ranges[:rank]):
        on_every_core(fill, list(_chunks(ranges, range(rank), _CHUNK)))


def _binding(value: Evaluator, more: Mapping[Var, Any]) -> Evaluator:
    return grids.GridEvaluator({**value.variables, **more}, value.array_of, value.mask)


def _reduce_at_once(reduction: Reduce, points: Evaluator, chunk: Sequence[range]) -> Any:
    """`points` spans the axes of the reduction too, which are the last of `chunk`."""
    assert reduction.combiner.built_in is not None
    combine, dtype = numpy_function(reduction.combiner.built_in), reduction.dtype
    shape, rank = [len(each) for each in chunk], len(chunk) - len(reduction.axis)
    start = np.broadcast_to(points(reduction.start[0]), shape[:rank] + [1] * len(reduction.axis))
    if not all(shape):
        return start.reshape(shape[:rank])
    term = op.if_then_else(
        reduction.condition, *reduction.source, *reduction.combiner.identity_element
    )
    total = combine.reduce(
        np.broadcast_to(points(term), shape),
        axis=tuple(range(rank, len(chunk))),
        dtype=np.float64 if dtype.is_float else dtype.numpy,
    )
    return combine(start.reshape(shape[:rank]), total) if reduction.init else total


def _reduce_by_steps(reduction: Reduce, points: Evaluator) -> list[Any]:
    totals = list(map(points, reduction.start))
    held = [Var("total", each.dtype) for each in reduction.source]
    formulas = reduction.step(held)
    for step in _steps(reduction.axis, points):
        new = map(_binding(step, dict(zip(held, totals))), formulas)
        totals = [np.where(step.mask, *pair) for pair in zip(new, totals)]
    return totals


def _steps(axes: Sequence[IterVar], points: Evaluator) -> Iterator[Evaluator]:
    """`points` at each step of a reduction, masked to those whose range has that step."""
    if not axes:
        yield points
        return
    var, start = axes[0].var, points(axes[0].dom.min)
    stop = start + points(axes[0].dom.extent)
    for at in np.arange(np.min(start), np.max(stop), dtype=var.dtype.numpy):
        step = _binding(points, {var: at}).where((start <= at) & (at < stop))
        yield from _steps(axes[1:], step)


def _chunks(ranges: Sequence[range], order: Sequence[int], most: int) -> Iterator[Sequence[range]]:
    """Pieces of a grid that have at `most` points, as far as cutting the axes in `order` can."""
    size = math.prod(map(len, ranges))
    axis = next((axis for axis in order if len(ranges[axis]) > 1), None)
    if size <= most or axis is None:
        yield ranges
        return
    whole = ranges[axis]
    step = max(1, most * len(whole) // size)
    for start in range(0, len(whole), step):
        piece = [*ranges[:axis], whole[start : start + step], *ranges[axis + 1 :]]
        yield from _chunks(piece, order, most)

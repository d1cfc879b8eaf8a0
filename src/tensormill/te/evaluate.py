"""Tensor expressions evaluated with NumPy: the reference, and how constants are folded."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tensormill.base.errors import InvalidValueError
from tensormill.te.reduction import Reduce
from tensormill.te.tensor import ComputeOp, Tensor, producers_first
from tensormill.tir import Var
from tensormill.tir.evaluate import Evaluator, numpy_function

# Points evaluated at once. Every subexpression takes an array of this size.
_CHUNK = 1 << 18


def evaluate(
    output: Tensor, inputs: Mapping[Tensor, np.ndarray], sizes: Mapping[Var, int] | None = None
) -> np.ndarray:
    """The value of `output`, given its placeholders, and the sizes that their shapes leave open."""
    arrays = dict(inputs)
    dimensions = (pair for t, array in inputs.items() for pair in zip(t.shape, np.shape(array)))
    known = {n: size for n, size in dimensions if isinstance(n, Var)} | dict(sizes or {})
    variables = {var: var.dtype.numpy.type(size) for var, size in known.items()}
    with np.errstate(all="ignore"):
        for tensor in producers_first([output]):
            if isinstance(tensor.op, ComputeOp):
                arrays[tensor] = _compute(tensor, tensor.op, arrays, variables)
            else:
                _require_input(tensor, arrays.get(tensor), variables)
    return arrays[output]


def _require_input(tensor: Tensor, array: np.ndarray | None, variables: Mapping) -> None:
    if array is None:
        raise InvalidValueError(f"the placeholder {tensor.name!r} was given no value")
    shape = tuple(int(size) for size in map(Evaluator(variables), tensor.shape))
    if (array.shape, array.dtype) != (shape, tensor.dtype.numpy):
        raise InvalidValueError(
            f"{tensor.name!r} must be {tensor.dtype} of shape {shape}, "
            f"not {array.dtype} of shape {array.shape}"
        )


def _compute(
    tensor: Tensor, compute: ComputeOp, arrays: Mapping[Tensor, np.ndarray], variables: Mapping
) -> np.ndarray:
    axes, body = (*compute.axis, *compute.reduce_axis), compute.body
    value = Evaluator(variables)
    ranges = [range(value(a.dom.min), value(a.dom.min + a.dom.extent)) for a in axes]
    result = np.empty([len(each) for each in ranges[: tensor.ndim]], tensor.dtype.numpy)
    if isinstance(body, Reduce) and not all(ranges):
        result[...] = value(body.identity)
    for chunk in _chunks(ranges, tensor.ndim) if all(ranges) else ():
        grid = np.ix_(
            *(np.arange(r.start, r.stop, dtype=a.var.dtype.numpy) for r, a in zip(chunk, axes))
        )
        evaluator = Evaluator(
            {**variables, **{a.var: at for a, at in zip(axes, grid)}}, arrays.__getitem__
        )
        if isinstance(body, Reduce):
            terms = np.broadcast_to(evaluator(body.source), [len(each) for each in chunk])
            precise = np.float64 if body.dtype.is_float else body.dtype.numpy
            over = tuple(range(tensor.ndim, len(axes)))
            values = numpy_function(body.combiner).reduce(terms, axis=over, dtype=precise)
        else:
            values = evaluator(body)
        result[tuple(slice(each.start, each.stop) for each in chunk[: tensor.ndim])] = values
    return result


def _chunks(ranges: Sequence[range], spatial: int) -> Iterator[Sequence[range]]:
    """Pieces of a grid that are small enough, cut along its first `spatial` axes."""
    size = math.prod(map(len, ranges))
    axis = next((axis for axis in range(spatial) if len(ranges[axis]) > 1), None)
    if size <= _CHUNK or axis is None:
        yield ranges
        return
    whole = ranges[axis]
    step = max(1, _CHUNK * len(whole) // size)
    for start in range(0, len(whole), step):
        yield from _chunks(
            [*ranges[:axis], whole[start : start + step], *ranges[axis + 1 :]], spatial
        )

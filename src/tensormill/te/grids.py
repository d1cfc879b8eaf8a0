"""Evaluating over a whole grid of points at NumPy's own speed: by views, and by matrix products.

Indexing with arrays costs some nanoseconds for each element, and a model has 10⁸ weights to fold.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensormill.ir import structural_equal
from tensormill.te.tensor import ComputeOp
from tensormill.tir import PrimExpr, op
from tensormill.tir import expr as e
from tensormill.tir.evaluate import Evaluator

_FEW = 4096  # points; recognising a view costs more than gathering these


class GridEvaluator(Evaluator):
    """A load may give a read-only view, so no array may change while its values are in use."""

    def _load(self, source: Any, indices: tuple[PrimExpr, ...]) -> Any:
        view = _view_at(self.array_of(source), list(map(self, indices)))
        return super()._load(source, indices) if view is None else view


def _view_at(array: np.ndarray, position: Sequence[Any]) -> np.ndarray | None:
    """`array[position]`, if each index is in bounds and moves by even steps along every axis."""
    if not position or (points := np.broadcast(*position)).size < _FEW:
        return None
    strides, corner = [0] * points.ndim, []
    for index, extent, stride in zip(position, array.shape, array.strides):
        index = np.array(index, copy=None, ndmin=points.ndim)
        steps = _even_steps(index) if 0 <= index.min() <= index.max() < extent else None
        if steps is None:
            return None
        strides = [total + step * stride for total, step in zip(strides, steps)]
        corner.append(slice(int(index.flat[0]), None))
    return np.lib.stride_tricks.as_strided(array[*corner], points.shape, strides, writeable=False)


def _even_steps(index: np.ndarray) -> list[int] | None:
    steps = []
    for axis, length in enumerate(index.shape):
        differences = np.diff(index.astype(np.int64, copy=False), axis=axis) if length > 1 else 0
        steps.append(int(np.ravel(differences)[0]))
        if np.any(differences != steps[-1]):
            return None
    return steps


def match_reshape(compute: ComputeOp) -> Any:
    """The tensor whose elements `compute` takes in their own order, or None."""
    match compute.body:
        case (e.ProducerLoad() as load,):
            flat = op.flat_index([axis.var for axis in compute.axis], compute.output(0).shape)
            wanted = op.unflatten_index(flat, load.producer.shape)
            if all(map(structural_equal, load.indices, wanted)):
                return load.producer
    return None


def match_factors(compute: ComputeOp) -> Sequence[PrimExpr] | None:
    """The two loads, if `compute` is a plain sum of their products, which float64 holds exactly."""
    reduction = compute.reduction
    if reduction is None or reduction.combiner.built_in is not e.Add or compute.is_ragged:
        return None
    is_plain = op.is_const(reduction.condition, 1) and not reduction.init
    match reduction.source:
        case (e.Mul(a, b),) if is_plain and _is_narrow_load(a) and _is_narrow_load(b):
            return a, b
    return None


def _is_narrow_load(factor: PrimExpr) -> bool:
    match factor:
        case e.Cast(value=e.ProducerLoad() as load) if factor.dtype == "int32":
            return load.dtype in ("int8", "uint8")
        case e.Cast(value=e.ProducerLoad() as load):
            return factor.dtype == "float32" and load.dtype.is_half
    return isinstance(factor, e.ProducerLoad) and factor.dtype == "float32"


def sum_of_products(factors: Sequence[Any], shape: Sequence[int], rank: int) -> np.ndarray:
    """In float64, over all axes of `shape` but the first `rank`. The factors broadcast to it."""
    operands: list[Any] = []
    used: set[int] = set()
    for factor in factors:
        factor = np.array(factor, np.float64, ndmin=len(shape))
        axes = [axis for axis, length in enumerate(factor.shape) if length != 1]
        operands += [factor.squeeze(), axes]
        used.update(axes)
    kept = sorted(used & {*range(rank)})
    repeats = np.prod([shape[axis] for axis in range(rank, len(shape)) if axis not in used])
    total = np.einsum(*operands, kept, optimize=True)
    total = total.reshape([shape[axis] if axis in used else 1 for axis in range(rank)])
    return total if repeats == 1 else total * repeats

"""ATen's operators on complex tensors. Relax has none, so each is a pair of real ones.

The `Node` of such a call has the dtype of the parts, so the usual converters can work on them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

# These fill the table of converters, which this module reads.
from tensormill.frontend.torch import indexing, layers, reductions  # noqa: F401
from tensormill.frontend.torch.elementwise import add, divide, multiply, subtract
from tensormill.frontend.torch.node import (
    CONVERTERS,
    Converter,
    Node,
    converts,
    overloads,
    shape_of,
)
from tensormill.frontend.torch.shapes import select
from tensormill.frontend.torch.tensors import as_array
from tensormill.relax import Constant, Expr
from tensormill.relax import op as ops

# For the calls that take or give a complex tensor.
COMPLEX_CONVERTERS: dict[Any, Converter] = {}
converts_complex = functools.partial(converts, table=COMPLEX_CONVERTERS)


@dataclass(frozen=True)
class Complex:
    real: Expr
    imag: Expr


def constant_of(tensor: torch.Tensor) -> Constant | Complex:
    """A copy, so that what PyTorch does to its weights later changes nothing here."""
    if tensor.is_complex():
        return Complex(*(Constant(as_array(part).copy()) for part in (tensor.real, tensor.imag)))
    return Constant(as_array(tensor).copy())


def parts(node: Node, value: Any) -> tuple[Any, Any]:
    """The real and the imaginary part of a tensor, a number, or each item of a list."""
    if isinstance(value, Complex | complex):
        return value.real, value.imag
    if isinstance(value, list):
        reals, imaginaries = zip(*(parts(node, each) for each in value))
        return list(reals), list(imaginaries)
    return value, node.broadcast(node.tensor(0), shape_of(value)) if isinstance(value, Expr) else 0


def _part_by_part(positions: Sequence[int], node: Node, *args: Any, **options: Any) -> Any:
    """For an operator that moves or adds the operands at `positions`."""
    sides = zip(*(parts(node, x) if at in positions else (x, x) for at, x in enumerate(args)))
    real, imag = (CONVERTERS[node.call.target](node, *side, **options) for side in sides)
    if node.dtype.is_bool:
        return ops.logical_or(node.tensor(real), node.tensor(imag))
    if not node.result().is_complex():
        return real
    return list(map(Complex, real, imag)) if isinstance(real, list) else Complex(real, imag)


_LINEAR = {
    (0,): """
        alias clone detach lift_fresh lift_fresh_copy _to_copy convert_element_type view
        _unsafe_view unsqueeze squeeze squeeze.dim squeeze.dims expand permute slice.Tensor
        select.int split_with_sizes flip repeat diagonal unfold as_strided index_select gather
        index.Tensor neg sum sum.dim_IntList mean mean.dim cumsum cat scalar_tensor
        reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d
    """,
    (1,): "full",
    (0, 1): "add sub slice_scatter select_scatter full_like fill copy",
    (0, 2): "constant_pad_nd index_put",
    (1, 2): "where.self",
    (): "empty.memory_format empty_strided empty_permuted empty_like",
}
for _positions, _names in _LINEAR.items():
    converts_complex(*_names.split())(functools.partial(_part_by_part, _positions))
for _target in overloads("_assert_tensor_metadata"):
    COMPLEX_CONVERTERS[_target] = CONVERTERS[_target]


@converts_complex("mul", "mm", "bmm", "matmul", "mv", "dot")
def product(node: Node, x: Any, y: Any) -> Complex:
    return _product(functools.partial(CONVERTERS[node.call.target], node), node, x, y)


def _product(times: Callable[..., Expr], node: Node, x: Any, y: Any) -> Complex:
    if not isinstance(y, Complex | complex):
        return Complex(*(times(part, y) for part in parts(node, x)))
    if not isinstance(x, Complex | complex):
        return Complex(*(times(x, part) for part in parts(node, y)))
    real = subtract(node, times(x.real, y.real), times(x.imag, y.imag))
    return Complex(real, add(node, times(x.real, y.imag), times(x.imag, y.real)))


@converts_complex("div")
def quotient(node: Node, x: Any, y: Any) -> Complex:
    if not isinstance(y, Complex | complex):
        return Complex(*(divide(node, part, y) for part in parts(node, x)))
    # The square of the divisor's size might overflow, or vanish.
    size = node.emit(magnitude(node, y))
    turn = Complex(node.emit(divide(node, y.real, size)), node.emit(-divide(node, y.imag, size)))
    return quotient(node, _product(functools.partial(multiply, node), node, x, turn), size)


@converts_complex("reciprocal")
def reciprocal(node: Node, x: Complex) -> Complex:
    return quotient(node, 1, x)


@converts_complex("abs")
def magnitude(node: Node, x: Complex | complex) -> Expr:
    return CONVERTERS[torch.ops.aten.hypot.default](node, x.real, x.imag)


@converts_complex("angle")
def angle(node: Node, x: Complex) -> Expr:
    return ops.atan2(x.imag, x.real)


@converts_complex("complex")
def from_parts(node: Node, real: Expr, imag: Expr) -> Complex:
    return Complex(node.broadcast(real, node.shape), node.broadcast(imag, node.shape))


@converts_complex("polar")
def polar(node: Node, size: Expr, phase: Expr) -> Complex:
    return Complex(size * ops.cos(phase), size * ops.sin(phase))


@converts_complex("exp")
def exponential(node: Node, x: Complex) -> Complex:
    return polar(node, node.emit(ops.exp(x.real)), x.imag)


@converts_complex("_conj", "_conj_physical")
def conjugate(node: Node, x: Complex) -> Complex:
    return Complex(x.real, ops.negative(x.imag))


@converts_complex("view_as_real")
def interleaved(node: Node, x: Complex) -> Expr:
    return node.emit(ops.stack([x.real, x.imag], -1))


@converts_complex("view_as_complex")
def taken_apart(node: Node, x: Expr) -> Complex:
    return Complex(select(node, x, -1, 0), select(node, x, -1, 1))

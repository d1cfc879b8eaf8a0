"""Working out a call at compile time, from constants and from shape arithmetic."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tensormill import te, tir
from tensormill.base import limits
from tensormill.ir import Node, substitute, walk
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.evaluation import evaluate_call
from tensormill.relax.expr import Call, Constant, Expr, Tuple
from tensormill.relax.instance import has_instance, instantiate, tensor_operands
from tensormill.relax.matching import leaves_of
from tensormill.relax.op.create import TensorOf
from tensormill.relax.operator import operator_of
from tensormill.te.tensor import ComputeOp, PlaceholderOp, producers_first
from tensormill.tir import PrimExpr, builtin, op
from tensormill.tir.arith import Analyzer
from tensormill.tir.arith.analyzer import is_index
from tensormill.tir.arith.sizes import is_long

# A step on the way to a constant, such as padding, may be this many times as large as it may be.
_ROOM_FOR_STEPS = 16
_MOST_REUSE = 4  # how often the same weights may appear in one folded constant
# The most elements that a tensor of shape arithmetic has.
_SMALL_SYMBOLIC = 64


def fold(call: Call, builder: BlockBuilder) -> Expr | None:
    """A constant or a `TensorOf` that equals `call`, if its operands are known well enough.

    What the call would have checked of the open dimensions is emitted into `builder`.
    """
    operator = operator_of(call)
    if operator is None or not operator.is_foldable or not has_instance(call):
        return None
    instance, tensors = instantiate(call), tensor_operands(call)
    shapes: list[Any] = [info.static_shape for info in leaves_of(instance.struct_info)]  # type: ignore[attr-defined]
    if None in shapes or instance.requirements:
        return None
    if any(tensor.dtype.is_custom for tensor in (*instance.inputs, *instance.outputs)):
        return None  # only compiled code can compute in a registered type
    arrays = [tensor.array for tensor in tensors if isinstance(tensor, Constant)]
    parts = (operator, *(arg.struct_info for arg in call.args))
    if len(arrays) == len(tensors) and not any(True for x in parts for _ in walk(x, tir.Var)):
        if not is_worth_folding(instance.outputs, arrays, builder):
            return None
        result = evaluate_call(call, arrays, {})
        constants = [folded(x, builder) for x in (result if instance.is_tuple else [result])]
        return Tuple(tuple(constants)) if instance.is_tuple else constants[0]
    if instance.is_tuple:
        return None
    (shape,), (output,) = shapes, instance.outputs
    if math.prod(shape) > _SMALL_SYMBOLIC or isinstance(operator, TensorOf):
        return None
    known = [symbolic_elements(tensor, builder) for tensor in tensors]
    if None in known or not _is_quick([output], _SMALL_SYMBOLIC * _ROOM_FOR_STEPS):
        return None
    expander = _Expander(
        {x: values for x, values in zip(instance.inputs, known) if values is not None}
    )
    try:
        values = [expander.element(output, index) for index in np.ndindex(shape)]
    except _NotKnown:
        return None
    if any(map(is_long, values)):
        return None
    builder.require(expander.checks)
    return tensor_of(values, shape, output.dtype)


def is_worth_folding(
    results: Sequence[te.Tensor], operands: Sequence[np.ndarray], builder: BlockBuilder
) -> bool:
    """A large result is cheaper to compute than to store, unless its operands are as large.

    Nor may it outgrow all the constants that the model came with, as one that doubles would.
    """
    for owner in map(_owner, operands):
        if id(owner) not in builder.constants_met:
            builder.constants_met[id(owner)] = owner
            builder.given_elements += owner.size
    own = sum(x.size for x in operands)
    most = max(limits.FOLDED.most, min(own, _MOST_REUSE * builder.given_elements))
    is_small = sum(_count(x.shape) for x in results) <= most
    return is_small and _is_quick(results, max(limits.FOLDED.most, own))


def folded(array: np.ndarray, builder: BlockBuilder) -> Constant:
    builder.constants_met.setdefault(id(owner := _owner(array)), owner)
    return Constant(array)


def _owner(array: np.ndarray) -> np.ndarray:
    return array.base if isinstance(array.base, np.ndarray) else array


def _count(extents: Iterable[PrimExpr]) -> int:
    return math.prod(1 if (n := op.const_int(extent)) is None else n for extent in extents)


def _is_quick(results: Sequence[te.Tensor], elements: int) -> bool:
    """Whether it takes little more memory and time than a product of matrices of `elements`."""
    for step in producers_first(results):
        if isinstance(step, PlaceholderOp):
            continue
        size = max(_count(x.shape) for x in step.outputs)
        terms = _count(k.dom.extent for k in getattr(step, "reduce_axis", ()))
        if size > _ROOM_FOR_STEPS * elements or size * terms > _ROOM_FOR_STEPS * elements**1.5:
            return False
    return True


def tensor_of(values: Sequence[PrimExpr], shape: tuple[int, ...], dtype: str) -> Expr:
    """The tensor with these elements: a constant, unless one of them is symbolic."""
    numbers = [value.value for value in values if isinstance(value, tir.IntImm | tir.FloatImm)]
    if len(numbers) == len(values):
        return Constant(np.array(numbers, str(dtype)).reshape(shape))
    return TensorOf(tuple(values), shape)()


def symbolic_elements(
    tensor: Expr, builder: BlockBuilder, most: int = _SMALL_SYMBOLIC
) -> Sequence[PrimExpr] | None:
    """The elements of a small tensor in terms of the open dimensions, if they are known."""
    if isinstance(tensor, Constant) and tensor.array.size <= most:
        return [
            op.const(number, tensor.array.dtype.name) for number in tensor.array.ravel().tolist()
        ]
    operator = operator_of(builder.lookup_binding(tensor))
    return operator.values if isinstance(operator, TensorOf) else None


class _NotKnown(Exception):
    pass


class _Expander:
    """Writes out single elements of a tensor expression, down to the elements of its inputs."""

    def __init__(self, inputs: Mapping[te.Tensor, Sequence[PrimExpr]]) -> None:
        self.checks: list[tir.AssertStmt] = []
        self._inputs = inputs
        self._analyzer = Analyzer()
        self._simplify = self._analyzer.simplify

    def element(self, tensor: te.Tensor, index: Sequence[int]) -> PrimExpr:
        sizes = [self._number(extent) for extent in tensor.shape]
        if not all(0 <= at < size for at, size in zip(index, sizes)):
            raise _NotKnown
        if not isinstance(tensor.op, ComputeOp):
            if tensor not in self._inputs:
                raise _NotKnown
            return self._inputs[tensor][int(np.ravel_multi_index(index, sizes)) if sizes else 0]
        compute, reduction = tensor.op, tensor.op.reduction
        axes = [axis.var for axis in (*compute.axis, *compute.reduce_axis)]
        steps = itertools.product(*(range(self._number(k.dom.extent)) for k in compute.reduce_axis))
        source = compute.body[tensor.value_index]
        if reduction is not None:
            is_plain = op.is_const(reduction.condition, 1) and not reduction.init
            if not (is_plain and reduction.combiner.built_in):
                raise _NotKnown
            source = reduction.source[0]
        points = (
            {var: op.const(at, var.dtype) for var, at in zip(axes, (*index, *step))}
            for step in steps
        )
        terms = [self._expand(substitute(source, point)) for point in points]
        if not terms:
            raise _NotKnown
        combine: Any = op.add if reduction is None else reduction.combiner.built_in
        total = functools.reduce(combine, terms)
        if any(map(self._may_wrap, walk(total, tir.BinaryOp))):
            raise _NotKnown
        return self._simplify(total)

    def _may_wrap(self, part: PrimExpr) -> bool:
        """At ordinary sizes, as a hash of one does. Shape arithmetic is taken not to."""
        if not (isinstance(part, tir.Add | tir.Sub | tir.Mul) and is_index(part)):
            return False
        poly, greatest = self._analyzer.poly(part), part.dtype.limits[1]
        scales = (poly - poly.offset).terms.values()
        if not scales:
            return abs(poly.offset) > greatest
        return abs(poly.offset) > greatest // 2 or any(x * x > greatest for x in scales)

    def _expand(self, expr: Node) -> Any:
        match expr:
            case tir.ProducerLoad():
                return self.element(expr.producer, [self._number(index) for index in expr.indices])
            case tir.Call(op=builtin.IF_THEN_ELSE, args=(condition, a, b)):
                return self._expand(a if self._number(condition) else b)
            case tir.Call(
                op=builtin.CHECKED, args=(value, condition, tir.StringImm() as text, *shown)
            ):
                holds = self._simplify(self._expand(condition))
                if op.is_const(holds, 0):
                    raise _NotKnown
                if not op.is_const(holds, 1):
                    self.checks.append(
                        tir.AssertStmt(holds, text.value, shown=tuple(map(self._expand, shown)))
                    )
                return self._expand(value)
        return expr.map_children(self._expand)

    def _number(self, expr: PrimExpr) -> int:
        number = op.const_int(self._simplify(self._expand(expr)))
        if number is None:
            raise _NotKnown
        return number

"""Working out a call at compile time, from constants and from shape arithmetic."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensormill import te, tir
from tensormill.ir import Node, substitute, walk
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.evaluation import evaluate_call
from tensormill.relax.expr import Call, Constant, Expr, Tuple
from tensormill.relax.instance import has_instance, instantiate, tensor_operands
from tensormill.relax.matching import leaves_of
from tensormill.relax.op.create import TensorOf
from tensormill.relax.operator import operator_of
from tensormill.te.tensor import ComputeOp
from tensormill.tir import PrimExpr, builtin, op
from tensormill.tir.arith import Analyzer

# A result with more elements than this and than its operands is cheaper to compute than to store.
_SMALL_CONSTANT = 1 << 16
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
        if not is_worth_storing(shapes, arrays):
            return None
        result = evaluate_call(call, arrays, {})
        return Tuple(tuple(map(Constant, result))) if instance.is_tuple else Constant(result)
    if instance.is_tuple:
        return None
    (shape,), (output,) = shapes, instance.outputs
    known = [symbolic_elements(tensor, builder) for tensor in tensors]
    if math.prod(shape) > _SMALL_SYMBOLIC or None in known or isinstance(operator, TensorOf):
        return None
    expander = _Expander(
        {x: values for x, values in zip(instance.inputs, known) if values is not None}
    )
    try:
        values = [expander.element(output, index) for index in np.ndindex(shape)]
    except _NotKnown:
        return None
    builder.require(expander.checks)
    return tensor_of(values, shape, output.dtype)


def is_worth_storing(shapes: Sequence[Sequence[int]], operands: Sequence[np.ndarray]) -> bool:
    return sum(map(math.prod, shapes)) <= max(_SMALL_CONSTANT, sum(x.size for x in operands))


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
        self._simplify = Analyzer().simplify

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
        return self._simplify(functools.reduce(combine, terms))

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

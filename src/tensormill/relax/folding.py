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
from tensormill.relax.evaluate import evaluate_call
from tensormill.relax.expr import Call, Constant, Expr
from tensormill.relax.kernel_call import assert_shape
from tensormill.relax.op.create import TensorOf
from tensormill.relax.operator import instantiate, operator_of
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
    if operator is None or not operator.is_foldable:
        return None
    instance = instantiate(call)
    shape = instance.struct_info.static_shape
    if shape is None or instance.requirements:
        return None
    arrays = [arg.data for arg in call.args if isinstance(arg, Constant)]
    if len(arrays) == len(call.args) and not any(True for _ in walk(operator, tir.Var)):
        is_small = math.prod(shape) <= max(_SMALL_CONSTANT, sum(array.size for array in arrays))
        return Constant(evaluate_call(call, arrays, {})) if is_small else None
    known = [symbolic_elements(arg, builder) for arg in call.args]
    if math.prod(shape) > _SMALL_SYMBOLIC or None in known or isinstance(operator, TensorOf):
        return None
    expander = _Expander(
        {x: values for x, values in zip(instance.inputs, known) if values is not None}
    )
    try:
        values = [expander.element(instance.output, index) for index in np.ndindex(shape)]
    except _NotKnown:
        return None
    for check in expander.checks:
        builder.emit(assert_shape(check), "_")
    return tensor_of(values, shape, instance.output.dtype)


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
    if isinstance(tensor, Constant) and tensor.data.size <= most:
        return [op.const(number, tensor.data.dtype.name) for number in tensor.data.ravel().tolist()]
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

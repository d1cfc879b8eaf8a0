"""Compute products, and the cheap operators between them, in float16.

    relu(conv(x, W))     ->     to32(relu(to16(conv(to16(x), to16(W), out_dtype))))

Every variable keeps its dtype, as a cast of the half-precision tensor that stands for it. An
operator that works in float16 reads through that cast, which is dropped if nothing else needs it.
As in TVM, only dataflow blocks change.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensormill import tir
from tensormill.base.dtype import FLOAT32
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.ir import walk
from tensormill.ir.transform import Pass
from tensormill.relax.analysis.calls import call_graph
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.expr import Call, Constant, DataflowVar, Expr, Function, PrimValue, Tuple, Var
from tensormill.relax.instance import fields_of, tensor_operands
from tensormill.relax.mutator import Mutator, mutator_pass
from tensormill.relax.op.elementwise import Astype, Elementwise, Exp, Power, Square, WrapParam
from tensormill.relax.op.linear_algebra import Matmul
from tensormill.relax.op.manipulate import Flatten, Rearranging, Reshape
from tensormill.relax.op.nn.dot_product import Attention
from tensormill.relax.op.nn.normalization import Norm
from tensormill.relax.op.nn.padding import Pad
from tensormill.relax.op.nn.windows import AdaptiveAvgPool, Convolution, Pool
from tensormill.relax.operator import operator_of
from tensormill.relax.struct_info import TensorStructInfo, TupleStructInfo

_HALF, _LIMITS = "float16", np.finfo(np.float16)
# These are in float16 if their operands already are. The rest, such as sums and softmax, never are.
_FOLLOWING = (Elementwise, Rearranging, Reshape, Flatten, Pool, AdaptiveAvgPool, Norm)
_QUICK_TO_OVERFLOW = (Exp, Power, Square, Pad)  # a pad, by its value


def ToMixedPrecision(
    out_dtype: str = "float32", fp16_input_names: Sequence[str] | None = None
) -> Pass:
    """Products give `out_dtype`. The float32 parameters with these names become float16."""
    if out_dtype not in (_HALF, "float32"):
        raise InvalidValueError(f'out_dtype is "float16" or "float32", not {out_dtype!r}')
    if isinstance(fp16_input_names, str):
        raise InvalidTypeError(f"fp16_input_names is a list of names, not {fp16_input_names!r}")
    make = partial(_Narrower, str(out_dtype), frozenset(fp16_input_names or ()))
    return mutator_pass("ToMixedPrecision", make)


class _Narrower(Mutator):
    def __init__(
        self, out_dtype: str, names: Collection[str], builder: BlockBuilder, func: Function
    ) -> None:
        super().__init__(builder, func)
        self._out_dtype = out_dtype
        self._halves: dict[Expr, Expr] = {}  # what each of our casts to float32 was made from
        self._inputs = {x for x in func.params if x.name_hint in names and _is_single(x)}
        callees = call_graph(builder.mod).values() if self._inputs else ()
        if any(builder.mod[name] is func for each in callees for name in each):
            self._inputs = set()  # its callers rely on its signature

    def visit_var_def_(self, var: Var) -> Var:
        if var not in self._inputs:
            return var
        return var.replace(struct_info=var.struct_info.replace(dtype=_HALF))

    def replaces(self, var: Var) -> bool:
        return var in self._inputs or super().replaces(var)

    def visit_var_(self, op: Var) -> Expr:
        new = super().visit_var_(op)
        if op not in self._inputs:
            return new
        return self.builder.once(("single", op), lambda: self._standing_for(op.struct_info, new))

    def visit_call(self, var: Var, call: Call) -> Expr | None:
        if not self.builder.current_block_is_dataflow():
            return None
        operator, tensors = operator_of(call), tensor_operands(call)
        if isinstance(operator, WrapParam) and tensors[0].struct_info.dtype == _HALF:
            return self._standing_for(var.struct_info, tensors[0]) if _is_single(var) else None
        singles = list(filter(_is_single, tensors))
        if operator is None or not singles or not all(map(_fits, (*tensors, *call.args))):
            return None
        if isinstance(operator, Matmul | Convolution | Attention) and _is_single(var):
            if not isinstance(operator, Attention):
                operator = operator.replace(out_dtype=self._out_dtype)
            result = self.builder.normalize(operator(*map(self._half, call.args)))
            if isinstance(var, DataflowVar) and _is_single(result):
                result = Astype(_HALF)(result)
        elif self._follows(operator, singles):
            result = operator(*map(self._half, call.args))
        else:
            return None
        result = self.builder.normalize(result)
        if isinstance(var, DataflowVar) or isinstance(var.struct_info, TupleStructInfo):
            return self._standing_for(var.struct_info, result)
        return Astype("float32")(result) if _is_single(var) and not _is_single(result) else result

    def _follows(self, operator: object, singles: Sequence[Expr]) -> bool:
        if not isinstance(operator, _FOLLOWING) or isinstance(operator, _QUICK_TO_OVERFLOW):
            return False
        computed = [x for x in singles if not isinstance(x, Constant)]
        return bool(computed) and all(x in self._halves for x in computed)

    def _half(self, operand: Expr) -> Expr:
        if isinstance(operand.struct_info, TupleStructInfo):
            return Tuple(tuple(map(self._half, fields_of(operand))))
        if not _is_single(operand):
            return operand
        if isinstance(operand, Constant):
            make = partial(Constant, operand.array.astype(_HALF))
        elif operand in self._halves and self.builder.is_visible(self._halves[operand]):
            return self._halves[operand]
        else:
            make = partial(self.builder.leaf, Astype(_HALF)(operand))
        return self.builder.once((_HALF, operand), make)

    def _standing_for(self, info: Any, result: Expr) -> Expr:
        """`result`, with the dtypes of `info`."""
        held = self.builder.leaf(result)
        if isinstance(info, TupleStructInfo):
            return Tuple(tuple(map(self._standing_for, info.fields, fields_of(held))))
        if held.struct_info.dtype == info.dtype:
            return held
        single = self.builder.leaf(Astype(info.dtype)(held))
        self._halves[single] = held
        return single


def _is_single(value: Expr) -> bool:
    return isinstance(value.struct_info, TensorStructInfo) and value.struct_info.dtype == FLOAT32


def _fits(operand: Expr) -> bool:
    """Whether a constant is in float16's range. A lone number, such as an ε, must not vanish."""
    if isinstance(operand, PrimValue):
        numbers = np.array([number.value for number in walk(operand.value, tir.FloatImm)])
    elif isinstance(operand, Constant) and _is_single(operand):
        numbers = operand.array
    else:
        return True
    sizes = np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])
    least = _LIMITS.smallest_normal if numbers.size == 1 else 0
    return bool(((least <= sizes) & (sizes <= _LIMITS.max)).all())

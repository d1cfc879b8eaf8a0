"""Compute at compile time whatever depends only on constants and on shapes."""

from __future__ import annotations

from functools import partial
from typing import Any

from tensormill import te, tir
from tensormill.ir import walk
from tensormill.ir.transform import Pass
from tensormill.lowering.custom_datatypes import has_custom_types
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.expr import Call, Constant, Expr, Function, Var
from tensormill.relax.folding import fold, folded, is_worth_folding
from tensormill.relax.instance import has_instance
from tensormill.relax.kernel_call import KernelCall
from tensormill.relax.mutator import Mutator, all_bindings, mutator_pass
from tensormill.relax.op.elementwise import Astype
from tensormill.relax.op.linear_algebra import Matmul
from tensormill.relax.op.manipulate import PermuteDims
from tensormill.relax.op.nn.windows import Conv
from tensormill.relax.operator import operator_of
from tensormill.relax.transform.quantized import may_give_weights
from tensormill.relax.transform.user_kernels import is_transparent
from tensormill.te.from_kernel import kernel_results


def FoldConstant(*, keeps_quantized: bool = False) -> Pass:
    """With `keeps_quantized`, the weights of a product are dequantized only as it reads them."""
    return mutator_pass("FoldConstant", partial(_Folder, keeps_quantized))


class _Folder(Mutator):
    def __init__(self, keeps_quantized: bool, builder: BlockBuilder, func: Function) -> None:
        super().__init__(builder, func)
        self._users: dict[Expr, Any] = {
            x: binding for binding in all_bindings(func) for x in getattr(binding.value, "args", ())
        }
        calls: list[Any] = [x.value for x in all_bindings(func)] if keeps_quantized else []
        self._weights = {x.args[1] for x in calls if isinstance(operator_of(x), Matmul | Conv)}

    def visit_call(self, var: Var, call: Call) -> Expr | None:
        if var in self.written:  # a constant would not show the write to later uses
            return None
        if var in self._weights and may_give_weights(call):
            return None
        if _widened_matrix(call) is not None and self._is_only_weights(var):
            return None
        match call:
            case Call(args=(Constant(array),), attrs=PermuteDims() as turn) if array.ndim == 2:
                return Constant(array.transpose(turn.order(2)))  # a view: see `storage_of`
            case Call(args=(Constant() as same,), attrs=Astype(dtype)) if (
                same.array.dtype.name == dtype
            ):
                return same
            case Call(args=(data, weights), attrs=Matmul()) if has_instance(call):
                if (narrow := self._before_widening(weights)) is not None:
                    return Matmul(str(var.struct_info.dtype))(data, narrow)
        kernel_call = KernelCall.match(call)
        return fold(call, self.builder) if kernel_call is None else self._run(kernel_call)

    def _is_only_weights(self, var: Var) -> bool:
        while self.uses[var] == 1 and (user := self._users.get(var)):
            match user.value:
                case Call(attrs=PermuteDims()):
                    var = user.var
                case Call(args=(_, weights), attrs=Matmul()) as product:
                    return weights is var and has_instance(product)
                case _:
                    break
        return False

    def _before_widening(self, weights: Expr) -> Constant | None:
        """A product widens its weights as it reads them, so they can stay in 16 bits."""
        value: Any = self.builder.lookup_binding(weights)
        turns = []
        while isinstance(turn := operator_of(value), PermuteDims):
            turns.append(turn)
            value = self.builder.lookup_binding(value.args[0])
        narrow = _widened_matrix(value)
        for turn in reversed(turns):
            narrow = None if narrow is None else Constant(narrow.array.transpose(turn.order(2)))
        return narrow

    def _run(self, call: KernelCall) -> Expr | None:
        arrays = [arg.array for arg in call.args if isinstance(arg, Constant)]
        kernel = self.builder.mod[call.name]
        if len(arrays) < len(call.args) or not is_transparent(call, kernel):
            return None
        shape, values = call.result.static_shape, call.symbolic_values(kernel)
        is_open = shape is None or any(True for x in values.values() for _ in walk(x, tir.Var))
        if is_open or has_custom_types(kernel):
            return None
        call.requirements(kernel)  # refuses operands that do not fit
        inputs = [te.placeholder(arg.struct_info.shape, arg.struct_info.dtype) for arg in call.args]
        (result,) = kernel_results(kernel, inputs, values)
        if not is_worth_folding([result], arrays, self.builder):
            return None
        return folded(te.evaluate(result, dict(zip(inputs, arrays))), self.builder)


def _widened_matrix(value: Expr | None) -> Constant | None:
    match value:
        case Call(args=(Constant(array) as matrix,), attrs=Astype("float32")) if array.ndim == 2:
            return matrix if matrix.struct_info.dtype.is_half else None
    return None

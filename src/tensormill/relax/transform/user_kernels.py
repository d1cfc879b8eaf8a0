"""What must be settled about calls of users' kernels, before passes look inside those."""

from __future__ import annotations

from collections.abc import Hashable

from tensormill import tir
from tensormill.base.errors import InvalidTypeError
from tensormill.ir import substitute, walk
from tensormill.ir.transform import Pass, each_function
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.expr import Call, Expr, Function, MatchCast, Var, VarBinding
from tensormill.relax.kernel_call import KernelCall, match_assertion
from tensormill.relax.matching import dimensions_defined_by, leaves_of
from tensormill.relax.mutator import Mutator, mutator_pass
from tensormill.relax.struct_info import PrimStructInfo, TensorStructInfo
from tensormill.schedule.structure import match_stages
from tensormill.tir import PrimFunc


def CheckKernelCalls() -> Pass:
    """Refuse a call that cannot fit its kernel, and assert what is left for run time."""
    return mutator_pass("CheckKernelCalls", _Checker)


class _Checker(Mutator):
    def __init__(self, builder: BlockBuilder, func: Function) -> None:
        super().__init__(builder, func)
        self._requirements: dict[Hashable, list[tir.AssertStmt]] = {}  # layers repeat

    def visit_call(self, var: Var, call: Call) -> Expr | None:
        if found := KernelCall.match(call):
            kernel = self.builder.mod[found.name]
            if not isinstance(kernel, PrimFunc):
                raise InvalidTypeError(f"call_tir needs a kernel, and {found.name!r} is not one")
            if (key := found.signature) not in self._requirements:
                self._requirements[key] = found.requirements(kernel)
            self.builder.require(self._requirements[key])
        return None

    def visit_var_binding_(self, binding: VarBinding) -> None:
        if requirement := match_assertion(binding.value):
            self.builder.require([requirement])  # once, however often this pass runs
        else:
            super().visit_var_binding_(binding)


def is_transparent(call: KernelCall, kernel: PrimFunc) -> bool:
    """Whether the call's one result is a tensor expression of its arguments."""
    stages = match_stages(kernel) if call.is_plain else None
    if not stages or len(kernel.buffers) != len(call.args) + 1 or _is_marked(kernel):
        return False
    written = [stage.store.buffer for stage in stages if stage.store.buffer in kernel.buffers]
    has_values = call.symbolic_values(kernel).keys() >= set(kernel.shape_vars)
    return has_values and written == [stages[-1].store.buffer] == kernel.buffers[-1:]


def _is_marked(kernel: PrimFunc) -> bool:
    return any(key == "tir.is_scheduled" or key.startswith("pragma_") for key in kernel.attrs)


def AssumeSizes() -> Pass:
    """Make each variable that a tensor's extent defines a `SizeVar`, so proofs know its sign."""
    return each_function(Function, "AssumeSizes", _with_size_vars)


def _with_size_vars(func: Function) -> Function:
    infos = [param.struct_info for param in func.params]
    infos += [cast.struct_info for cast in walk(func, MatchCast)]
    tensors = (x for info in infos for x in leaves_of(info) if isinstance(x, TensorStructInfo))
    plain = [var for var in dimensions_defined_by(*tensors) if not isinstance(var, tir.SizeVar)]
    scalars = set(
        dimensions_defined_by(
            *(x for info in infos for x in leaves_of(info) if isinstance(x, PrimStructInfo))
        )
    )
    return substitute(func, {v: tir.SizeVar(v.name, v.dtype) for v in plain if v not in scalars})

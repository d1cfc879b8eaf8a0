"""The calls that are left once operators have become kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensormill import tir
from tensormill.ir import GlobalVar, Op, walk
from tensormill.relax.expr import Call, Expr, ShapeExpr, TensorStructInfo, Tuple, TupleStructInfo
from tensormill.tir import AssertStmt, PrimExpr, PrimFunc

CALL_TIR = Op("relax.call_tir")
ASSERT_SHAPE = Op("relax.assert_shape")


def assert_shape(requirement: AssertStmt) -> Call:
    """Fail, before any kernel runs, unless the open dimensions meet `requirement`."""
    return Call(ASSERT_SHAPE, (), requirement, (TupleStructInfo(()),))


def is_assertion(value: Expr) -> bool:
    return isinstance(value, Call) and value.op is ASSERT_SHAPE


@dataclass(frozen=True)
class KernelCall:
    """`R.call_tir`: the kernel takes `args`, then a new tensor for its result, then `tir_vars`."""

    name: str
    args: Sequence[Expr]
    result: TensorStructInfo
    tir_vars: Sequence[PrimExpr] = ()

    @staticmethod
    def match(value: Expr) -> KernelCall | None:
        match value:
            case Call(
                op,
                (GlobalVar(name), Tuple(args), ShapeExpr(tir_vars)),
                _,
                (TensorStructInfo() as result,),
            ) if op is CALL_TIR:
                return KernelCall(name, args, result, tir_vars)
        return None

    def to_call(self) -> Call:
        parts = (GlobalVar(self.name), Tuple(tuple(self.args)), ShapeExpr(tuple(self.tir_vars)))
        return Call(CALL_TIR, parts, None, (self.result,))  # type: ignore[arg-type]

    def symbolic_values(self, kernel: PrimFunc) -> dict[tir.Var, PrimExpr]:
        """What each scalar parameter and open dimension of `kernel` is at this call."""
        scalars = (param for param in kernel.params if param not in kernel.buffer_map)
        values = dict(zip(scalars, self.tir_vars, strict=True))
        infos = [*(arg.struct_info for arg in self.args), self.result]
        for buffer, info in zip(kernel.buffers, infos, strict=True):
            for extent, given in zip(buffer.shape, info.shape, strict=True):
                if isinstance(extent, tir.Var):
                    values.setdefault(extent, given)
        return values


def with_symbolic_params(kernel: PrimFunc) -> tuple[PrimFunc, list[tir.Var]]:
    """Add a parameter for each free variable that is not, alone, a dimension of some tensor."""
    known = {*kernel.params, *(extent for buffer in kernel.buffers for extent in buffer.shape)}
    known |= {loop.loop_var for loop in walk(kernel, tir.For)}
    known |= {axis.var for axis in walk(kernel, tir.IterVar)}
    free = [var for var in walk(kernel, tir.Var) if var.dtype != "handle" and var not in known]
    return kernel.replace(params=(*kernel.params, *free)), free

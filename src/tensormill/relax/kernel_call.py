"""The calls that are left once operators have become kernels."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tensormill import te, tir
from tensormill.base.dtype import HANDLE
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.base.memo import cached_property
from tensormill.ir import GlobalVar, substitute, walk
from tensormill.relax.expr import Call, Expr, PrimValue, StringImm, Tuple
from tensormill.relax.matching import canonical, leaves_of
from tensormill.relax.op.builtin import ASSERT_SHAPE, CALL_TIR, CALL_TIR_INPLACE
from tensormill.relax.struct_info import (
    PrimStructInfo,
    ShapeExpr,
    TensorStructInfo,
    TupleStructInfo,
)
from tensormill.te.prim_func import create_kernel
from tensormill.te.tensor import PlaceholderOp, producers_first
from tensormill.tir import AssertStmt, PrimExpr, PrimFunc, op
from tensormill.topi.checks import collecting_requirements, require, shape_text

if TYPE_CHECKING:
    from tensormill.relax.block_builder import BlockBuilder


def assertion(requirement: AssertStmt) -> Call:
    """Fail unless the open dimensions meet `requirement`."""
    shown = map(PrimValue, requirement.shown)
    condition, message = PrimValue(requirement.condition), StringImm(requirement.message)
    return Call(ASSERT_SHAPE, (condition, message, *shown))


def match_assertion(value: Expr) -> AssertStmt | None:
    match value:
        case Call(callee, (condition, StringImm(message), *shown)) if callee is ASSERT_SHAPE:
            values = tuple(each.struct_info.value for each in shown)
            return AssertStmt(condition.struct_info.value, message, shown=values)
    return None


@dataclass(frozen=True, eq=False)
class KernelCall:
    """`R.call_tir`: the kernel takes `args`, then a new tensor for each result, then `tir_vars`.

    With `R.call_tir_inplace`, a result whose entry in `in_place` is not -1 is that argument.
    """

    name: str
    args: Sequence[Expr]
    result: Any  # the StructInfo of a tensor, or of a tuple of them
    tir_vars: Sequence[PrimExpr] = ()
    in_place: Sequence[int] = ()

    @staticmethod
    def match(value: Expr) -> KernelCall | None:
        match value:
            case Call(callee, (GlobalVar(name), Tuple(args), *rest), attrs, (result,)) if (
                callee is CALL_TIR or callee is CALL_TIR_INPLACE
            ):
                tir_vars = rest[0].struct_info.values if rest else ()
                in_place = getattr(attrs, "inplace_indices", ())
                return KernelCall(name, args, result, tir_vars, in_place)
        return None

    @property
    def results(self) -> list[Any]:
        return list(leaves_of(self.result))

    @property
    def is_plain(self) -> bool:
        """Whether it makes one new tensor out of tensors, all of known shape."""
        infos = [*(arg.struct_info for arg in self.args), self.result]
        return not self.in_place and all(type(x) is TensorStructInfo and x.is_known for x in infos)

    @property
    def signature(self) -> Hashable:
        """Equal for two calls that differ only in the tensors that they take."""
        infos = *(arg.struct_info for arg in self.args), self.result
        return canonical((self.name, infos, tuple(self.tir_vars), tuple(self.in_place)))

    def to_call(self) -> Call:
        tir_vars = [ShapeExpr(tuple(self.tir_vars))] if self.tir_vars else []
        parts: Any = (GlobalVar(self.name), Tuple(tuple(self.args)), *tir_vars)
        return Call(CALL_TIR, parts, None, (self.result,))

    def passed(self, kernel: PrimFunc) -> dict[tir.Var, Any]:
        """The StructInfo of what each parameter of `kernel` gets."""
        places = self.in_place or [-1] * len(self.results)
        infos = [arg.struct_info for arg in self.args]
        infos += [result for result, place in zip(self.results, places) if place < 0]
        infos += [PrimStructInfo(value=value) for value in self.tir_vars]
        if len(infos) != len(kernel.params):
            raise InvalidTypeError(
                f"the kernel {self.name!r} takes {len(kernel.params)} arguments, but gets "
                f"{len(infos)}, counting its results and its tir_vars"
            )
        return dict(zip(kernel.params, infos))

    def symbolic_values(self, kernel: PrimFunc) -> dict[tir.Var, PrimExpr]:
        """What each scalar parameter and open dimension of `kernel` is here, if that is known."""
        passed = self.passed(kernel)
        values = {p: x.value for p, x in passed.items() if getattr(x, "value", None) is not None}
        for param, buffer in kernel.buffer_map.items():
            for extent, given in zip(buffer.shape, getattr(passed[param], "shape", None) or ()):
                if isinstance(extent, tir.Var):
                    values.setdefault(extent, given)
        return {var: op.cast(value, var.dtype) for var, value in values.items()}

    def requirements(self, kernel: PrimFunc) -> list[AssertStmt]:
        """Refuse a call that cannot fit `kernel`, and list what is left to check at run time."""
        values = self.symbolic_values(kernel)
        with collecting_requirements() as requirements:
            for param, info in self.passed(kernel).items():
                if param in kernel.buffer_map:
                    self._require_fit(kernel.buffer_map[param], info, values)
                elif param.dtype is not HANDLE and isinstance(info, TensorStructInfo):
                    raise InvalidTypeError(f"{param.name!r} of {self.name!r} is not a tensor")
            for var, value in values.items():
                if isinstance(value, tir.Cast) and var.dtype.is_integer:
                    message = op.literal(f"{var.name!r} of {self.name!r} is an {var.dtype}")
                    whole = op.int64(value.value)
                    require(op.int64(value) == whole, message + ", and cannot be {0}", whole)
        return requirements

    def _require_fit(self, buffer: tir.Buffer, info: Any, values: Mapping[tir.Var, Any]) -> None:
        label = f"{buffer.name!r} of {self.name!r}"
        wanted = f"{label} is {buffer.dtype} {shape_text(buffer.shape)}, but gets {info}"
        if not isinstance(info, TensorStructInfo) or info.dtype not in ("", buffer.dtype):
            raise InvalidTypeError(wanted)
        if info.ndim not in (-1, len(buffer.shape)):
            raise InvalidValueError(wanted)
        for axis, (extent, given) in enumerate(zip(buffer.shape, info.shape or ())):
            if all(var in values for var in walk(extent, tir.Var)):
                size = op.int64(substitute(extent, values))
                message = op.literal(f"dimension {axis} of {label} must have size ")
                require(size == given, message + "{0}, not {1}", size, given)


@dataclass(frozen=True, eq=False)
class Kernel:
    """The function of a tensor expression, in terms of its caller's open dimensions."""

    func: PrimFunc
    inputs: list[te.Tensor]
    outputs: list[te.Tensor]
    tir_vars: list[tir.Var]
    scalars: list[tir.Var]  # those that a shape cannot hold; they are arguments, after the inputs

    @staticmethod
    def of(inputs: Sequence[te.Tensor], outputs: Sequence[te.Tensor]) -> Kernel:
        """It takes those of `inputs` that `outputs` are computed from."""
        used = set(producers_first(outputs))
        taken = [x for x in inputs if x.op in used and isinstance(x.op, PlaceholderOp)]
        plain = create_kernel([*taken, *outputs])
        func, free = with_symbolic_params(plain)
        tir_vars = [var for var in free if var.dtype.is_integer]
        scalars = [var for var in free if not var.dtype.is_integer]
        if scalars:
            given, made = plain.params[: len(taken)], plain.params[len(taken) :]
            func = plain.replace(params=(*given, *scalars, *made, *tir_vars))
        return Kernel(func, taken, list(outputs), tir_vars, scalars)

    @cached_property
    def _result(self) -> Any:
        infos = tuple(TensorStructInfo(output.shape, output.dtype) for output in self.outputs)
        return infos[0] if len(infos) == 1 else TupleStructInfo(infos)

    def call(self, builder: BlockBuilder, name: str, values: Mapping[te.Tensor, Expr]) -> Call:
        callee = builder.add_func(self.func, name).name_hint
        args = [*(values[x] for x in self.inputs), *map(PrimValue, self.scalars)]
        return KernelCall(callee, args, self._result, self.tir_vars).to_call()


def with_symbolic_params(kernel: PrimFunc) -> tuple[PrimFunc, list[tir.Var]]:
    """Add a parameter for each free variable that is not, alone, a dimension of some tensor."""
    known = {*kernel.params, *(extent for buffer in kernel.buffers for extent in buffer.shape)}
    binders = (tir.For, tir.IterVar, tir.Let, tir.LetStmt)
    known |= {
        getattr(x, "loop_var" if type(x) is tir.For else "var") for x in walk(kernel, binders)
    }
    free = [var for var in walk(kernel, tir.Var) if var.dtype is not HANDLE and var not in known]
    return kernel.replace(params=(*kernel.params, *free)), free

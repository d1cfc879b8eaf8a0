"""An operator applied to operands of known shapes: its result, and its kernels."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tensormill import te, tir
from tensormill.base import limits
from tensormill.base.errors import InvalidTypeError, TVMError, UnsupportedError
from tensormill.base.memo import cached_property, until_built
from tensormill.ir import walk
from tensormill.ir.nodes import set_slot
from tensormill.ir.rewriting import children_first
from tensormill.relax.base import StructInfo
from tensormill.relax.expr import Call, Constant, Expr, Tuple, TupleGetItem, Var
from tensormill.relax.kernel_call import Kernel
from tensormill.relax.matching import (
    canonical,
    dimensions_defined_by,
    extents_of,
    forget,
    leaves_of,
    with_named_dimensions,
)
from tensormill.relax.operator import Operator, Scalars, Shape, Tensors, operand_kinds
from tensormill.relax.struct_info import (
    ObjectStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from tensormill.te.tensor import PlaceholderOp, producers_first
from tensormill.tir import AssertStmt, PrimExpr, op
from tensormill.topi.checks import collecting_requirements, shape_text

if TYPE_CHECKING:
    from tensormill.relax.block_builder import BlockBuilder

# For each kind of operand: its StructInfo, that of its fields, and its name in an error.
_KINDS: dict[object, tuple[type, type | None, str]] = {
    te.Tensor: (TensorStructInfo, None, "a tensor"),
    Shape: (ShapeStructInfo, None, "a shape"),
    PrimExpr: (PrimStructInfo, None, "a scalar"),
    Tensors: (TupleStructInfo, TensorStructInfo, "a tuple of tensors"),
    Scalars: (TupleStructInfo, PrimStructInfo, "a tuple of scalars"),
}


@dataclass(frozen=True, eq=False)
class Instance:
    inputs: list[te.Tensor]  # for each of `tensor_operands`, a placeholder or the scalar that it is
    outputs: list[te.Tensor]
    is_tuple: bool
    requirements: list[AssertStmt]  # what could not be proved of the open dimensions

    @cached_property
    def struct_info(self) -> Any:
        infos = tuple(TensorStructInfo(output.shape, output.dtype) for output in self.outputs)
        return TupleStructInfo(infos) if self.is_tuple else infos[0]

    @cached_property
    def kernels(self) -> list[Kernel]:
        """One for each output if they share no work, so that each is fused or dropped alone."""
        stages = [
            stage
            for output in self.outputs
            for stage in producers_first([output])
            if not isinstance(stage, PlaceholderOp)
        ]
        is_apart = len(set(stages)) == len(stages)
        parts = [[output] for output in self.outputs] if is_apart else [self.outputs]
        return [Kernel.of(self.inputs, outputs) for outputs in parts]


def tensor_operands(call: Call) -> list[Expr]:
    """The tensors among the operands and their fields, in order."""
    parts = (part for arg in call.args for part in fields_of(arg))
    return [part for part in parts if isinstance(part.struct_info, TensorStructInfo)]


def fields_of(value: Expr) -> Sequence[Expr]:
    """The fields of a tuple, or else `value` alone."""
    if isinstance(value, Tuple):
        return value.fields
    if isinstance(value.struct_info, TupleStructInfo):
        return [TupleGetItem(value, at) for at in range(len(value.struct_info.fields))]
    return [value]


def is_known(info: StructInfo) -> bool:
    """Whether every shape, dtype and scalar in `info` has an expression."""
    if isinstance(info, TensorStructInfo):
        return info.is_known
    return all(extents_of(x) is not None and getattr(x, "dtype", True) for x in leaves_of(info))


def has_instance(call: Call) -> bool:
    return hasattr(call.attrs, "compute") and all(is_known(arg.struct_info) for arg in call.args)


def infer_struct_info(call: Call) -> StructInfo:
    for operand in _uninferred_operands(call):
        for part in children_first(operand, _uninferred_operands):
            part.struct_info  # type: ignore[attr-defined]  # noqa: B018, from the inside out
    operator, infos = _checked_operands(call)
    with _naming(operator, infos):
        if (stated := operator.struct_info(*infos)) is not None:
            return stated
        named = list(map(with_named_dimensions, infos))
        if not all(map(is_known, named)):
            return operator.vague_struct_info(*infos)
        instance = _instance(operator, named, tensor_operands(call))
    if all(new is old for new, old in zip(named, infos)):
        set_slot(call, "_instance", instance)
        return instance.struct_info
    known = {var for info in infos for var in walk(info, tir.Var)}
    return forget(instance.struct_info, (set(dimensions_defined_by(*named)) - known).__contains__)


def _uninferred_operands(value: Any) -> list[Any]:
    """The nested operations whose StructInfo that of `value` will ask for."""
    if isinstance(value, Call) and not isinstance(value.attrs, Operator):
        return []
    nested = (x for x in value.children() if isinstance(x, (Call, Tuple, TupleGetItem)))
    return [x for x in nested if not hasattr(x, "_struct_info")]


def instantiate(call: Call) -> Instance:
    """Run the operator's `compute` on placeholders. Layers repeat, so instances are shared."""
    if (known := getattr(call, "_instance", None)) is not None:
        return known
    operator, infos = _checked_operands(call)
    with _naming(operator, infos):
        if not has_instance(call):
            raise UnsupportedError(
                "a kernel needs the rank and the dtype of each operand",
                hint="state them in the annotation, or with R.match_cast",
            )
        set_slot(call, "_instance", instance := _instance(operator, infos, tensor_operands(call)))
    return instance


def legalize(builder: BlockBuilder, call: Call) -> Expr:
    """The kernel calls that compute `call`. Its requirements are emitted into `builder`."""
    operator, _ = _checked_operands(call)
    if not all(isinstance(x, (Var, Constant)) and _is_known_tensor(x) for x in call.args):
        call = call.replace(args=[builder.with_named_dimensions(arg) for arg in call.args])
    if (expanded := operator.expand(builder, *call.args)) is not None:
        return expanded
    instance = instantiate(call)
    builder.require(instance.requirements)
    tensors = dict(zip(instance.inputs, tensor_operands(call)))
    calls = [kernel.call(builder, operator.name, tensors) for kernel in instance.kernels]
    is_one_call = len(calls) == 1 and instance.is_tuple == (len(instance.outputs) > 1)
    return calls[0] if is_one_call else Tuple(tuple(calls))


def _is_known_tensor(value: Expr) -> bool:
    return isinstance(info := value.struct_info, TensorStructInfo) and info.is_known


def _checked_operands(call: Call) -> tuple[Operator, list[StructInfo]]:
    operator, infos = call.attrs, [arg.struct_info for arg in call.args]
    if not isinstance(operator, Operator) or operator.op is not call.op:
        raise InvalidTypeError(f"the attributes of this call are not those of {call.op.name}")
    for position, (info, kind) in enumerate(zip(infos, operand_kinds(type(operator), len(infos)))):
        whole, part, name = _KINDS[kind]
        fields = getattr(info, "fields", ())
        if not isinstance(info, whole) or not all(type(each) is part for each in fields):
            raise InvalidTypeError(
                f"operand {position} of {operator.op.name} must be {name}, but is {info}",
                hint="R.match_cast tells what an object is" if info == ObjectStructInfo() else None,
            )
    return operator, infos


@contextmanager
def _naming(operator: Operator, operands: Sequence[StructInfo]) -> Iterator[None]:
    """Begin each error with the operator and its operands."""
    try:
        yield
    except TVMError as error:
        tensors = [x for info in operands for x in leaves_of(info) if type(x) is TensorStructInfo]
        shapes = [f"{x.dtype} {shape_text(x.shape)}" if x.is_known else str(x) for x in tensors[:6]]
        subject = f"{operator.name} of {' and '.join(shapes)}" if shapes else operator.name
        error.args, error.subjects = (f"{subject}: {error.message}",), {}
        raise


@dataclass(frozen=True)
class _Signature:
    key: Hashable
    operator: Operator = field(compare=False)
    operands: Sequence[StructInfo] = field(compare=False)
    scalars: Sequence[PrimExpr | None] = field(compare=False)  # the value of each tensor of one


def _instance(operator: Operator, infos: Sequence[StructInfo], tensors: Sequence[Expr]) -> Instance:
    scalars = tuple(
        op.const(x.array.item(), x.struct_info.dtype)
        if isinstance(x, Constant) and x.array.size == 1
        else None
        for x in tensors
    )
    return _compute(_Signature(canonical((operator, *infos, scalars)), operator, infos, scalars))


@until_built(maxsize=4096)
def _compute(signature: _Signature) -> Instance:
    inputs: list[te.Tensor] = []

    def operand(info: Any) -> Any:
        if isinstance(info, TupleStructInfo):
            return tuple(map(operand, info.fields))
        if not isinstance(info, TensorStructInfo):
            return info.value if isinstance(info, PrimStructInfo) else info.values
        require_possible(info.shape)
        value, name = signature.scalars[len(inputs)], f"x{len(inputs)}"
        inputs.append(
            te.scalar(value, info.shape)
            if value is not None
            else te.placeholder(info.shape, info.dtype, name)
        )
        return inputs[-1]

    operands = list(map(operand, signature.operands))
    with collecting_requirements(inputs) as requirements:
        result = signature.operator.compute(*operands)
    outputs = as_outputs(result, inputs)
    for output in outputs:
        require_possible(output.shape)
    return Instance(inputs, outputs, not isinstance(result, te.Tensor), requirements)


def require_possible(shape: Sequence[PrimExpr]) -> None:
    """An empty tensor counts as if its zeros were ones, since its strides must fit too."""
    limits.ELEMENTS.require(math.prod(op.const_int(n) or 1 for n in shape))


def as_outputs(result: object, inputs: Sequence[te.Tensor]) -> list[te.Tensor]:
    """What a computation gave, with a copy in place of an input or of a repeated output."""
    outputs: list[te.Tensor] = []
    taken = set(inputs)
    for tensor in result if isinstance(result, list | tuple) else [result]:
        if not isinstance(tensor, te.Tensor):
            raise InvalidTypeError(f"a computation must give tensors, not {tensor!r}")
        is_taken = tensor in taken
        outputs.append(te.compute(tensor.shape, tensor.__call__, "copy") if is_taken else tensor)
        taken.add(tensor)
    return outputs

"""The functions that patterns are written with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.ir import Op
from tensormill.relax.dpl.classes import (
    AndPattern,
    AttrPattern,
    CallPattern,
    ConstantPattern,
    DataflowVarPattern,
    DataTypePattern,
    DFConstraint,
    DFPattern,
    ExprPattern,
    ExternFuncPattern,
    FunctionPattern,
    GlobalVarPattern,
    NotPattern,
    OrPattern,
    PatternSeq,
    PrimArrPattern,
    SameShapeConstraint,
    ShapePattern,
    StructInfoPattern,
    TupleGetItemPattern,
    TuplePattern,
    UnorderedTuplePattern,
    VarPattern,
    WildcardPattern,
)

__all__ = [
    "AndPattern", "AttrPattern", "CallPattern", "ConstantPattern", "DFConstraint", "DFPattern",
    "DataTypePattern", "DataflowVarPattern", "ExprPattern", "ExternFuncPattern", "FunctionPattern",
    "GlobalVarPattern", "NotPattern", "OrPattern", "PatternSeq", "PrimArrPattern",
    "SameShapeConstraint", "ShapePattern", "StructInfoPattern", "TupleGetItemPattern",
    "TuplePattern", "UnorderedTuplePattern", "VarPattern", "WildcardPattern", "has_attr",
    "has_dtype", "has_shape", "has_struct_info", "is_call_dps_packed", "is_call_packed",
    "is_call_tir", "is_const", "is_dfv", "is_expr", "is_gv", "is_op", "is_shape", "is_tuple",
    "is_tuple_get_item", "is_var", "make_fused_bias_activation_pattern", "reject", "wildcard",
]  # fmt: skip

Arguments = Sequence[DFPattern] | DFPattern | None


def wildcard() -> WildcardPattern:
    return WildcardPattern()


def is_var(name: str = "") -> VarPattern:
    return VarPattern(name)


def is_dfv(name: str = "") -> DataflowVarPattern:
    return DataflowVarPattern(name)


def is_gv(name: str = "") -> GlobalVarPattern:
    return GlobalVarPattern(name)


def is_const() -> ConstantPattern:
    return ConstantPattern()


def is_expr(expr: Any) -> ExprPattern:
    return ExprPattern(expr)


def is_op(op_name: str) -> ExprPattern:
    return ExprPattern(Op.get(op_name))


def is_tuple(fields: Sequence[DFPattern], unordered: bool = False) -> DFPattern:
    _require_list(fields, "is_tuple")
    return (UnorderedTuplePattern if unordered else TuplePattern)(tuple(fields))


def is_tuple_get_item(tuple_value: DFPattern, index: int | None = None) -> TupleGetItemPattern:
    return TupleGetItemPattern(tuple_value, index)


def is_shape(shape: Sequence[Any]) -> PrimArrPattern:
    _require_list(shape, "is_shape")
    return PrimArrPattern(shape)


def is_call_tir(
    func_name: str, args: Arguments = None, tir_vars: DFPattern | None = None
) -> CallPattern:
    """Without `tir_vars`, it matches whether the call has them or not."""
    parts = [is_gv(func_name), _as_tuple(args), *([] if tir_vars is None else [tir_vars])]
    return CallPattern(is_op("relax.call_tir"), parts, True, add_constraint=False)


def is_call_dps_packed(func_name: str, args: Arguments = None) -> CallPattern:
    parts = [ExternFuncPattern(func_name), _as_tuple(args)]
    return CallPattern(is_op("relax.call_dps_packed"), parts, add_constraint=False)


def is_call_packed(func_name: str, args: Sequence[DFPattern] | None = None) -> CallPattern:
    return CallPattern(ExternFuncPattern(func_name), args)


def reject(pattern: DFPattern) -> NotPattern:
    return NotPattern(pattern)


def has_dtype(dtype: str, pattern: DFPattern | None = None) -> DataTypePattern:
    return DataTypePattern(_or_anything(pattern), dtype)


def has_shape(shape: Sequence[Any], pattern: DFPattern | None = None) -> ShapePattern:
    return ShapePattern(_or_anything(pattern), shape)


def has_struct_info(struct_info: Any, pattern: DFPattern | None = None) -> StructInfoPattern:
    return StructInfoPattern(_or_anything(pattern), struct_info)


def has_attr(attrs: Mapping[str, Any], pattern: DFPattern | None = None) -> AttrPattern:
    return AttrPattern(_or_anything(pattern), attrs)


def make_fused_bias_activation_pattern(
    op_name: str, with_bias: bool = False, activation: str | None = None
) -> DFPattern:
    out = is_op(op_name)(wildcard(), wildcard())
    out = out + wildcard() if with_bias else out
    return is_op(activation)(out) if activation else out


def _or_anything(pattern: DFPattern | None) -> DFPattern:
    return wildcard() if pattern is None else pattern


def _as_tuple(args: Arguments) -> DFPattern:
    return _or_anything(args) if args is None or isinstance(args, DFPattern) else is_tuple(args)


def _require_list(value: object, name: str) -> None:
    if not isinstance(value, list | tuple):
        raise InvalidValueError(f"{name} takes a list, not a {type(value).__name__}")

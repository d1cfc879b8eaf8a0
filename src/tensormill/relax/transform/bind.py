"""Fix parameters, or symbolic variables, to given values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tensormill import tir
from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.ir import IRModule, substitute
from tensormill.ir.transform import Pass
from tensormill.relax.analysis.calls import NUM_INPUT, call_graph
from tensormill.relax.analysis.variables import defined_symbolic_vars
from tensormill.relax.analysis.verifier import require_well_formed
from tensormill.relax.base import Expr, StructInfo
from tensormill.relax.copier import Copier
from tensormill.relax.expr import Function, PrimValue, Tuple, Var, as_expr, const, struct_info_of
from tensormill.relax.matching import Fit, bind_dimensions, fit, simplified
from tensormill.relax.struct_info import (
    PrimStructInfo,
    ShapeExpr,
    ShapeStructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from tensormill.runtime.feeds import from_python, is_python_data
from tensormill.tir import PrimExpr, op


def BindParams(func_name: str, params: Mapping[str | Var, Any]) -> Pass:
    def transform(mod: IRModule) -> IRModule:
        result = mod.clone()
        result[func_name] = bind_params(graph_function(mod, func_name), params)
        if callers := [name for name, callees in call_graph(mod).items() if func_name in callees]:
            raise InvalidValueError(
                f"{func_name!r} must keep its parameters, since {callers[0]!r} calls it"
            )
        return result

    return Pass("BindParams", transform)


def BindSymbolicVars(
    binding_map: Mapping[str | tir.Var, Any], func_name: str | None = None
) -> Pass:
    """Without `func_name`, in each function that has the variable. Kernels stay as they are."""

    def transform(mod: IRModule) -> IRModule:
        result, unused = mod.clone(), dict(binding_map)
        for name in mod.functions_of(Function) if func_name is None else [func_name]:
            symbols = defined_symbolic_vars(func := graph_function(mod, name))
            own = {key: value for key, value in binding_map.items() if _named(key, symbols)}
            result[name] = bind_symbolic_vars(func, own)
            unused = {key: value for key, value in unused.items() if key not in own}
        for key in unused:
            raise InvalidValueError(f"there is no symbolic variable {_spelled(key)!r} to bind")
        return result

    return Pass("BindSymbolicVars", transform)


def graph_function(mod: IRModule, name: str) -> Function:
    if not isinstance(func := mod[name], Function):
        raise InvalidTypeError(f"{name!r} is not a Relax function")
    return func


def bind_params(func: Function, binding_map: Mapping[str | Var, Any]) -> Function:
    """`func` without these parameters. The dimensions that their values settle are bound too."""
    given = _by_variable(binding_map, func.params, "parameter")
    values = {param: _as_value(value, param.struct_info) for param, value in given.items()}
    wanted = [param.struct_info for param in values]
    symbols = bind_dimensions(wanted, list(map(struct_info_of, values.values())))
    copier = Copier(symbols)
    for param, value in values.items():
        info = simplified(substitute(param.struct_info, symbols))
        if fit(info, struct_info_of(value)) is not Fit.ALWAYS:
            raise InvalidValueError(
                f"the parameter {param.name_hint!r} is {info}, and cannot be {value.struct_info}"
            )
        copier.replace(param, value)
    if NUM_INPUT in func.attrs:
        inputs = func.params[: int(func.attrs[NUM_INPUT])]
        func = func.with_attr(NUM_INPUT, sum(param not in values for param in inputs))
    return copier(func.replace(params=[param for param in func.params if param not in values]))


def _as_value(value: Any, info: StructInfo) -> Expr:
    """A number or a list means what the parameter asks for."""
    match info, value:
        case ShapeStructInfo(), Iterable() if not isinstance(value, Expr):
            return ShapeExpr(tuple(value))
        case TupleStructInfo(fields), list() | tuple() if len(fields) == len(value):
            return Tuple(tuple(map(_as_value, value, fields)))
        case PrimStructInfo(), int() | float() if info.dtype.is_float or isinstance(value, int):
            return PrimValue(op.const(value, info.dtype))
        case TensorStructInfo(), _ if not isinstance(value, Expr):
            takes_width = info.dtype and is_python_data(value)
            return const(from_python(value, str(info.dtype)) if takes_width else value)
    return as_expr(value)


def bind_symbolic_vars(func: Function, binding_map: Mapping[str | tir.Var, Any]) -> Function:
    """A value is an integer, or an expression in the symbolic variables that stay."""
    given = _by_variable(binding_map, defined_symbolic_vars(func), "symbolic variable")
    if not given:
        return func
    bound = Copier({var: _as_size(var, value) for var, value in given.items()})(func)
    require_well_formed(bound)  # the values may contradict a shape, or have no value themselves
    return bound


def _as_size(var: tir.Var, value: Any) -> PrimExpr:
    if not op.is_operand(value) or (
        var.dtype.is_integer and not op.convert(value).dtype.is_integer
    ):
        raise InvalidTypeError(f"{var.name!r} is an {var.dtype}, and cannot be {value!r}")
    if isinstance(var, tir.SizeVar) and (op.const_int(op.convert(value)) or 0) < 0:
        raise InvalidValueError(f"{var.name!r} is a size, and cannot be {value}")
    return op.cast(value, var.dtype) if isinstance(value, PrimExpr) else op.const(value, var.dtype)


def _spelled(key: Any) -> str:
    return getattr(key, "name_hint", None) or getattr(key, "name", None) or str(key)


def _named(key: object, variables: Sequence[Any]) -> list[Any]:
    return [var for var in variables if var is key or (type(key) is str and _spelled(var) == key)]


def _by_variable(given: Mapping[Any, Any], variables: Sequence[Any], what: str) -> dict[Any, Any]:
    values = {}
    for key, value in given.items():
        found, name = _named(key, variables), _spelled(key)
        if not found:
            hint = did_you_mean(name, map(_spelled, variables)) if isinstance(key, str) else None
            raise InvalidValueError(f"the function has no {what} {name!r}", hint=hint)
        if len(found) > 1:
            raise InvalidValueError(f"more than one {what} is named {name!r}", hint="give the Var")
        if found[0] in values:
            raise InvalidValueError(f"the {what} {name!r} is given twice")
        values[found[0]] = value
    return values

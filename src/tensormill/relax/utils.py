"""Small tools for those who build or change graphs."""

from __future__ import annotations

from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.relax.analysis.variables import defined_symbolic_vars
from tensormill.relax.copier import Renewer
from tensormill.relax.expr import Function, as_expr
from tensormill.relax.struct_info import ShapeExpr, TensorStructInfo

__all__ = ["convert_to_expr", "copy_with_new_vars", "get_shape_of"]


def convert_to_expr(value: Any) -> Any:
    return as_expr(value)


def copy_with_new_vars(func: Function) -> Function:
    """An equal function that shares none of the variables that it defines, symbolic or not."""
    return Renewer({var: var.replace() for var in defined_symbolic_vars(func)})(func)


def get_shape_of(expr: Any) -> ShapeExpr:
    if not isinstance(info := getattr(expr, "struct_info", None), TensorStructInfo):
        raise InvalidTypeError(f"only a tensor has a shape, and this is {info}")
    if info.shape is None:
        raise InvalidValueError(f"the shape of {info} is not known", hint="use R.shape_of")
    return info.shape

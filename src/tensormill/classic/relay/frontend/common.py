"""The questions about a half-built graph that scripts borrow from TVM's importers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensormill import tir
from tensormill.base.errors import InvalidValueError
from tensormill.classic.relay.analysis import free_vars
from tensormill.classic.relay.backend.interpreter import create_executor
from tensormill.classic.relay.expr import Expr, Function
from tensormill.classic.relay.transform import InferType
from tensormill.classic.relay.ty import TensorType
from tensormill.ir import IRModule

__all__ = ["infer_shape", "infer_type", "infer_value"]


def infer_type(node: Any, mod: IRModule | None = None) -> Any:
    """`node` with its types. `mod` holds the functions that it calls."""
    whole = IRModule() if mod is None else mod.clone()
    whole["main"] = node.as_function()
    main = InferType()(whole)["main"]
    return main if isinstance(node, Function) else main.body


def infer_shape(inputs: Any, mod: IRModule | None = None) -> Any:
    """The extents of a tensor, or else the type."""
    if not isinstance(found := infer_type(inputs, mod).checked_type, TensorType):
        return found
    return tuple(x.value if isinstance(x, tir.IntImm) else x for x in found.shape)


def infer_value(input_val: Expr, params: Mapping[str, Any], mod: IRModule | None = None) -> Any:
    """The value of an expression whose variables `params` all has, by name."""
    inputs = free_vars(input_val)
    if missing := [var.name_hint for var in inputs if var.name_hint not in params]:
        raise InvalidValueError(f"the value depends on {', '.join(missing)}, which params lacks")
    func = create_executor(mod=mod).evaluate(Function(tuple(inputs), input_val))
    return func(*(params[var.name_hint] for var in inputs))

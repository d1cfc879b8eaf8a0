"""Layers that emit into the open function of a BlockBuilder. For models, see `frontend.nn`.

with builder.function("main"):
    model = Sequential(Linear(784, 128), ReLU(), Linear(128, 10), LogSoftmax())
    data = Placeholder((n, 784))
    builder.emit_func_output(model(data), params=[data, *model.parameters()])
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensormill import runtime, topi
from tensormill.base.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tensormill.ir import IRModule
from tensormill.relax.block_builder import BlockBuilder
from tensormill.relax.expr import Expr, Var
from tensormill.relax.struct_info import TensorStructInfo

__all__ = [
    "Linear", "LogSoftmax", "Module", "Parameter", "Placeholder", "ReLU", "Sequential", "emit",
    "emit_te", "init_params",
]  # fmt: skip


def _builder() -> BlockBuilder:
    if (builder := BlockBuilder.current()) is None:
        raise InvalidValueError("a layer is applied inside `with builder.function(...)`")
    return builder


def emit(expr: Expr, name_hint: str = "") -> Var:
    return _builder().emit(expr, name_hint)


def emit_te(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Var:
    return _builder().emit_te(func, *args, **kwargs)


def Placeholder(shape: Sequence[Any], dtype: str = "float32", name: str = "data") -> Var:
    if not isinstance(shape, list | tuple):
        raise InvalidTypeError(f"a shape is a list of dimensions, not {shape!r}")
    builder = BlockBuilder.current()
    return Var(builder.get_unique_name(name) if builder else name, TensorStructInfo(shape, dtype))


def Parameter(shape: Sequence[Any], dtype: str = "float32", name: str = "param") -> Var:
    return Placeholder(shape, dtype, name)


def init_params(mod: IRModule) -> list[runtime.Tensor]:
    """Zeros for each parameter of `main` whose name does not begin with "data"."""
    weights = []
    for param in mod["main"].params:
        if not param.name_hint.startswith("data"):
            if (shape := getattr(param.struct_info, "static_shape", None)) is None:
                raise InvalidTypeError(f"the parameter {param.name_hint!r} has no fixed shape")
            weights.append(runtime.tensor(np.zeros(shape, param.struct_info.dtype.numpy)))
    return weights


class Module:
    def parameters(self) -> list[Var]:
        """The variables in its attributes, and in the modules, lists and dicts there, once each."""
        found: dict[Var, None] = {}
        pending = list(reversed(vars(self).values()))
        while pending:
            match value := pending.pop():
                case Var():
                    found[value] = None
                case Module():
                    found.update(dict.fromkeys(value.parameters()))
                case dict():
                    pending += reversed(value.values())
                case list() | tuple():
                    pending += reversed(value)
        return list(found)

    def forward(self, input: Expr) -> Expr:
        raise UnsupportedError(f"{type(self).__name__} has no forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)


class Sequential(Module):
    def __init__(self, *modules: Module) -> None:
        self.modules = modules

    def forward(self, input: Expr) -> Expr:
        for module in self.modules:
            input = module(input)
        return input


class ReLU(Module):
    def forward(self, input: Expr) -> Expr:
        return emit_te(topi.nn.relu, input)


class LogSoftmax(Module):
    def forward(self, input: Expr) -> Expr:
        return emit_te(topi.nn.log_softmax, input)


class Linear(Module):
    """The weight is [in_features, out_features], the transpose of PyTorch's."""

    def __init__(self, in_features: Any, out_features: Any, bias: bool = True) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight = Parameter((in_features, out_features), name="linear_weight")
        self.bias = Parameter((out_features,), name="linear_bias") if bias else None

    def forward(self, input: Expr) -> Expr:
        product = emit_te(topi.matmul, input, self.weight)
        return product if self.bias is None else emit_te(topi.add, product, self.bias)

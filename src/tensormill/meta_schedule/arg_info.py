"""What a kernel takes, with its open dimensions at the sizes that are tuned."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.ir import IRModule, walk
from tensormill.tir import PrimExpr, PrimFunc, Var
from tensormill.tir.evaluate import Evaluator

__all__ = ["ArgInfo", "ScalarInfo", "TensorInfo"]

Sizes = Mapping[str, int]


class ArgInfo:
    def as_json(self) -> list[Any]:
        raise NotImplementedError

    @staticmethod
    def from_json(json_obj: Any) -> ArgInfo:
        match json_obj:
            case ["TENSOR", str(dtype), [*shape]] if all(type(each) is int for each in shape):
                return TensorInfo(dtype, shape)
            case ["SCALAR", str(dtype), int() | float() | None as value]:
                return ScalarInfo(DataType(dtype), value)
        raise InvalidValueError(f"{json_obj!r} is not the JSON of an argument")

    @staticmethod
    def from_prim_func(func: PrimFunc, sizes: Sizes | None = None) -> list[ArgInfo]:
        """`sizes` has the values of open dimensions and of scalar parameters, by name."""
        known = sizes or {}
        return [
            TensorInfo(buffer.dtype, [value_at(extent, known) for extent in buffer.shape])
            if (buffer := func.buffer_map.get(param)) is not None
            else ScalarInfo(param.dtype, known.get(param.name))
            for param in func.params
        ]

    @staticmethod
    def from_entry_func(
        mod: IRModule, remove_preproc: bool = True, sizes: Sizes | None = None
    ) -> list[ArgInfo]:
        return ArgInfo.from_prim_func(mod[entry_name(mod)], sizes)


@dataclass(frozen=True, init=False)
class TensorInfo(ArgInfo):
    dtype: DataType
    shape: tuple[int, ...]

    def __init__(self, dtype: Any, shape: Iterable[int]) -> None:
        vars(self).update(dtype=DataType(dtype), shape=tuple(map(int, shape)))

    def as_json(self) -> list[Any]:
        return ["TENSOR", str(self.dtype), list(self.shape)]

    def __repr__(self) -> str:
        return f'TensorInfo("{self.dtype}", {list(self.shape)})'


@dataclass(frozen=True)
class ScalarInfo(ArgInfo):
    dtype: DataType
    value: float | None = None  # None: the runner chooses

    def as_json(self) -> list[Any]:
        return ["SCALAR", str(self.dtype), self.value]


def value_at(expr: PrimExpr, sizes: Sizes) -> int:
    """The value of an expression in the open dimensions."""
    variables = dict.fromkeys(walk(expr, Var))
    if missing := [var.name for var in variables if var.name not in sizes]:
        raise InvalidValueError(
            f"the dimension {missing[0]!r} is open, and a kernel can be timed only at one size",
            hint=f"name the size to tune at, as in sizes={{{missing[0]!r}: 128}}",
        )
    values = {var: var.dtype.numpy.type(sizes[var.name]) for var in variables}
    with np.errstate(all="ignore"):
        return int(Evaluator(values)(expr))


def as_module(kernel: IRModule | PrimFunc) -> IRModule:
    if not isinstance(kernel, IRModule | PrimFunc):
        raise InvalidTypeError(f"expected an IRModule or a PrimFunc, not a {type(kernel).__name__}")
    return IRModule({"main": kernel}) if isinstance(kernel, PrimFunc) else kernel


def entry_name(mod: IRModule) -> str:
    """The kernel that is marked as the entry, or else `main`, or else the only public one."""
    kernels = mod.functions_of(PrimFunc)
    marked = [name for name, func in kernels.items() if func.attrs.get("tir.is_entry_func")]
    public = [name for name, func in kernels.items() if "global_symbol" in func.attrs]
    for names in (marked, kernels.keys() & {"main"}, public, kernels):
        if len(names) == 1:
            return next(iter(names))
    raise InvalidValueError(
        f"the module has {len(kernels)} TensorIR functions, and none is its entry",
        hint='call the one to measure "main"',
    )

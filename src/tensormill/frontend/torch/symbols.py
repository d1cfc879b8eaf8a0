"""PyTorch's symbolic numbers, which are SymPy expressions, as expressions of ours."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import sympy
import torch

from tensormill.base.dtype import INT64
from tensormill.base.errors import UnsupportedError
from tensormill.frontend.torch.tensors import dtype_from
from tensormill.relax import TensorStructInfo
from tensormill.tir import PrimExpr, SizeVar, Var, op
from tensormill.tir.arith import Analyzer

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def _real(value: PrimExpr) -> PrimExpr:
    return op.cast(value, "float64")


def _chained(combine: Callable[..., PrimExpr]) -> Callable[..., PrimExpr]:
    return lambda *terms: functools.reduce(combine, terms)


def _power(base: PrimExpr, exponent: PrimExpr) -> PrimExpr:
    count = op.const_int(exponent)
    if count is None or count < 0:
        raise UnsupportedError("a size can only be raised to a constant, whole power")
    return op.product([base] * count)


# By the name of SymPy's class.
_FUNCTIONS: dict[str, Callable[..., PrimExpr]] = {
    "Add": _chained(op.add),
    "Mul": _chained(op.multiply),
    "Max": _chained(op.max),
    "Min": _chained(op.min),
    "Abs": op.abs,
    **dict.fromkeys(["Pow", "PowByNatural"], _power),
    **dict.fromkeys(["FloorDiv", "CleanDiv"], op.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], op.floormod),
    "CeilDiv": op.ceildiv,
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], lambda a, b: _real(a) / _real(b)),
    "FloatPow": lambda a, b: op.power(_real(a), _real(b)),
    "OpaqueUnaryFn_sqrt": lambda x: op.sqrt(_real(x)),
    "ToFloat": _real,
    "TruncToInt": lambda x: op.cast(x, INT64),
    "FloorToInt": lambda x: op.cast(op.floor(x), INT64),
    "CeilToInt": lambda x: op.cast(op.ceil(x), INT64),
    "RoundToInt": lambda x: op.cast(op.nearbyint(x), INT64),
    "Equality": lambda a, b: op.convert(a == b),
    "Unequality": lambda a, b: op.convert(a != b),
    "StrictLessThan": lambda a, b: a < b,
    "LessThan": lambda a, b: a <= b,
    "StrictGreaterThan": lambda a, b: a > b,
    "GreaterThan": lambda a, b: a >= b,
    "And": op.all,
    "Or": op.any,
    "Not": op.logical_not,
}


def formula_of(number: Any) -> sympy.Basic:
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


class Symbols:
    """`known` has what each symbol stands for."""

    def __init__(self) -> None:
        self.known: dict[sympy.Symbol, PrimExpr] = {}
        self._simplify = functools.cache(Analyzer().simplify)
        self._translated: dict[sympy.Basic, PrimExpr] = {}

    def define(self, number: Any, name: str | None = None) -> None:
        """Give each new symbol in `number` a variable."""
        formula = formula_of(number)
        for symbol in sorted(formula.free_symbols - self.known.keys(), key=str):
            limits = number.node.shape_env.var_to_range.get(symbol)
            kind = SizeVar if limits is not None and limits.lower >= 0 else Var
            self.known[symbol] = kind(name if name and formula.is_Symbol else str(symbol), INT64)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """The symbols that get a meaning inside lose it at the end."""
        outer = dict(self.known), dict(self._translated)
        try:
            yield
        finally:
            self.known, self._translated = outer

    def __getitem__(self, number: Any) -> PrimExpr:
        formula = formula_of(number)
        if formula not in self._translated:
            self._translated[formula] = self._simplify(self._expression(formula))
        return self._translated[formula]

    def struct_info(self, tensor: torch.Tensor, dtype: Any = None) -> TensorStructInfo:
        shape = tuple(self[size] for size in tensor.shape)
        return TensorStructInfo(shape, dtype_from(dtype or tensor.dtype))

    def _expression(self, formula: sympy.Basic) -> PrimExpr:
        if formula in self.known:
            return self.known[formula]
        if formula.is_Integer:
            return op.int64(int(formula))
        if formula.is_Float:
            return op.const(float(formula), "float64")
        if formula in (sympy.true, sympy.false):
            return op.const(bool(formula), "bool")
        if type(formula).__name__ not in _FUNCTIONS:
            raise UnsupportedError(f"the number {formula} cannot be worked out from sizes")
        return _FUNCTIONS[type(formula).__name__](*map(self._expression, formula.args))

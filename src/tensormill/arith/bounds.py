"""What the analyzer knows of an expression's values, in the shapes that TVM's API gives it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar

from tensormill.tir import op
from tensormill.tir.expr import PrimExpr


@dataclass(frozen=True)
class ConstIntBound:
    """Both ends are included."""

    POS_INF: ClassVar[int] = 2**63 - 1
    NEG_INF: ClassVar[int] = -POS_INF

    min_value: int
    max_value: int


@dataclass(frozen=True)
class ModularSet:
    """The numbers coeff * x + base, for every integer x."""

    coeff: int
    base: int


class IntervalSet:
    """The integers from `min_value` to `max_value`. None stands for no limit."""

    def __init__(self, min_value: Any, max_value: Any) -> None:
        self.min_value: PrimExpr | None = None if min_value is None else op.convert(min_value)
        self.max_value: PrimExpr | None = None if max_value is None else op.convert(max_value)

    def is_everything(self) -> bool:
        return self.min_value is None and self.max_value is None

    def __repr__(self) -> str:
        return f"IntervalSet({self.min_value}, {self.max_value})"


class ProofStrength(IntEnum):
    """A hint only: every proof uses all that the analyzer can do."""

    DEFAULT = 0
    SYMBOLIC_BOUND = 1

"""A kernel in the making: its inputs, its stages so far, and the extents that it has drawn."""

from collections.abc import Sequence
from random import Random
from typing import Any

from tensormill import te, tir

_LONG = [9, 11, 13, 16, 17, 19]


class Chain:
    """`extents` replace the first that are drawn. Only a `varied` kernel has a long one."""

    def __init__(self, rng: Random, varied: bool, extents: Sequence[int]) -> None:
        self.rng = rng
        self.index_dtype = rng.choice(["int32", "int64"])
        self.dtype = "int32"
        self.sizes: dict[tir.Var, int] = {}
        self.extents: list[int] = []
        self.inputs: list[te.Tensor] = []
        self.stages: list[te.Tensor] = []
        self._given = extents
        self._long_one = rng.randrange(6) if varied else None

    @property
    def last(self) -> te.Tensor:
        return self.stages[-1]

    def extent(self) -> tir.PrimExpr:
        rng, at = self.rng, len(self.extents)
        make = rng.choice([te.var, te.size_var]) if rng.random() < 0.25 else None
        short = [0, 1, 2, 3, 4, 5, 5, 7] if make else [1, 2, 3, 4, 4, 5, 6, 7, 8]
        drawn = rng.choice(_LONG if at == self._long_one else short)
        self.extents.append(self._given[at] if at < len(self._given) else drawn)
        if make is None:
            return tir.const(self.extents[at], self.index_dtype)
        var = make(f"n{len(self.sizes)}", self.index_dtype)
        self.sizes[var] = self.extents[at]
        return var

    def new_input(self, *shape: Any, dtype: str | None = None) -> te.Tensor:
        name = f"I{len(self.inputs)}" if self.inputs else "A"
        self.inputs.append(te.placeholder(shape, dtype or self.dtype, name))
        return self.inputs[-1]

"""What the host functions of one module have in common: constants, kernels and callees."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from tensormill.base.dtype import HANDLE
from tensormill.base.host import on_every_core
from tensormill.base.memo import cached_property
from tensormill.ir import IRModule, Span
from tensormill.ir.span import places_of
from tensormill.lowering import effects
from tensormill.lowering.placement import Placement
from tensormill.relax.expr import Constant
from tensormill.relax.host.kernels import CalledKernel
from tensormill.relax.transform.weights import storage_of
from tensormill.runtime.abi import ALIGNMENT
from tensormill.runtime.allocation import empty_aligned
from tensormill.tir import PrimExpr, PrimFunc, builtin, op

FUNCTION = "function."  # the prefix of a graph that other graphs call, in the host's module
DISPATCH = "host.dispatch"  # (run, place, callee, arguments): call what a box holds
_WORTH_THREADS = 1 << 24  # bytes of constants


class Tables:
    def __init__(self, mod: IRModule, placement: Placement) -> None:
        self.mod, self.placement = mod, placement
        self.kernels: dict[str, CalledKernel] = {}
        self.sites: list[str] = []  # the kernel of each call
        self.origins: list[list[str]] = []  # for each call, its places in the user's input
        self.callees: list[str] = []  # the graphs that graphs call; it grows as they are lowered
        self.closures: list[str] = []  # those that are values, by number
        self.python_functions: set[str] = set()  # the names that only Python can look up
        self.writes_in_place = False
        self.repeats = False  # whether any code runs more than once in a call
        self.offsets: dict[Constant, int] = {}  # in the block of constants
        self._stored: dict[Hashable, Constant] = {}  # the first of those that view one memory
        self._size = 0

    @cached_property
    def written_params(self) -> dict[str, set[int]]:
        return effects.written_params(self.mod.functions_of(PrimFunc))

    def new_site(self, name: str, span: Span | None) -> tuple[CalledKernel, int]:
        if name not in self.kernels:
            self.kernels[name] = CalledKernel(name, self.mod[name])
        self.sites.append(name)
        self.origins.append(list(places_of(span)))
        return self.kernels[name], len(self.sites) - 1

    def callee(self, name: str) -> str:
        if name not in self.callees:
            self.callees.append(name)
        return FUNCTION + name

    def closure_number(self, name: str) -> int:
        self.callee(name)
        if name not in self.closures:
            self.closures.append(name)
        return self.closures.index(name)

    def address_of(self, constant: Constant) -> PrimExpr:
        first = self._stored.setdefault(storage_of(constant.array), constant)
        if first not in self.offsets:
            self.offsets[first] = self._size
            self._size += -(-first.array.nbytes // ALIGNMENT) * ALIGNMENT
        self.offsets[constant] = self.offsets[first]
        return op.byte_offset(op.call(HANDLE, builtin.CONSTANTS), self.offsets[constant])

    def constants(self) -> np.ndarray:
        """One aligned block of bytes that holds them all."""
        block = empty_aligned((self._size,), np.dtype(np.uint8))

        def place(constant: Constant) -> None:
            data, offset = constant.array, self.offsets[constant]
            end = offset + data.nbytes
            block[offset:end].view(data.dtype).reshape(data.shape)[...] = data
            block[end : end + -end % ALIGNMENT] = 0

        if self._size < _WORTH_THREADS:
            for constant in self._stored.values():
                place(constant)
        else:
            on_every_core(place, list(self._stored.values()))
        return block

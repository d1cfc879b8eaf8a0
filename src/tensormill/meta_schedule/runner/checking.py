"""What a kernel writes, and how far another schedule of it may differ."""

from __future__ import annotations

import math
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from tensormill.base.dtype import DataType
from tensormill.base.errors import TVMError
from tensormill.ir import IRModule, walk
from tensormill.lowering.effects import written_params
from tensormill.meta_schedule.arg_info import Sizes, entry_name, value_at
from tensormill.tir import Block, BufferLoad, Cast, For, PrimFunc, Stmt, Var
from tensormill.tir.access import Access, by_buffer, find_accesses
from tensormill.tir.scope import Scope

_FEW = 16  # so few sums may all have cancelled by chance, and say little of their terms' size
_LOOSEST = 0.5


@dataclass(frozen=True)
class Behaviour:
    outputs: frozenset[int]  # the positions of the arguments that it may write
    in_place: frozenset[int]  # of those, the ones whose old values it may read
    has_indices: bool  # whether values that it is given say where it reads, or for how long
    stores: float  # how many it carries out
    tolerance: float
    rounds_floats: bool  # to integers, which may then fall on either side of a half

    @staticmethod
    def of(mod: IRModule, sizes: Sizes) -> Behaviour:
        name = entry_name(mod)
        func = mod[name]
        written = written_params(mod.functions_of(PrimFunc))[name]
        tensors = {
            at: func.buffer_map[p] for at, p in enumerate(func.params) if p in func.buffer_map
        }
        outputs = frozenset(written & tensors.keys())
        starts = [block.init for block in walk(func.body, Block) if block.init is not None]
        inits = {stmt for start in starts for stmt in walk(start, Stmt)}
        accesses = find_accesses(func.body, Scope(func))
        groups, stores = by_buffer(accesses), [each for each in accesses if each.is_write]
        extents = [loop.extent for loop in walk(func.body, For)]
        free = {p for p in func.params if p not in func.buffer_map and p.name not in sizes}
        for var in (var for extent in extents for var in walk(extent, Var) if var in free):
            value_at(var, sizes)  # refuses, since any guess would decide the time
        indices = [index for access in accesses for index in access.indices]
        return Behaviour(
            outputs,
            outputs
            - {at for at in outputs if _is_written_first(groups.get(tensors[at], ()), inits)},
            has_indices=any(not each.is_pure or free & set(each.variables) for each in indices)
            or any(True for extent in extents for _ in walk(extent, BufferLoad)),
            stores=sum(_steps(each.loops, sizes) for each in stores),
            tolerance=_tolerance([each for each in stores if each.buffer.dtype.is_float], sizes),
            rounds_floats=any(
                cast.dtype.is_integer and cast.value.dtype.is_float
                for cast in walk(func.body, Cast)
            ),
        )

    def difference(self, actual: np.ndarray, expected: np.ndarray) -> str | None:
        """What is wrong with `actual`, if anything."""
        if np.array_equal(bits_of(actual), bits_of(expected)):
            return None
        with np.errstate(all="ignore"):
            wrong = self._wrong_elements(actual, expected)
        if not wrong.any():
            return None
        first = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
        is_blank = is_unwritten(actual)[first]
        found = "was not written" if is_blank else f"is {actual[first]!s}"
        return (
            f"differs at {wrong.sum()} of {wrong.size} elements: "
            f"{list(first)} {found}, and should be {expected[first]!s}"
        )

    def _wrong_elements(self, actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
        if not DataType(expected.dtype).is_float:
            wrong = np.asarray(bits_of(actual) != bits_of(expected))
            if self.rounds_floats and wrong.sum() <= 1 + wrong.size // 100:
                return np.asarray(abs(actual.astype(float) - expected.astype(float)) > 1)
            return wrong
        wide = np.float64 if expected.itemsize == 8 else np.float32
        actual, expected = actual.astype(wide, copy=False), expected.astype(wide, copy=False)
        sizes = np.asarray(abs(expected))
        some = sizes.reshape(-1)[:: sizes.size // 4096 | 1]
        some = some[(some > 0) & (some < np.inf)]
        usual = float(np.median(some)) * (_FEW if sizes.size < _FEW else 2) if some.size else 0.0
        # An element near 0 is the sum of terms as large as any other's.
        is_close = (abs(actual - expected) <= self.tolerance * (sizes + usual)) & (sizes < np.inf)
        return np.asarray(~(is_close | (actual == expected) | np.isnan(actual) & np.isnan(sizes)))


def _is_written_first(accesses: Sequence[Access], inits: Set[Stmt]) -> bool:
    """Whether the first statement that touches a buffer only writes it."""
    if not accesses or any(each.is_by_address for each in accesses):
        return False
    statements = list(dict.fromkeys(each.statement for each in accesses))
    # A block's init comes after its body in the tree, and runs before it.
    first = next((each for each in statements[:2] if each in inits), statements[0])
    return all(each.is_write for each in accesses if each.statement is first)


def _steps(loops: Sequence[For], sizes: Sizes) -> float:
    steps = 1.0
    for loop in loops:
        with suppress(LookupError, TVMError):  # it depends on data, or on a loop
            steps *= max(value_at(loop.extent, sizes), 1)
    return steps


def _tolerance(stores: Sequence[Access], sizes: Sizes) -> float:
    """The errors of n additions, in any order, add up like a random walk of n steps."""
    rounding, summing = 0.0, 0.0
    for store in stores:
        dtype = store.buffer.dtype
        epsilon = float(ml_dtypes.finfo(dtype.numpy).eps)  # type: ignore[no-untyped-call]
        moving = {var for index in store.indices for var in index.variables}
        terms = _steps([loop for loop in store.loops if loop.loop_var not in moving], sizes)
        rounding = max(rounding, epsilon**0.6)  # room for a formula that cancels some digits
        summing += (2 if dtype.is_emulated else 16) * epsilon * math.sqrt(terms - 1)
    return min(rounding + summing, _LOOSEST)


def bits_of(array: np.ndarray) -> Any:
    return array.view(f"u{array.itemsize}")


def _blank_byte(array: np.ndarray) -> int:
    """A float of ones is NaN. An integer of ones is -1, which is too likely a result."""
    return 0xFF if DataType(array.dtype).is_float else 0xA5


def blank(array: np.ndarray) -> None:
    """Fill an output so that an element that is left out shows."""
    array.reshape(-1).view(np.uint8).fill(_blank_byte(array))


def is_unwritten(array: np.ndarray) -> np.ndarray:
    return np.asarray(bits_of(array) == int.from_bytes([_blank_byte(array)] * array.itemsize))


def count_non_finite(array: np.ndarray) -> int:
    """Such elements would agree with almost any mistake."""
    if not DataType(array.dtype).is_float:
        return 0
    return int(np.count_nonzero(~np.isfinite(array) & ~is_unwritten(array)))

"""A product that is ready to be tiled, whether for threads or for tensor cores."""

from __future__ import annotations

from dataclasses import dataclass

from tensormill.schedule import BlockRV


@dataclass(frozen=True)
class Fetch:
    is_along_depth: bool  # in the operand's memory
    lanes: int


@dataclass(frozen=True)
class Matrices:
    """The blocks of C[batch, m, n] += A[batch, k, m] * B[batch, k, n], padded to whole tiles."""

    fetches: tuple[BlockRV, BlockRV]
    sums: BlockRV
    store: BlockRV
    last_steps: tuple[BlockRV, BlockRV] | None  # if the depth is cut: the total, and its store

    @property
    def blocks(self) -> list[BlockRV]:
        return [*self.fetches, self.sums, self.store, *(self.last_steps or ())]

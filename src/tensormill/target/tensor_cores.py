"""What NVIDIA's tensor cores take."""

from __future__ import annotations

from typing import NamedTuple

WARP = 32  # the threads that hold a tile between them
SIDE = 16  # of the usual tile
TILE_ALIGNMENT, ROW_ALIGNMENT = 32, 16  # of a tile in memory, in bytes


class Factors(NamedTuple):
    sums: tuple[str, ...]  # the dtypes that their products may be summed in
    least_capability: int


FACTORS = {
    "float16": Factors(("float32", "float16"), 70),
    "int8": Factors(("int32",), 72),
    "bfloat16": Factors(("float32",), 80),
}

"""Element types, spelled as in TVM: "float32", "int64x8", "bool", "handle"."""

from __future__ import annotations

import re
from typing import ClassVar

import numpy as np

from tensormill.base.errors import UnsupportedError

_INT, _UINT, _FLOAT, _HANDLE, _BOOL = 0, 1, 2, 3, 6  # DLPack's type codes
_SCALARS = {
    "bool": (_BOOL, 8),
    "handle": (_HANDLE, 64),
    **{f"int{bits}": (_INT, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (_UINT, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (_FLOAT, bits) for bits in (32, 64)},
}


class DataType(str):
    """A scalar or vector type. Instances are interned, and equal their spelling."""

    _interned: ClassVar[dict[str, DataType]] = {}

    type_code: int
    bits: int
    lanes: int
    scalar: DataType
    is_bool: bool
    is_float: bool
    is_integer: bool
    is_signed: bool

    def __new__(cls, name: str | np.dtype) -> DataType:
        text = name if isinstance(name, str) else name.name
        return cls._interned.get(text) or cls._parse(text)

    @classmethod
    def _parse(cls, text: str) -> DataType:
        parts = re.fullmatch(r"([a-z]+?\d*)(?:x([2-9]|[1-9]\d+))?", text)
        if parts is None or parts[1] not in _SCALARS:
            raise UnsupportedError(
                f"the dtype {text!r} is not supported", hint=f"use one of {', '.join(_SCALARS)}"
            )
        self = super().__new__(cls, text)
        self.type_code, self.bits = _SCALARS[parts[1]]
        self.lanes = int(parts[2] or 1)
        self.scalar = DataType(parts[1]) if parts[2] else self
        self.is_bool = self.type_code == _BOOL
        self.is_float = self.type_code == _FLOAT
        self.is_integer = self.type_code in (_INT, _UINT)
        self.is_signed = self.type_code == _INT
        return cls._interned.setdefault(text, self)

    def __reduce__(self) -> tuple[type[DataType], tuple[str]]:
        return DataType, (str(self),)

    def with_lanes(self, lanes: int) -> DataType:
        return self.scalar if lanes == 1 else DataType(f"{self.scalar}x{lanes}")

    @property
    def itemsize(self) -> int:
        return self.bits // 8 * self.lanes

    @property
    def numpy(self) -> np.dtype:
        """NumPy's type for one lane."""
        return np.dtype(str(self.scalar))

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer or boolean type."""
        if self.is_signed:
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, 1 if self.is_bool else (1 << self.bits) - 1

    @property
    def dlpack(self) -> int:
        """The four bytes of a DLDataType, read as one little-endian integer."""
        return self.type_code | self.bits << 8 | self.lanes << 16

    @staticmethod
    def describe_dlpack(packed: int) -> str:
        """The spelling of the type whose `dlpack` is `packed`."""
        wanted = (packed & 0xFF, packed >> 8 & 0xFF)
        return next((name for name, key in _SCALARS.items() if key == wanted), "an unknown type")


BOOL = DataType("bool")
HANDLE = DataType("handle")
INT32 = DataType("int32")
INT64 = DataType("int64")
FLOAT32 = DataType("float32")

"""Element types, spelled as in TVM: "float32", "int64x8", "bool", "handle"."""

from __future__ import annotations

import re
from typing import ClassVar

import numpy as np

from tensormill.base.errors import InvalidTypeError, UnsupportedError

_INT, _UINT, _FLOAT, _HANDLE, _BFLOAT, _BOOL = 0, 1, 2, 3, 4, 6  # DLPack's type codes
_SCALARS = {
    "bool": (_BOOL, 8),
    "handle": (_HANDLE, 64),
    **{f"int{bits}": (_INT, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (_UINT, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (_FLOAT, bits) for bits in (16, 32, 64)},
    "bfloat16": (_BFLOAT, 16),
}
_OTHER_SPELLINGS = {"int": "int32", "uint": "uint32", "float": "float32", "uint1": "bool"}


class DataType(str):
    """A scalar or vector type. Instances are interned, and equal their spelling."""

    _interned: ClassVar[dict[str, DataType]] = {}

    type_code: int
    bits: int
    lanes: int
    scalar: DataType
    is_bool: bool
    is_float: bool
    is_half: bool  # float16 or bfloat16
    is_integer: bool
    is_signed: bool
    limits: tuple[int, int]  # the least and the greatest value of an integer or boolean type

    def __new__(cls, name: str | np.dtype | type) -> DataType:
        text = name if isinstance(name, str) else _numpy_name(name)
        return cls._interned.get(text) or cls._parse(text)

    @classmethod
    def _parse(cls, text: str) -> DataType:
        parts = re.fullmatch(r"([a-z]+?\d*)(?:x([2-9]|[1-9]\d+))?", text)
        if parts is not None and parts[1] in _OTHER_SPELLINGS:
            return DataType(_OTHER_SPELLINGS[parts[1]]).with_lanes(int(parts[2] or 1))
        if parts is None or parts[1] not in _SCALARS:
            raise UnsupportedError(
                f"the dtype {text!r} is not supported", hint=f"use one of {', '.join(_SCALARS)}"
            )
        self = super().__new__(cls, text)
        self.type_code, self.bits = _SCALARS[parts[1]]
        self.lanes = int(parts[2] or 1)
        self.scalar = DataType(parts[1]) if parts[2] else self
        self.is_bool = self.type_code == _BOOL
        self.is_float = self.type_code in (_FLOAT, _BFLOAT)
        self.is_half = self.is_float and self.bits == 16
        self.is_integer = self.type_code in (_INT, _UINT)
        self.is_signed = self.type_code == _INT
        least = -(1 << self.bits - 1) if self.is_signed else 0
        self.limits = least, 1 if self.is_bool else least + (1 << self.bits) - 1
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
        if self.type_code == _BFLOAT:
            import ml_dtypes  # few programs need it

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(str(self.scalar))

    @property
    def largest(self) -> float:
        """The greatest finite value."""
        if self.type_code == _BFLOAT:
            return (2 - 2.0**-7) * 2.0**127
        return float(np.finfo(self.numpy).max) if self.is_float else self.limits[1]

    @property
    def dlpack(self) -> int:
        """The four bytes of a DLDataType, read as one little-endian integer."""
        return self.type_code | self.bits << 8 | self.lanes << 16

    @staticmethod
    def describe_dlpack(packed: int) -> str:
        """The spelling of the type whose `dlpack` is `packed`."""
        wanted = (packed & 0xFF, packed >> 8 & 0xFF)
        return next((name for name, key in _SCALARS.items() if key == wanted), "an unknown type")


def _numpy_name(kind: object) -> str:
    if isinstance(kind, np.dtype) or (isinstance(kind, type) and issubclass(kind, np.generic)):
        return np.dtype(kind).name
    raise InvalidTypeError(f"{kind!r} is not a dtype", hint='write its name, such as "float32"')


BOOL = DataType("bool")
HANDLE = DataType("handle")
INT32 = DataType("int32")
INT64 = DataType("int64")
FLOAT16 = DataType("float16")
FLOAT32 = DataType("float32")
FLOAT64 = DataType("float64")

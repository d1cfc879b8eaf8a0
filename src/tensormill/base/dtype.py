"""Element types, spelled as in TVM: "float32", "int64x8", "bool", "handle", "custom[posit]16"."""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import ClassVar, NamedTuple

import numpy as np

from tensormill.base import limits
from tensormill.base.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tensormill.base.surface import internal

_INT, _UINT, _FLOAT, _HANDLE, _BFLOAT, _BOOL = 0, 1, 2, 3, 4, 6  # DLPack's type codes


class Specials(Enum):
    """What a float has besides its finite numbers."""

    IEEE = auto()  # the greatest exponent is for infinity and NaN
    NAN = auto()  # no infinity; all ones is NaN
    NAN_FOR_MINUS_ZERO = auto()
    NONE = auto()
    UNSIGNED = auto()  # only the powers of two; all ones is NaN


class FloatFormat(NamedTuple):
    type_code: int
    bits: int
    mantissa: int
    bias: int
    specials: Specials

    @property
    def sign_bit(self) -> int:
        return 1 << self.bits - 1

    @property
    def largest_bits(self) -> int:
        """The encoding of the greatest finite value."""
        if self.specials is Specials.UNSIGNED:
            return (1 << self.bits) - 2
        reserved = {Specials.IEEE: 1 << self.mantissa, Specials.NAN: 1}.get(self.specials, 0)
        return self.sign_bit - 1 - reserved

    @property
    def largest(self) -> float:
        exponent, fraction = divmod(self.largest_bits, 1 << self.mantissa)
        return (1 + fraction / 2**self.mantissa) * 2.0 ** (exponent - self.bias)


# The floats that are narrower than float32.
FLOAT_FORMATS = {
    "float16": FloatFormat(_FLOAT, 16, 10, 15, Specials.IEEE),
    "bfloat16": FloatFormat(_BFLOAT, 16, 7, 127, Specials.IEEE),
    "float8_e3m4": FloatFormat(7, 8, 4, 3, Specials.IEEE),
    "float8_e4m3": FloatFormat(8, 8, 3, 7, Specials.IEEE),
    "float8_e4m3b11fnuz": FloatFormat(9, 8, 3, 11, Specials.NAN_FOR_MINUS_ZERO),
    "float8_e4m3fn": FloatFormat(10, 8, 3, 7, Specials.NAN),
    "float8_e4m3fnuz": FloatFormat(11, 8, 3, 8, Specials.NAN_FOR_MINUS_ZERO),
    "float8_e5m2": FloatFormat(12, 8, 2, 15, Specials.IEEE),
    "float8_e5m2fnuz": FloatFormat(13, 8, 2, 16, Specials.NAN_FOR_MINUS_ZERO),
    "float8_e8m0fnu": FloatFormat(14, 8, 0, 127, Specials.UNSIGNED),
    "float6_e2m3fn": FloatFormat(15, 6, 3, 1, Specials.NONE),
    "float6_e3m2fn": FloatFormat(16, 6, 2, 3, Specials.NONE),
    "float4_e2m1fn": FloatFormat(17, 4, 1, 1, Specials.NONE),
}
_SCALARS = {
    "bool": (_BOOL, 8),
    "handle": (_HANDLE, 64),
    **{f"int{bits}": (_INT, bits) for bits in (2, 4, 8, 16, 32, 64)},
    **{f"uint{bits}": (_UINT, bits) for bits in (2, 4, 8, 16, 32, 64)},
    **{f"float{bits}": (_FLOAT, bits) for bits in (32, 64)},
    **{name: (form.type_code, form.bits) for name, form in FLOAT_FORMATS.items()},
}
_OTHER_SPELLINGS = {"int": "int32", "uint": "uint32", "float": "float32", "uint1": "bool"}
_SPELLING = re.compile(r"([a-z]+?\d*(?:_\w+?)?|custom\[(\w+)\](\d*))(?:x([2-9]|[1-9]\d+))?")
_FIRST_CUSTOM_CODE = 129

CUSTOM_CODES: dict[str, int] = {}  # of the types that users have registered


@internal(
    "describe_dlpack dlpack family has_infinity is_emulated is_half is_narrow largest least "
    "limits storage working"
)
class DataType(str):
    """A scalar or vector type. Instances are interned, and equal their spelling."""

    _interned: ClassVar[dict[str, DataType]] = {}

    type_code: int
    bits: int
    lanes: int
    scalar: DataType
    family: str  # the name without a width: "float", "uint", or that of a registered type
    is_bool: bool
    is_custom: bool
    is_float: bool  # a registered type counts: it has fractions, and obeys no law of the integers
    is_half: bool  # float16 or bfloat16
    is_narrow: bool  # a float of at most 8 bits, or an integer of fewer; one fills a byte
    is_emulated: bool  # half or narrow: it is held as its bits, and computed with in 32 bits
    is_integer: bool
    is_signed: bool
    limits: tuple[int, int]  # the least and the greatest value of an integer or boolean type

    def __new__(cls, name: str | np.dtype | type) -> DataType:
        text = name if isinstance(name, str) else _numpy_name(name)
        return cls._interned.get(text) or cls._parse(text)

    @classmethod
    def _parse(cls, text: str) -> DataType:
        parts = _SPELLING.fullmatch(text)
        if parts is not None and (parts[1] in _OTHER_SPELLINGS or parts[3] == ""):
            scalar = _OTHER_SPELLINGS.get(parts[1], f"{parts[1]}32")
            return DataType(scalar).with_lanes(int(parts[4] or 1))
        if parts is None or not (parts[1] in _SCALARS or parts[2]):
            raise UnsupportedError(
                f"the dtype {text!r} is not supported", hint=f"use one of {', '.join(_SCALARS)}"
            )
        limits.LANES.require(int(parts[4] or 1))
        self = super().__new__(cls, text)
        self.type_code, self.bits = _SCALARS.get(parts[1]) or _custom(parts[2], parts[3])
        self.lanes = int(parts[4] or 1)
        self.scalar = DataType(parts[1]) if parts[4] else self
        self.family = parts[2] or parts[1].rstrip("0123456789")
        self.is_custom = self.type_code >= _FIRST_CUSTOM_CODE
        self.is_bool = self.type_code == _BOOL
        self.is_float = self.type_code not in (_INT, _UINT, _HANDLE, _BOOL)
        self.is_half = self.type_code in (_FLOAT, _BFLOAT) and self.bits == 16
        self.is_integer = self.type_code in (_INT, _UINT)
        self.is_emulated = self.scalar in FLOAT_FORMATS or self.bits < 8
        self.is_narrow = self.is_emulated and not self.is_half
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
        return (self.bits + 7) // 8 * self.lanes

    @property
    def storage(self) -> DataType:
        """The unsigned integers that hold a registered type. Any other type holds itself."""
        return DataType(f"uint{self.bits}").with_lanes(self.lanes) if self.is_custom else self

    @property
    def numpy(self) -> np.dtype:
        """NumPy's type for one lane. That of a registered type is a record that holds its bits."""
        if self.is_custom:
            return np.dtype([(str(self.scalar), self.storage.numpy)])
        if self.type_code == _HANDLE:
            raise InvalidTypeError("an array cannot hold elements of the dtype handle")
        if self.type_code == _BFLOAT or self.is_narrow:
            import ml_dtypes  # few programs need it, and it takes most of a second to load

            return np.dtype(getattr(ml_dtypes, self.scalar))
        return np.dtype(str(self.scalar))

    @property
    def largest(self) -> float:
        """The greatest finite value."""
        if self.is_custom:
            raise UnsupportedError(f"the greatest value of {self} is not known as a number")
        if self.scalar in FLOAT_FORMATS:
            return FLOAT_FORMATS[self.scalar].largest
        return float(np.finfo(self.numpy).max) if self.is_float else self.limits[1]

    @property
    def least(self) -> float:
        """The least finite value."""
        form = FLOAT_FORMATS.get(self.scalar)
        if form is not None and form.specials is Specials.UNSIGNED:
            return 2.0**-form.bias
        return -self.largest if self.is_float else self.limits[0]

    @property
    def has_infinity(self) -> bool:
        form = FLOAT_FORMATS.get(self.scalar)
        return form.specials is Specials.IEEE if form else self.type_code == _FLOAT

    @property
    def working(self) -> DataType:
        """The type in which an operation is done, before its result is rounded or wrapped back."""
        wide = "float32" if self.is_float else "int32"
        return DataType(wide).with_lanes(self.lanes) if self.is_emulated else self

    @property
    def dlpack(self) -> int:
        """The four bytes of a DLDataType, read as one little-endian integer."""
        return self.type_code | self.bits << 8 | self.lanes << 16

    @staticmethod
    def describe_dlpack(packed: int) -> str:
        """The spelling of the type whose `dlpack` is `packed`."""
        wanted = (packed & 0xFF, packed >> 8 & 0xFF)
        for name, code in CUSTOM_CODES.items():
            if code == wanted[0]:
                return f"custom[{name}]{wanted[1]}"
        return next((name for name, key in _SCALARS.items() if key == wanted), "an unknown type")


def register_custom_type(name: str, code: int) -> None:
    """Registering the same pair again does nothing."""
    families = {scalar.rstrip("0123456789") for scalar in _SCALARS}
    if not isinstance(name, str) or not re.fullmatch(r"\w+", name, re.ASCII) or name in families:
        raise InvalidValueError(f"{name!r} cannot be the name of a new data type")
    if not isinstance(code, int) or not _FIRST_CUSTOM_CODE <= code <= 255:
        raise InvalidValueError(
            f"the code of a new data type is from {_FIRST_CUSTOM_CODE} to 255, not {code!r}"
        )
    for other, its_code in CUSTOM_CODES.items():
        if (other == name) != (its_code == code):
            raise InvalidValueError(f"the data type {other!r} already has the code {its_code}")
    CUSTOM_CODES[name] = code


def _custom(name: str, bits: str) -> tuple[int, int]:
    if name not in CUSTOM_CODES:
        raise UnsupportedError(
            f"no data type is registered as {name!r}", hint="call target.datatype.register first"
        )
    if bits not in ("8", "16", "32", "64"):
        raise UnsupportedError(f"a custom[{name}] has 8, 16, 32 or 64 bits, not {bits}")
    return CUSTOM_CODES[name], int(bits)


def _numpy_name(kind: object) -> str:
    if isinstance(kind, np.dtype) and kind.names and kind.names[0].startswith("custom["):
        return kind.names[0] if kind == DataType(kind.names[0]).numpy else kind.name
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

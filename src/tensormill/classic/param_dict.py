"""Named tensors as bytes. docs/formats.md gives the layout.

Ours is TVM's own format behind a header with a version and a checksum, so TVM's files load too.
"""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.base.errors import FileError, InvalidTypeError, TVMError, located
from tensormill.base.files import PathLike, reading, writing
from tensormill.runtime.abi import CPU
from tensormill.runtime.ndarray import Tensor, tensor

__all__ = [
    "load_param_dict", "load_param_dict_from_file", "save_param_dict", "save_param_dict_to_file",
]  # fmt: skip

MAGIC = b"\x89PARM\r\n\x1a"
FORMAT_VERSION = 1
_HEADER = struct.Struct("<8sII")  # magic, version, the CRC-32 of the rest
_LIST_MAGIC, _TENSOR_MAGIC = 0xF7E58D4F05049CB7, 0xDD5E40F096B4A13F
_TENSOR = "<QQiiiI"  # magic, zero, the device's type and index, the rank, the DLDataType


def save_param_dict(params: Mapping[str, Any]) -> bytearray:
    """The bytes of a dict of tensors or arrays, for `load_param_dict` or `load_params`."""
    if not isinstance(params, Mapping) or not all(isinstance(name, str) for name in params):
        raise InvalidTypeError("the parameters must be a dict from name to tensor")
    content = bytearray(_HEADER.size) + struct.pack("<QQQ", _LIST_MAGIC, 0, len(params))
    for name in map(str.encode, params):
        content += struct.pack("<Q", len(name)) + name
    content += struct.pack("<Q", len(params))
    for key, value in params.items():
        with located(f"the parameter {key!r}"):
            array = np.asarray(value if isinstance(value, Tensor) else tensor(value))
        dtype = DataType(array.dtype).dlpack
        content += struct.pack(_TENSOR, _TENSOR_MAGIC, 0, CPU, 0, array.ndim, dtype)
        content += struct.pack(f"<{array.ndim + 1}q", *array.shape, array.nbytes)
        content += array.tobytes()
    crc32 = zlib.crc32(memoryview(content)[_HEADER.size :])
    _HEADER.pack_into(content, 0, MAGIC, FORMAT_VERSION, crc32)
    return content


def load_param_dict(param_bytes: bytes | bytearray | memoryview) -> dict[str, Tensor]:
    """The tensors, on the CPU, that `save_param_dict` wrote here or in TVM."""
    if not isinstance(param_bytes, bytes | bytearray | memoryview):
        raise InvalidTypeError(
            f"expected the bytes of save_param_dict, not a {type(param_bytes).__name__}",
            hint="load_param_dict_from_file takes a path",
        )
    reader = _Reader(memoryview(bytes(param_bytes)))
    if reader.rest[: len(MAGIC)] == MAGIC:
        _, version, crc32 = reader.unpack(_HEADER.format)
        if version != FORMAT_VERSION:
            raise FileError(
                f"the parameters have format version {version}, "
                f"and this tensormill reads {FORMAT_VERSION}",
                hint="upgrade tensormill, or save them again",
            )
        if zlib.crc32(reader.rest) != crc32:
            raise _damaged("the checksum does not match")
    if reader.rest[:8] != struct.pack("<Q", _LIST_MAGIC):
        raise FileError("these bytes were not written by save_param_dict")
    *_, count = reader.unpack("<QQQ")
    names = [reader.name() for _ in range(count)]
    if reader.unpack("<Q") != (len(set(names)),):
        raise _damaged("the names do not match the tensors")
    params = {name: reader.tensor() for name in names}
    if len(reader.rest):
        raise _damaged("bytes follow the last tensor")
    return params


def save_param_dict_to_file(params: Mapping[str, Any], path: PathLike) -> None:
    with writing(path) as file:
        file.write(save_param_dict(params))


def load_param_dict_from_file(path: PathLike) -> dict[str, Tensor]:
    with reading(path) as file, located(path):
        return load_param_dict(file.read())


class _Reader:
    def __init__(self, content: memoryview) -> None:
        self.rest = content

    def take(self, size: int) -> memoryview:
        if not 0 <= size <= len(self.rest):
            raise _damaged("they are cut off")
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def name(self) -> str:
        try:
            return str(self.take(*self.unpack("<Q")), "utf-8")
        except UnicodeDecodeError:
            raise _damaged("a name is not text") from None

    def tensor(self) -> Tensor:
        magic, *_, rank, code = self.unpack(_TENSOR)
        if magic != _TENSOR_MAGIC or rank < 0:
            raise _damaged("a tensor has no header")
        *shape, size = self.unpack(f"<{rank + 1}q")
        data, lanes = self.take(size), code >> 16
        shape += [lanes] if lanes != 1 else []
        is_bool = code & 0xFFFF == 0x0101  # TVM has it as an unsigned integer of one bit
        try:
            dtype = DataType("bool" if is_bool else DataType.describe_dlpack(code)).numpy
            if min(shape, default=0) >= 0 and math.prod(shape) * dtype.itemsize == size:
                return tensor(np.frombuffer(data, dtype).reshape(shape))
        except (TVMError, ValueError) as error:
            raise _damaged("a tensor has no valid type") from error
        raise _damaged("a tensor's size does not match its shape")


def _damaged(reason: str) -> FileError:
    return FileError(f"the parameters are damaged: {reason}", hint="copy or save them again")

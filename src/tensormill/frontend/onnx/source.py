"""An ONNX model and the files that its tensors may lie in."""

from __future__ import annotations

import hashlib
import math
import mmap
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, EncodeError

from tensormill.base import limits
from tensormill.base.dtype import DataType
from tensormill.base.errors import FileError, InvalidValueError, UnsupportedError, located
from tensormill.base.files import reading
from tensormill.base.host import on_every_core
from tensormill.frontend.onnx.validation import require_readable_names
from tensormill.runtime import mill_file

_DIGEST_PIECE = 8 << 20  # bytes that one thread hashes
_HOLDERS = ("t", "sparse_tensor", "g")  # the fields of an attribute that may hold tensors


@dataclass(frozen=True)
class OnnxSource:
    model: onnx.ModelProto
    neighbour: Callable[[str], Path] | None = (
        None  # finds a file by its path from the model's folder
    )
    file_digest: str | None = None
    _found: dict[str, Path] = field(default_factory=dict, compare=False, repr=False)
    _mapped: dict[Path, np.ndarray] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        require_readable_names(self.model)

    @staticmethod
    def read(path: Path, neighbour: Callable[[str], Path]) -> OnnxSource:
        with reading(path) as file:
            content = file.read()
        try:
            model = onnx.ModelProto.FromString(content)
        except DecodeError:
            model = onnx.ModelProto()
        if not model.HasField("graph"):
            hint = None
            if content.startswith(b"version https://git-lfs"):
                hint = "it is a Git LFS pointer; fetch the model with git lfs pull"
            if content.startswith(mill_file.MAGIC):
                hint = "it is compiled already; open it with load_model, or with load_llm"
            raise FileError(f"{path} is not an ONNX model, or it is cut off", hint=hint)
        if not model.opset_import:
            raise FileError(f"{path} names no opset: it is cut off, or too old")
        return OnnxSource(model, neighbour, _digest(content))

    def digest(self) -> str | None:
        """A hash of the model with its external data; None if it is too big to serialise."""
        try:
            own = self.file_digest or _digest(self.model.SerializeToString())
        except (EncodeError, ValueError):
            return None
        return own + "".join(_digest(self._content(path).data) for path in self._external_files())

    def copy_external_data(self) -> None:
        """From here on, nothing that is done to the files has any effect."""
        for path in self._external_files():
            self._mapped[path] = self._content(path).copy()

    def _external_files(self) -> list[Path]:
        stored = (t for t in self.tensors() if t.data_location == onnx.TensorProto.EXTERNAL)
        return list(dict.fromkeys(map(self._external_file, stored)))

    def _content(self, path: Path) -> np.ndarray:
        """Weights are mapped, so the only copy that is ever made of them is the compiled one."""
        if path not in self._mapped:
            with reading(path) as file:
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._mapped[path] = np.frombuffer(mapping, np.uint8)
        return self._mapped[path]

    def tensors(self) -> Iterator[onnx.TensorProto]:
        """All that the model stores, in its branches and functions too."""
        pending: list[Any] = [self.model.graph, *self.model.functions]
        while pending:
            match part := pending.pop():
                case onnx.TensorProto():
                    yield part
                case onnx.SparseTensorProto():
                    pending += [part.values, part.indices]
                case onnx.AttributeProto():
                    pending += [getattr(part, x) for x in _HOLDERS if part.HasField(x)]
                case onnx.GraphProto():
                    pending += [*part.initializer, *part.sparse_initializer]
                case onnx.FunctionProto():
                    pending += part.attribute_proto
            pending += [each for node in getattr(part, "node", ()) for each in node.attribute]

    def array(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> np.ndarray:
        if isinstance(tensor, onnx.SparseTensorProto):
            return _dense(self.array(tensor.values), self.array(tensor.indices), tensor)
        with located(f"tensor {tensor.name!r}"):
            dtype = element_type(tensor.data_type)
            limits.RANK.require(len(tensor.dims))
        if min(tensor.dims, default=0) < 0:
            raise InvalidValueError(f"tensor {tensor.name!r} has the shape {tuple(tensor.dims)}")
        try:
            if tensor.data_location != onnx.TensorProto.EXTERNAL:
                return onnx.numpy_helper.to_array(tensor)
            entries = {entry.key: entry.value for entry in tensor.external_data}
            offset, count = int(entries.get("offset", 0)), math.prod(tensor.dims)
            size = -(-count * dtype.bits // 8)
            if offset < 0 or int(entries.get("length", 2**63)) < size:
                raise ValueError("the stated place cannot hold the tensor")
            content = self._content(self._external_file(tensor))
            if dtype.bits < 8:  # the file has several to a byte
                packed = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims)
                packed.raw_data = np.frombuffer(content, np.uint8, size, offset).tobytes()
                return onnx.numpy_helper.to_array(packed)
            array = np.frombuffer(content, dtype.numpy, count, offset)
            return np.require(array.reshape(tensor.dims), requirements=["ALIGNED"])
        except FileError:
            raise
        except (ValueError, MemoryError, OverflowError) as error:
            raise InvalidValueError(
                f"the data of tensor {tensor.name!r} does not fill its shape {tuple(tensor.dims)}"
            ) from error

    def _external_file(self, tensor: onnx.TensorProto) -> Path:
        location = {entry.key: entry.value for entry in tensor.external_data}.get("location", "")
        relative = PurePosixPath(os.path.normpath(location))
        if relative.is_absolute() or ".." in relative.parts or "\0" in location:
            raise FileError(
                f"tensor {tensor.name!r} is stored in {location!r}, outside the model's folder"
            )
        if self.neighbour is None:
            raise FileError(
                f"tensor {tensor.name!r} is stored in {location!r}, which was not loaded",
                hint="pass the path of the model, or load it with its external data",
            )
        if location not in self._found:
            self._found[location] = self.neighbour(str(relative))
        return self._found[location]


def _dense(values: np.ndarray, indices: np.ndarray, tensor: onnx.SparseTensorProto) -> np.ndarray:
    """An index is a place in row-major order, or else a row of coordinates."""
    limits.SPARSE_ELEMENTS.require(math.prod(tensor.dims), f"tensor {tensor.values.name!r}")
    try:
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        if indices.ndim == 2:
            indices = np.ravel_multi_index(tuple(indices.T), dense.shape)
        if indices.shape != values.shape or indices.min(initial=0) < 0:
            raise IndexError
        dense.reshape(-1)[indices] = values
    except (ValueError, IndexError, TypeError, MemoryError) as error:
        raise InvalidValueError(
            f"the indices of sparse tensor {tensor.values.name!r} do not fit its values and shape"
        ) from error
    return dense


def _digest(content: bytes | memoryview) -> str:
    view = memoryview(content)
    pieces = [view[at : at + _DIGEST_PIECE] for at in range(0, len(view), _DIGEST_PIECE)]
    digests = on_every_core(lambda piece: hashlib.sha256(piece).digest(), pieces)
    return hashlib.sha256(b"".join(digests)).hexdigest()


_FLOAT8 = ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")
_ELEMENT_TYPES = {
    "bool": "bool",
    **{name: name for bits in (2, 4, 8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")},
    "float": "float32",
    "double": "float64",
    "float16": "float16",
    "bfloat16": "bfloat16",
    **{f"float8{kind}": f"float8_{kind}" for kind in _FLOAT8},
    "float8e8m0": "float8_e8m0fnu",
    "float6e2m3": "float6_e2m3fn",
    "float6e3m2": "float6_e3m2fn",
    "float4e2m1": "float4_e2m1fn",
}


def element_type(number: int) -> DataType:
    names = {value: name for name, value in onnx.TensorProto.DataType.items()}
    name = names.get(number, f"number {number}").lower()
    if name not in _ELEMENT_TYPES:
        hint = f"use one of {', '.join(_ELEMENT_TYPES.values())}"
        raise UnsupportedError(f"the ONNX type {name} is not supported", hint=hint)
    return DataType(_ELEMENT_TYPES[name])

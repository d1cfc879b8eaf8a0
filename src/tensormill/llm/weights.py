"""From a checkpoint's files to the parameters of a module. Matrices are mapped, and not copied."""

from __future__ import annotations

import json
import mmap
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import safetensors

from tensormill.base.errors import FileError, InvalidValueError, UnsupportedError
from tensormill.base.files import reading
from tensormill.frontend import nn
from tensormill.llm.checkpoint import CONFIG, Checkpoint
from tensormill.llm.llama import Llama
from tensormill.runtime import Tensor

_DTYPES = {"BF16": ml_dtypes.bfloat16, "F16": np.float16, "F32": np.float32}
_EMBEDDING, _HEAD = "model.embed_tokens.weight", "lm_head.weight"
_DERIVED = "rotary_emb.inv_freq"  # old checkpoints hold it, and nothing reads it
_LENGTH_BYTES = 8
_LFS_POINTER = b"version https://git-lfs"


class _Stored(NamedTuple):
    path: Path
    dtype: str
    shape: tuple[int, ...]
    content: np.ndarray  # bytes


def load_llama(checkpoint: Checkpoint) -> Llama:
    config, stored = checkpoint.config(), _stored_in(checkpoint)
    # As in transformers, a checkpoint that holds two different matrices overrules its config.
    if config.tie_word_embeddings and {_EMBEDDING, _HEAD} <= stored.keys():
        are_equal = np.array_equal(stored[_EMBEDDING].content, stored[_HEAD].content)
        config = replace(config, tie_word_embeddings=are_equal)
    model = Llama(config)
    _bind_all(model, stored, checkpoint.folder)
    return model


def _bind_all(model: nn.Module, stored: Mapping[str, _Stored], folder: Path) -> None:
    params = model.state_dict()
    for name, param in params.items():
        if name in stored and param.data is None:
            _bind(param, name, stored[name])
    if missing := [name for name, param in params.items() if param.data is None]:
        raise FileError(f"the checkpoint lacks the weight {_listed(missing)}", at=folder)
    if unused := [name for name in stored if name not in params and not name.endswith(_DERIVED)]:
        warnings.warn(f"{CONFIG} has no use for the weight {_listed(unused)}", stacklevel=1)


def _bind(param: nn.Parameter, name: str, stored: _Stored) -> None:
    if stored.shape != tuple(param.shape):
        raise InvalidValueError(
            f"the weight {name!r} has the shape {stored.shape}, "
            f"and {CONFIG} calls for {tuple(param.shape)}",
            at=stored.path,
        )
    if stored.dtype not in _DTYPES:
        raise UnsupportedError(
            f"the weight {name!r} has the dtype {stored.dtype}",
            at=stored.path,
            hint=f"it may be {', '.join(_DTYPES)}",
        )
    array = stored.content.view(_DTYPES[stored.dtype]).reshape(stored.shape)
    array = np.require(array, requirements="A") if array.ndim > 1 else array.astype(np.float32)
    param.to(array.dtype.name)
    param.bind(Tensor(array))


def _listed(names: list[str]) -> str:
    return repr(names[0]) + (f", and {len(names) - 1} more" if names[1:] else "")


def _stored_in(checkpoint: Checkpoint) -> dict[str, _Stored]:
    found: dict[str, _Stored] = {}
    for shard in checkpoint.shards():
        for name, stored in _mapped(checkpoint.folder / shard).items():
            if found.setdefault(name, stored) is not stored:
                raise FileError(f"the weight {name!r} is in both {found[name].path} and {shard}")
    return found


def _mapped(path: Path) -> dict[str, _Stored]:
    """The library checks the header. It gives only copies, so we follow the offsets ourselves."""
    with reading(path) as file:
        content = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        try:
            safetensors.safe_open(path, "numpy")
        except safetensors.SafetensorError as error:
            hint = "download it again"
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                hint = "it is a Git LFS pointer; fetch the weights with git lfs pull"
            problem = f"{path} is not a safetensors file, or it is cut off ({error})"
            raise FileError(problem, hint=hint) from None
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        header, data = json.loads(file.read(length)), content[_LENGTH_BYTES + length :]
    header.pop("__metadata__", None)
    return {
        name: _Stored(path, x["dtype"], tuple(x["shape"]), data[slice(*x["data_offsets"])])
        for name, x in header.items()
    }

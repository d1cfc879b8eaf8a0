"""From a name, a folder or a `.mill` file to a compiled model, by way of the disk cache."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tensormill.base import cache_folder
from tensormill.base.errors import (
    FileError,
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
)
from tensormill.base.extras import require_extra
from tensormill.base.files import PathLike
from tensormill.base.host import return_freed_memory, thread_count
from tensormill.base.memory import needing_memory
from tensormill.llm import hub
from tensormill.llm.checkpoint import Checkpoint
from tensormill.llm.compiled import CompiledModel
from tensormill.runtime import mill_file
from tensormill.runtime.model import LANGUAGE_MODEL
from tensormill.target import Target, TargetLike

Progress = Callable[[int, int], None]  # (kernels that are ready, all kernels)

_QUANTIZATIONS = ("q8", "q4")
_OTHER_MODELS = (".mill", ".onnx", ".pt2")


@needing_memory("open the model")
def open_model(
    model: PathLike,
    target: TargetLike | None = None,
    *,
    quantize: str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> CompiledModel:
    """`model` is a name on the Hugging Face hub, a folder in its layout, or a `.mill` file."""
    if not isinstance(model, str | os.PathLike):
        raise InvalidTypeError(f"a model is a name or a path, not a {type(model).__name__}")
    if quantize not in (None, *_QUANTIZATIONS):
        raise InvalidValueError(f"quantize is {' or '.join(_QUANTIZATIONS)}, not {quantize!r}")
    threads = thread_count(threads)
    if os.path.isfile(model):
        return _saved(model, quantize, target, threads)
    chosen = Target("llvm" if target is None else target)
    if chosen.has_static_arena:
        raise UnsupportedError("a language model's cache grows, and this target has no heap")
    checkpoint = _checkpoint(model)
    checkpoint.config()  # its faults come before those of any other file
    files = checkpoint.texts()
    return replace(_compiled(checkpoint, quantize, chosen, threads, progress), files=files)


def is_language_model(model: PathLike) -> bool:
    """Whether `model` is meant for `open_model`. It asks nothing of the network."""
    if os.path.isfile(model):
        with suppress(FileError):
            return LANGUAGE_MODEL in mill_file.read_manifest(model)
    return os.path.isdir(model) or _hub_name(model) is not None


def _saved(path: PathLike, quantize: str | None, target: object, threads: int) -> CompiledModel:
    if not mill_file.is_mill_file(path):
        raise FileError(
            f"{path} is not a .mill file",
            hint="give the folder that has config.json and the safetensors, or its name on the hub",
        )
    saved = CompiledModel.read(path, threads)
    if target is not None:
        raise InvalidValueError(f"{path} is compiled already, so a target cannot apply")
    if quantize not in (None, saved.quantize):
        raise InvalidValueError(
            f"{path} is compiled already, with {saved.quantize or 'unquantized'} weights",
            hint=f"compile the checkpoint again for {quantize}",
        )
    return saved


def _hub_name(model: PathLike) -> str | None:
    if not isinstance(model, str) or os.path.exists(model) or model.endswith(_OTHER_MODELS):
        return None
    return hub.match_name(model)


def _checkpoint(model: PathLike) -> Checkpoint:
    for package in ("safetensors", "huggingface_hub"):
        require_extra(package, "compiling a language model")
    if name := _hub_name(model):
        return hub.fetch(name)
    if not os.path.isdir(model):
        raise FileError(
            f"there is no file or folder {os.fspath(model)}",
            hint="a model on Hugging Face is named OWNER/REPO",
        )
    return Checkpoint(Path(model))


def _compiled(
    checkpoint: Checkpoint,
    quantize: str | None,
    target: Target,
    threads: int,
    progress: Progress | None,
) -> CompiledModel:
    stamp = checkpoint.stamp()
    parts = cache_folder.compiler_digest(), repr(target), target.cores, quantize, stamp
    key = None if _is_customized(target) else hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
    if key and (model := _cached(key, threads)):
        return model
    from tensormill.llm.compile import compile_checkpoint

    model = compile_checkpoint(checkpoint, quantize, target, threads, progress)
    if checkpoint.stamp() != stamp:
        raise FileError(f"{checkpoint.folder} changed while it was being compiled")
    if key:
        cache_folder.LANGUAGE_MODELS.write(key, model.save)
        model = _cached(key, threads) or model  # mapped weights are shared with other processes
    return_freed_memory()
    return model


def _cached(key: str, threads: int) -> CompiledModel | None:
    if path := cache_folder.LANGUAGE_MODELS.find(key):
        with suppress(FileError):
            return CompiledModel.read(path, threads)
    return None


def _is_customized(target: Target) -> bool:
    if "tensormill.ir" not in sys.modules:  # then nobody can have told the compiler anything
        return False
    from tensormill.llm.compile import is_customized

    return is_customized(target)

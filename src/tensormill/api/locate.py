"""Finding a model's files, on disk or on the Hugging Face hub."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tensormill.base.errors import FileError, InvalidTypeError, InvalidValueError
from tensormill.base.extras import import_extra
from tensormill.base.files import PathLike, as_path

_LANGUAGE_MODELS = "a language model runs with `tensormill generate`, or opens with load_llm"


def locate(model: PathLike) -> tuple[Path, Callable[[str], Path]]:
    """The file that `model` names, and a way to find the files that lie beside it."""
    if not isinstance(model, str | os.PathLike):
        raise InvalidTypeError(
            f"a model is a path or an onnx.ModelProto, not a {type(model).__name__}"
        )
    if not (isinstance(model, str) and model.startswith("hf:")):
        if os.path.isfile(as_path(model) / "config.json"):
            raise FileError(f"{model} is a folder, and not a model's file", hint=_LANGUAGE_MODELS)
        return Path(model), partial(_beside, Path(model))
    parts = model.removeprefix("hf:").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise InvalidValueError(
            f"{model!r} is not of the form hf:OWNER/REPO/PATH", hint=_LANGUAGE_MODELS
        )
    repository, path = "/".join(parts[:2]), parts[2]
    folder = posixpath.dirname(path)
    return _download(repository, path), lambda name: _download(
        repository, posixpath.join(folder, name)
    )


def _beside(model: Path, name: str) -> Path:
    """A link may lead only into the model's folder or, if the model is a link too, its target's.

    The latter is how the Hugging Face cache keeps its files.
    """
    path = model.parent / name
    try:  # unless it is strict, it guesses at a link that lies too deep for it to read
        target = Path(os.path.realpath(path, strict=True))
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from error
    folder, own = (Path(os.path.realpath(each)) for each in (model.parent, model))
    if not (target.is_relative_to(folder) or target.parent == own.parent):
        raise FileError(f"{path} is a link to {target}, outside the model's folder")
    if not target.is_file():  # opening a pipe would wait for ever
        raise FileError(f"{path} is not a regular file")
    return path


def _download(repository: str, path: str) -> Path:
    hub = import_extra("huggingface_hub", "a model named hf:")
    try:
        return Path(hub.hf_hub_download(repository, path))
    except Exception as error:  # the client's errors have no common base
        reason = next(iter(str(error).splitlines()), type(error).__name__)
        raise FileError(f"cannot download {path} from {repository}: {reason}") from error

"""A compiled language model, and its `.mill` file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields

from tensormill.base.errors import FileError
from tensormill.base.files import PathLike
from tensormill.runtime import mill_file
from tensormill.runtime.model import LANGUAGE_MODEL, read_module, write_module
from tensormill.runtime.module import Module


@dataclass(frozen=True)
class CompiledModel:
    """Code and weights, with no state. `module` has the three functions of `llama.Llama`."""

    module: Module
    files: Mapping[str, str] = field(repr=False)  # the text of the checkpoint's, by name
    vocab_size: int
    context_length: int
    quantize: str | None
    layers: int
    key_heads: int
    head_dim: int

    def save(self, path: PathLike) -> None:
        own = {each.name: getattr(self, each.name) for each in fields(self)}
        write_module(path, own.pop("module"), {LANGUAGE_MODEL: own})

    @staticmethod
    def read(path: PathLike, threads: int | None) -> CompiledModel:
        """It may be meant for another machine: no code is loaded yet."""
        module, manifest = read_module(path, threads)
        if LANGUAGE_MODEL not in manifest:
            raise FileError(
                f"{path} is not a language model",
                hint="run it with `tensormill run`, or open it with load_model",
            )
        try:
            return CompiledModel(module, **manifest[LANGUAGE_MODEL])
        except TypeError as error:
            raise mill_file.damaged(path, "its manifest is incomplete") from error

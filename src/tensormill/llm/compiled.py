"""A compiled language model, and its `.mill` file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, get_type_hints

from tensormill.base.errors import FileError
from tensormill.base.files import PathLike
from tensormill.base.stored import Count, require_type
from tensormill.runtime import mill_file
from tensormill.runtime.model import LANGUAGE_MODEL, read_module, write_module
from tensormill.runtime.module import Module


@dataclass(frozen=True)
class CompiledModel:
    """Code and weights, with no state. `module` has the three functions of `llama.Llama`."""

    module: Module
    files: Mapping[str, str] = field(repr=False)  # the text of the checkpoint's, by name
    vocab_size: Count
    context_length: Count
    quantize: str | None
    layers: Count
    key_heads: Count
    head_dim: Count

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
        own, types = manifest[LANGUAGE_MODEL], get_type_hints(CompiledModel, include_extras=True)
        del types["module"]
        with mill_file.checking(path):
            require_type(own, dict[str, Any], LANGUAGE_MODEL)
            for name, annotation in types.items():
                require_type(own.get(name), annotation, name)
        return CompiledModel(module, **{name: own.get(name) for name in types})

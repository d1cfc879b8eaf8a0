"""A compiled language model, and its `.mill` file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tensormill.base.files import PathLike
from tensormill.runtime.module import Module


@dataclass(frozen=True)
class CompiledModel:
    """Code and weights, with no state. `files` has the text of the checkpoint's other files."""

    module: Module
    files: Mapping[str, str]
    vocab_size: int
    context_length: int
    quantize: str | None

    def save(self, path: PathLike) -> None:
        raise NotImplementedError

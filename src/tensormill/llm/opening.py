"""From a name, a folder or a `.mill` file to a compiled model, by way of the disk cache."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensormill.base.files import PathLike
from tensormill.llm.compiled import CompiledModel


def open_model(
    model: PathLike,
    quantize: str | None = None,
    target: Any = None,
    threads: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> CompiledModel:
    raise NotImplementedError


def is_language_model(model: PathLike) -> bool:
    raise NotImplementedError

"""Language models of the Llama family. Running a saved or cached one imports no compiler."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from tensormill.base.errors import TVMError
from tensormill.base.extras import import_extra
from tensormill.base.surface import publish

if TYPE_CHECKING:
    from tensormill.base.files import PathLike
    from tensormill.llm.decoder import Decoder
    from tensormill.llm.language_model import Conversation, LanguageModel
    from tensormill.llm.options import Options
    from tensormill.llm.stream import Answer, ContextLengthWarning, Stream
    from tensormill.target import Target


def load_llm(
    model: PathLike,
    target: str | Target | None = None,
    *,
    quantize: str | None = None,
    threads: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> LanguageModel:
    """Open a language model: a name on the Hugging Face hub, a folder, or a `.mill` file.

    The first two are compiled once, and then come from the cache. `quantize` is "q8" or "q4".
    `progress` is told how many kernels are ready, and how many there are.
    """
    for package in ("tokenizers", "jinja2"):
        import_extra(package, "a language model")
    from tensormill.llm.language_model import LanguageModel
    from tensormill.llm.opening import open_model

    opened = open_model(model, target, quantize=quantize, threads=threads, progress=progress)
    return LanguageModel(opened)


__getattr__, __dir__ = publish(__name__)

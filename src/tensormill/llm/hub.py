"""Checkpoints on the Hugging Face hub. One that its cache holds whole costs no network."""

from __future__ import annotations

import glob
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tensormill.base.errors import FileError
from tensormill.llm.checkpoint import CONFIG, INDEX, TEXT_FILES, Checkpoint

_NAME = re.compile(r"(?:hf:)?(\w[\w.-]*/\w[\w.-]*)", re.ASCII)
_ESSENTIAL = (CONFIG, "tokenizer.json", "tokenizer_config.json")


def match_name(text: str) -> str | None:
    """`OWNER/REPO`, if `text` could be that, with or without `hf:`."""
    found = _NAME.fullmatch(text)
    return found and found[1]


def fetch(name: str) -> Checkpoint:
    """The weights come last, so that a model which cannot run is refused before they do."""
    if checkpoint := _cached(name):
        return checkpoint
    checkpoint = _download(name, [*TEXT_FILES, INDEX])
    checkpoint.config()
    return _download(name, [*TEXT_FILES, INDEX, *map(glob.escape, checkpoint.shards())])


def _cached(name: str) -> Checkpoint | None:
    """It follows the cache's documented layout, since the client takes 0.3 s to import."""
    from huggingface_hub import constants

    repository = Path(constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
    with suppress(OSError, ValueError):
        commit = (repository / "refs" / "main").read_text().strip()
        checkpoint = Checkpoint(repository / "snapshots" / commit)
        if all((checkpoint.folder / file).exists() for file in (*_ESSENTIAL, *checkpoint.shards())):
            return checkpoint
    return None


def _download(name: str, patterns: Sequence[str]) -> Checkpoint:
    from huggingface_hub import snapshot_download

    try:
        return Checkpoint(Path(snapshot_download(name, allow_patterns=list(patterns))))
    except Exception as error:  # the client's errors have no common base
        reason = next(iter(str(error).splitlines()), type(error).__name__)
        raise FileError(
            f"{name} is not a folder here, and cannot be downloaded from Hugging Face: {reason}",
            hint="check the name and the network; a gated model needs `hf auth login`",
        ) from error

"""A folder in Hugging Face's layout: its text files, and where its weights lie."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tensormill.base.errors import FileError, located
from tensormill.base.files import reading
from tensormill.llm.config import Config
from tensormill.llm.fields import Fields

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
TEXT_FILES = (
    CONFIG, "generation_config.json", "tokenizer.json", "tokenizer_config.json",
    "special_tokens_map.json", "chat_template.jinja", "chat_template.json",
    "additional_chat_templates/*.jinja",
)  # fmt: skip


@dataclass(frozen=True)
class Checkpoint:
    folder: Path

    def config(self) -> Config:
        if not (self.folder / CONFIG).exists():
            raise FileError(f"{self.folder} is not a language model: it has no {CONFIG}")
        with located(self.folder / CONFIG):
            return Config.parse(self._text(CONFIG))

    def texts(self) -> dict[str, str]:
        """Those of `TEXT_FILES` that it has, by name."""
        return {name: self._text(name) for name in self._text_names()}

    def shards(self) -> list[str]:
        """The names of the files that should hold the weights."""
        if (self.folder / WEIGHTS).exists() or not (self.folder / INDEX).exists():
            return [WEIGHTS]
        with located(self.folder / INDEX):
            index = Fields.parse(self._text(INDEX))
            places = index.object("weight_map")
            if not places.values:
                raise index.invalid("weight_map", "an object that gives each weight's file")
            for weight, name in places.values.items():
                if not _is_inside(name):
                    raise places.invalid(weight, "the name of a file in the model's folder")
        return sorted(set(places.values.values()))

    def stamp(self) -> list[object]:
        """What changes whenever the compiled model would. It reads no weights.

        A program can restore a file's time of modification, but not its time of change.
        """
        marks: list[object] = [self._text(CONFIG)]
        for name in self.shards():
            try:
                status = os.stat(self.folder / name)
            except OSError as error:
                raise self._missing(name, error) from None
            marks.append((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        return marks

    def _missing(self, name: str, error: OSError) -> FileError:
        hint = f"{INDEX} lists it"
        if name == WEIGHTS:
            hint = f"weights are read from {WEIGHTS}, or from the shards that {INDEX} lists"
        return FileError(f"cannot read {self.folder / name}: {error.strerror}", hint=hint)

    def _text_names(self) -> Iterator[str]:
        for pattern in TEXT_FILES:
            for path in sorted(self.folder.glob(pattern)):
                yield path.relative_to(self.folder).as_posix()

    def _text(self, name: str) -> str:
        with reading(self.folder / name) as file:
            content = file.read()
        try:
            return content.decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeDecodeError as error:
            raise FileError(f"{self.folder / name} is not UTF-8: {error.reason}") from None


def _is_inside(name: object) -> bool:
    if not isinstance(name, str) or not name.isprintable():
        return False
    path = PurePosixPath(name)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts

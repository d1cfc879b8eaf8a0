"""What the fuzzer must know of one kind of input."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from random import Random


class Format(ABC):
    most_edits = 3

    @property
    @abstractmethod
    def originals(self) -> Sequence[bytes]:
        """Sound inputs, which are the same in every process."""

    @abstractmethod
    def edited(self, content: bytes, random: Random) -> bytes:
        """`content` with one more change."""

    @abstractmethod
    def use(self, content: bytes, original: int, folder: Path) -> None:
        """Open it as a user would, and use what comes of it. `folder` is for files."""

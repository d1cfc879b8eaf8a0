"""From tokens to text, a piece at a time. A piece, once given, never turns out to be wrong."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tensormill.llm.vocabulary import Vocabulary

_REPLACEMENT = "\ufffd"
_BYTE_TOKEN = re.compile("<0x[0-9A-Fa-f]{2}>")


class Detokenizer:
    """The pieces, joined, are the tokenizer's decoding of all the tokens at once.

    A token's text depends on what precedes it: SentencePiece drops a space at the very start. So
    new tokens are decoded behind the last settled ones, and the first behind one of `continued`.
    """

    def __init__(self, vocabulary: Vocabulary, continued: Sequence[int] = ()) -> None:
        self._vocabulary = vocabulary
        self._settled: list[int] = []
        self._pending: list[int] = []
        self._given = 0  # characters, of the text of both lists
        for token in filter(vocabulary.has_text, reversed(continued)):
            if not self._is_byte(token) and _REPLACEMENT not in vocabulary.decode([token]):
                self._settle([token])
                break

    def add(self, token: int) -> str:
        if not self._vocabulary.has_text(token):
            return ""
        self._pending.append(token)
        if self._is_byte(token):  # one bad byte to come would spoil every character of the run
            return ""
        text = self._vocabulary.decode(self._settled + self._pending)
        whole = text.rstrip(_REPLACEMENT)  # this may be a character that is still to be ended
        piece = whole[self._given :]
        self._given += len(piece)
        if whole == text:
            self._settle(self._pending)
        return piece

    def finish(self) -> str:
        """What was held back."""
        return self._vocabulary.decode(self._settled + self._pending)[self._given :]

    def _settle(self, tokens: list[int]) -> None:
        self._settled, self._pending = tokens, []
        self._given = len(self._vocabulary.decode(tokens))

    def _is_byte(self, token: int) -> bool:
        return bool(_BYTE_TOKEN.fullmatch(self._vocabulary.tokenizer.id_to_token(token) or ""))


class StopStrings:
    """Passes text on, up to the first of `stops` to be complete. What may begin one is held."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._held = ""
        self.is_found = False

    def add(self, piece: str) -> str:
        if self.is_found:
            return ""
        text, self._held = self._held + piece, ""
        spans = [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]
        if spans:
            self.is_found = True
            return text[: min(spans)[1]]
        for start in range(len(text)):
            if any(stop.startswith(text[start:]) for stop in self._stops):
                self._held = text[start:]
                return text[:start]
        return text

    def finish(self) -> str:
        """What was held back."""
        return self._held

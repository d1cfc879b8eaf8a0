"""Running a language model on token ids, with the keys and values of those that it has read."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensormill.llm.compiled import CompiledModel


class Decoder:
    """One sequence of tokens. Any number of decoders may share a model, each on its own thread."""

    def __init__(self, model: CompiledModel) -> None:
        self.model = model
        self.tokens: list[int] = []

    def feed(self, tokens: Sequence[int]) -> np.ndarray:
        """Append `tokens`, and give the logits of the token that follows them."""
        raise NotImplementedError

    def score(self, tokens: Sequence[int]) -> np.ndarray:
        """`feed`, with a row of logits for what follows each of `tokens`."""
        raise NotImplementedError

    def rewind(self, length: int) -> None:
        """Forget all but the first `length` tokens."""
        raise NotImplementedError

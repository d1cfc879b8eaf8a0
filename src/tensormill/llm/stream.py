"""One answer, as a stream of text: the loop that reads a prompt, samples, and stops."""

from __future__ import annotations

import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, Self

from tensormill.base.surface import internal
from tensormill.llm.decoder import Decoder
from tensormill.llm.options import Options
from tensormill.llm.sampling import RepetitionPenalty, Sampler
from tensormill.llm.text import Detokenizer, StopStrings

Ending = Literal["stop_token", "stop_string", "max_tokens", "context_length"]


class ContextLengthWarning(UserWarning):
    """An answer was cut off, since the model can hold no more tokens."""


@internal("__init__")
@dataclass
class Answer:
    """What a stream has given so far. `ending` is None until it has come to its own end."""

    prompt_tokens: list[int]
    text: str = ""
    tokens: list[int] = field(default_factory=list)
    ending: Ending | None = None
    reused_tokens: int = 0  # those of the prompt that were in the cache already
    prompt_seconds: float = 0.0  # up to the first token
    seconds: float = 0.0  # from there on, without the time that the reader takes

    @property
    def tokens_per_second(self) -> float | None:
        return (len(self.tokens) - 1) / self.seconds if self.seconds else None

    @property
    def prompt_tokens_per_second(self) -> float | None:
        read = len(self.prompt_tokens) - self.reused_tokens
        return read / self.prompt_seconds if self.prompt_seconds else None


@internal("__init__")
class Stream:
    """An iterator over the pieces of an answer. The model works only while it is being read."""

    def __init__(self, answer: Answer, pieces: Generator[str, None, None]) -> None:
        self.answer = answer
        self._pieces = pieces

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        return next(self._pieces)

    def read(self) -> str:
        """Go on to the end, and give the whole text."""
        deque(self, maxlen=0)
        return self.answer.text

    def close(self) -> None:
        """End the answer here. Dropping the stream does the same."""
        self._pieces.close()


class KeptCache:
    """Keeps a decoder from one answer to the next. Whoever finds it lent out gets a new one."""

    def __init__(self, new_decoder: Callable[[], Decoder]) -> None:
        self._new_decoder = new_decoder
        self._idle: deque[Decoder] = deque(maxlen=1)  # whose pop and append need no lock

    @contextmanager
    def lent_for(self, prompt: Sequence[int]) -> Iterator[Decoder]:
        """A decoder that holds a part of `prompt`. The last token is left out, for its logits."""
        try:
            decoder = self._idle.pop()
        except IndexError:
            decoder = self._new_decoder()
        try:
            decoder.rewind(_common_length(decoder.tokens, prompt[:-1]))
            yield decoder
        finally:
            self._idle.append(decoder)


def write_answer(
    answer: Answer, cache: KeptCache, detokenizer: Detokenizer, options: Options, context: int
) -> Generator[str, None, None]:
    """Fill in `answer`, and give each new piece of its text."""
    sample = Sampler(options.temperature or 0, options.top_k or 0, options.top_p or 1, options.seed)
    penalized = RepetitionPenalty(options.repetition_penalty or 1, answer.prompt_tokens)
    stops, stop_tokens = StopStrings(options.stop_strings), set(options.stop_tokens or ())
    with cache.lent_for(answer.prompt_tokens) as decoder:
        answer.reused_tokens = len(decoder.tokens)
        unread = answer.prompt_tokens[answer.reused_tokens :]
        while answer.ending is None:
            started = time.perf_counter()
            token = sample(penalized(decoder.feed(unread), unread[-1]))
            piece = "" if token in stop_tokens else stops.add(detokenizer.add(token))
            answer.tokens.append(token)
            if len(answer.tokens) == 1:
                answer.prompt_seconds = time.perf_counter() - started
            else:
                answer.seconds += time.perf_counter() - started
            unread = [token]

            ending: Ending | None = None
            if token in stop_tokens:
                ending = "stop_token"
            elif len(answer.tokens) == options.max_tokens:
                ending = "max_tokens"
            elif len(answer.prompt_tokens) + len(answer.tokens) == context:
                ending = "context_length"
            if ending:
                piece += stops.add(detokenizer.finish()) + stops.finish()
            answer.ending = "stop_string" if stops.is_found else ending
            answer.text += piece
            if piece:
                yield piece
    if answer.ending == "context_length":
        cause = f"the answer is cut off at the model's context length of {context:,} tokens"
        warnings.warn(cause, ContextLengthWarning, stacklevel=3)


def _common_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(first, second)) if a != b)
    return next(differences, min(len(first), len(second)))

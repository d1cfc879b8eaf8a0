"""A language model as its user sees it: text in, and a stream of text out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.base.files import PathLike
from tensormill.base.memo import cached_property
from tensormill.base.surface import internal
from tensormill.llm.compiled import CompiledModel
from tensormill.llm.decoder import Decoder
from tensormill.llm.options import Options, is_whole
from tensormill.llm.stream import Answer, KeptCache, Stream, write_answer
from tensormill.llm.template import ChatTemplate, Message
from tensormill.llm.text import Detokenizer
from tensormill.llm.text_files import TextFiles
from tensormill.llm.vocabulary import Vocabulary


@internal("__init__ compiled")
class LanguageModel:
    """Made by `load_llm`. Any number of streams may use it at once, from any threads."""

    def __init__(self, compiled: CompiledModel) -> None:
        self.compiled = compiled
        self.context_length = compiled.context_length
        self._files = TextFiles(compiled.files)
        self._vocabulary = Vocabulary(self._files.tokenizer(), self._files.special_tokens())
        self.tokenizer = self._vocabulary.tokenizer
        ends = {*self._files.end_tokens(), self._vocabulary.named.get("eos_token")} - {None}
        self.defaults = self._files.options().updated({"stop_tokens": frozenset(ends)})
        self._cache = self._new_cache()

    def generate(
        self,
        prompt: str | Sequence[Message] | Sequence[int],
        *,
        system: str | None = None,
        raw: bool = False,
        **options: Any,
    ) -> Stream:
        """Answer a user's message, or a list of messages. `options` are the fields of `Options`.

        With `raw`, or if the model has no chat template, it continues the text instead. So it
        does a list of token ids.
        """
        chosen = Options().updated(options)
        if isinstance(prompt, str):
            prompt = [{"role": "user", "content": prompt}]
        if not isinstance(prompt, list | tuple | np.ndarray):
            raise InvalidTypeError(
                f"a prompt is text, or a list of messages or of token ids, not {prompt!r:.80}"
            )
        items: list[Any] = list(prompt)
        if not all(map(is_whole, items)):
            return self._answer([*self._opening(system, raw), *items], raw, chosen, self._cache)
        self._opening(system, raw=True)
        return self._stream(list(map(int, items)), True, chosen, self._cache)

    def chat(self, system: str | None = None, *, raw: bool = False, **options: Any) -> Conversation:
        """Begin a conversation. `options` hold for each of its answers."""
        return Conversation(self, self._opening(system, raw), raw, Options().updated(options))

    def save(self, path: PathLike) -> None:
        """Write a `.mill` file, with the tokenizer and the chat template."""
        self.compiled.save(path)

    @cached_property
    def _template(self) -> ChatTemplate | None:
        source = self._files.chat_template()
        return None if source is None else ChatTemplate(source, self._files.special_tokens())

    def _new_cache(self) -> KeptCache:
        return KeptCache(partial(Decoder, self.compiled))

    def _opening(self, system: str | None, raw: bool) -> list[Message]:
        if system is None:
            return []
        if raw or self._template is None:
            cause = "a raw prompt uses none" if raw else "this model has none"
            raise InvalidValueError(
                f"a system message needs a chat template, and {cause}",
                hint="put its text at the start of the prompt",
            )
        return [{"role": "system", "content": _require_text(system, "a system message")}]

    def _answer(
        self, messages: Sequence[Message], raw: bool, options: Options, cache: KeptCache
    ) -> Stream:
        for message in messages:
            if not isinstance(message, Mapping) or not {"role", "content"} <= message.keys():
                raise InvalidTypeError(
                    f"a message is a dict with a 'role' and a 'content', not {message!r:.80}"
                )
        if raw or self._template is None:
            text = "".join(_require_text(each["content"], "a raw prompt") for each in messages)
            return self._stream(self._vocabulary.encode(text), True, options, cache)
        tokens = self._vocabulary.encode(self._template.render(messages), is_rendered=True)
        return self._stream(tokens, False, options, cache)

    def _stream(self, prompt: list[int], raw: bool, options: Options, cache: KeptCache) -> Stream:
        self._require_readable(prompt)
        options = options.over(self.defaults)
        # A special token leaves no text in which a stop string could be found.
        special = self._vocabulary.special
        spelled = [special[stop] for stop in options.stop_strings if stop in special]
        stop_tokens = () if options.stop_tokens is None else options.stop_tokens
        options = replace(options, stop_tokens=[*map(int, stop_tokens), *spelled])
        answer, detokenizer = Answer(prompt), Detokenizer(self._vocabulary, prompt if raw else ())
        pieces = write_answer(answer, cache, detokenizer, options, self.context_length)
        return Stream(answer, pieces)

    def _require_readable(self, prompt: list[int]) -> None:
        if not prompt:
            raise InvalidValueError("the prompt is empty, so there is nothing to continue")
        if len(prompt) >= self.context_length:
            raise InvalidValueError(
                f"the prompt has {len(prompt):,} tokens, and the model's context length of "
                f"{self.context_length:,} must hold both it and the answer",
                hint="shorten the prompt; in a conversation, it includes the earlier turns",
            )
        if max(prompt) >= self.compiled.vocab_size:
            raise InvalidValueError(
                f"the prompt holds token {max(prompt)}, and the model knows only "
                f"{self.compiled.vocab_size:,} tokens"
            )


@internal("__init__")
class Conversation:
    """Turns with a model. It has a cache of its own, so a turn reads only what is new."""

    def __init__(
        self, model: LanguageModel, opening: list[Message], raw: bool, options: Options
    ) -> None:
        self._model, self._raw, self._options = model, raw, options
        self._cache = model._new_cache()
        self._earlier = opening
        self._latest: Stream | None = None

    @property
    def messages(self) -> list[Message]:
        """All that has been said, with as much of each answer as was read. It may be assigned."""
        if self._latest is None:
            return list(self._earlier)
        return [*self._earlier, {"role": "assistant", "content": self._latest.answer.text}]

    @messages.setter
    def messages(self, messages: Sequence[Message]) -> None:
        if self._latest is not None:
            self._latest.close()
        self._earlier, self._latest = list(messages), None

    def send(self, text: str, **options: Any) -> Stream:
        """The answer to `text`. The one before it ends, if it has not. A refusal adds no turn."""
        asked = [*self.messages, {"role": "user", "content": _require_text(text, "a message")}]
        stream = self._model._answer(asked, self._raw, self._options.updated(options), self._cache)
        self.messages = asked
        self._latest = stream
        return stream


def _require_text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise InvalidTypeError(f"{what} must be text, not {value!r:.80}")
    return value

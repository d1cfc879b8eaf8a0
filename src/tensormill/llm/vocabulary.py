"""A model's tokenizer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tokenizers import Tokenizer

from tensormill.base.errors import FileError, InvalidValueError


class Vocabulary:
    """`definition` is the text of tokenizer.json, and `named` that of `bos_token` and the like."""

    def __init__(self, definition: str, named: Mapping[str, str]) -> None:
        try:
            self.tokenizer = Tokenizer.from_str(definition)
        except Exception as error:  # the library has no class for its errors
            raise FileError(f"the model's tokenizer.json cannot be read: {error}") from None
        # Some files keep these from training, and would cut a long prompt without a word.
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        added = {token.content for token in self.tokenizer.get_added_tokens_decoder().values()}
        self.tokenizer.add_special_tokens([text for text in named.values() if text not in added])
        self.named = {name: self.tokenizer.token_to_id(text) for name, text in named.items()}
        self.special = {
            token.content: number
            for number, token in self.tokenizer.get_added_tokens_decoder().items()
            if token.special
        }

    def encode(self, text: str, is_rendered: bool = False) -> list[int]:
        """Unless a template has made `text`, it gets the tokenizer's own opening, but not twice."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InvalidValueError(
                f"the prompt is not valid Unicode: it holds {text[error.start]!r}",
                hint="is the text in another encoding than UTF-8?",
            ) from None
        encoding = self.tokenizer.encode(text, add_special_tokens=not is_rendered)
        tokens = encoding.ids
        is_doubled = tokens[:2] == [self.named.get("bos_token")] * 2
        return tokens[1:] if is_doubled and encoding.sequence_ids[0] is None else tokens

    def decode(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True)

    def has_text(self, token: int) -> bool:
        """A special token has none, nor has one that only pads the model's table."""
        spelling = self.tokenizer.id_to_token(token)
        return spelling is not None and spelling not in self.special

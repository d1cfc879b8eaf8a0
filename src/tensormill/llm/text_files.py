"""What a checkpoint's small files say about text: special tokens, the template, and sampling."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from tensormill.base.errors import FileError, located
from tensormill.llm.options import Options, is_whole


class TextFiles:
    """Where files disagree, the one wins that wins in `transformers`."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self._files = files
        self._tokenizer_config = self._parsed("tokenizer_config.json")

    def tokenizer(self) -> str:
        if "tokenizer.json" not in self._files:
            raise FileError(
                "the model has no tokenizer.json",
                hint="AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER), in "
                "transformers, makes one from a tokenizer's older files",
            )
        return self._files["tokenizer.json"]

    def special_tokens(self) -> dict[str, str]:
        """The text of each token that has a name, such as `bos_token`."""
        named = self._tokenizer_config
        if "added_tokens_decoder" not in named:  # an older checkpoint
            named = named | self._parsed("special_tokens_map.json")
        if isinstance(extra := named.get("extra_special_tokens"), dict):
            named = named | extra
        texts = {
            name: token.get("content") if isinstance(token, dict) else token
            for name, token in named.items()
            if name.endswith("_token")
        }
        return {name: text for name, text in texts.items() if isinstance(text, str) and text}

    def chat_template(self) -> str | None:
        found = (
            self._files.get("chat_template.jinja")
            or self._tokenizer_config.get("chat_template")
            or self._parsed("chat_template.json").get("chat_template")
        )
        if not found or isinstance(found, str):
            return found or None
        for entry in found if isinstance(found, list) else []:
            match entry:
                case {"name": "default", "template": str(template)}:
                    return template
        raise FileError(
            "the model's chat_template is neither text, nor a list with one named 'default'",
            hint="in raw mode the model needs no template",
        )

    def end_tokens(self) -> set[int]:
        """Chat models often name the end of a turn in one file, and that of a text in another."""
        tokens: set[Any] = set()
        for name in ("generation_config.json", "config.json"):
            value = self._parsed(name).get("eos_token_id")
            for token in value if isinstance(value, list) else [value]:
                if is_whole(token):
                    tokens.add(token)
                elif token not in (None, -1):
                    raise FileError(f"eos_token_id in {name} is {value!r}, and not token ids")
        return tokens

    def options(self) -> Options:
        """The model's own choices."""
        config = self._parsed("generation_config.json")
        chosen = {
            "stop": config.get("stop_strings"),
            "repetition_penalty": config.get("repetition_penalty"),
        }
        if config.get("do_sample"):
            chosen |= {name: config.get(name) for name in ("top_k", "top_p")}
            chosen["temperature"] = config.get("temperature", 1.0)
        with located("generation_config.json"):
            return Options().updated(chosen)

    def _parsed(self, name: str) -> dict[str, Any]:
        try:
            content = json.loads(self._files.get(name, "{}"))
        except ValueError as error:
            raise FileError(f"the model's {name} is not JSON: {error}") from None
        if not isinstance(content, dict):
            raise FileError(f"the model's {name} does not hold a JSON object")
        return content

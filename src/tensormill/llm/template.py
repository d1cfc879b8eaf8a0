"""A chat template, in the dialect of Jinja that `transformers` defines.

A template is a stranger's program, so it runs in Jinja's sandbox, and sees only plain data.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tensormill.base.errors import FileError, InvalidTypeError, InvalidValueError, TVMError

Message = Mapping[str, Any]

_RAW_HINT = "in raw mode the model needs no template"


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        given = {
            **special_tokens,
            "raise_exception": _refuse,
            "strftime_now": lambda form: datetime.now().strftime(form),
            "add_generation_prompt": True,
            "tools": None,
            "documents": None,
        }
        try:
            self._template = environment.from_string(source, given)
        except (TemplateSyntaxError, SyntaxError, RecursionError) as error:
            line = f" at line {error.lineno}" if isinstance(error, TemplateSyntaxError) else ""
            raise FileError(
                f"the model's chat template has a fault{line}: {error}", hint=_RAW_HINT
            ) from None

    def render(self, messages: Sequence[Message]) -> str:
        """The text of `messages`, and the opening of the answer."""
        try:
            plain = json.loads(json.dumps(list(map(dict, messages))))
        except (TypeError, ValueError) as error:
            raise InvalidTypeError(f"a message may hold only plain data: {error}") from None
        try:
            return self._template.render(messages=plain)
        except TVMError:
            raise
        except Exception as error:  # a template can raise anything that an expression can
            raise InvalidValueError(
                f"the model's chat template failed: {type(error).__name__}: {error}", hint=_RAW_HINT
            ) from None


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **layout: Any) -> str:
    """Jinja's own filter sorts keys, and escapes for HTML."""
    if unknown := layout.keys() - {"separators", "sort_keys"}:
        raise TypeError(f"tojson has no argument {min(unknown)!r}")
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **layout)


def _refuse(reason: object) -> NoReturn:
    raise InvalidValueError(f"the model's chat template refuses these messages: {reason}")

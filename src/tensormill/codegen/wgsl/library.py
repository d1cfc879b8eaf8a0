"""The helpers of `library.wgsl`. A kernel gets only those that it uses."""

from __future__ import annotations

import functools
import re
from importlib import resources


@functools.cache
def _definitions() -> dict[str, str]:
    text = (resources.files(__package__) / "library.wgsl").read_text()
    paragraphs = [paragraph.strip() for paragraph in text.split("\n\n")]
    heads = [re.search(r"^(?:fn|var<\w+>) (tm_\w+)", each, re.MULTILINE) for each in paragraphs]
    return {head[1]: paragraph for head, paragraph in zip(heads, paragraphs) if head}


def helpers_of(source: str) -> list[str]:
    """Each comes after those that it uses."""
    definitions, used = _definitions(), set(re.findall(r"\btm_\w+", source))
    for name in reversed(definitions):
        if name in used:
            used.update(re.findall(r"\btm_\w+", definitions[name]))
    return [text for name, text in definitions.items() if name in used]

"""One random change to bytes, or to the structure of a JSON document."""

import copy
import json
from collections.abc import Iterator
from random import Random
from typing import Any

_EDGES = (0, 1, 127, 255, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1, 2**63 - 1, 2**63, 2**64 - 1)
_ODD_VALUES: tuple[Any, ...] = (
    None, True, False, 0, 1, -1, 3, 2**31, 2**63, -(2**63), 10**30, 0.5, float("nan"),
    float("inf"), "", "x", "{0} {x} %s", "a\0b", "é\n", "\ud800", "float32", "int8x4", "handle",
    [], [[]], [None], ["x"], [0, 0], {}, {"x": 1},
)  # fmt: skip
_DEEP = "\0deep"  # stands for more brackets than Python can recurse into


def edit_bytes(content: bytes, random: Random) -> bytes:
    """Headers lie near the start, so half of all changes are made there."""
    at = random.randrange(min(len(content), random.choice((96, len(content)))) or 1)
    size = random.choice((1, 2, 4, 8, 64))
    head, rest = content[:at], content[at:]
    match random.randrange(7):
        case 0 if rest:
            return head + bytes([rest[0] ^ 1 << random.randrange(8)]) + rest[1:]
        case 1:
            return head + random.randbytes(size) + rest[size:]
        case 2:
            at, size = at - at % 4, random.choice((4, 8))
            word = random.choice(_EDGES).to_bytes(8, "little")[:size]
            return content[:at] + word + content[at + size :]
        case 3:
            return head
        case 4:
            return head + rest[size:]
        case 5:
            return head + rest[:size] + rest
    return head + random.randbytes(size) + rest


def edit_json(content: bytes, random: Random) -> bytes:
    """Mostly a change that leaves it JSON, so that the reader behind the syntax is reached."""
    try:
        root = [json.loads(content)]
    except (ValueError, RecursionError):
        return edit_bytes(content, random)
    if random.random() < 0.1:
        return edit_bytes(content, random)
    places = list(_places(root))
    holder, key = random.choice(places)
    value, others = holder[key], [each[at] for each, at in places]
    match random.randrange(8):
        case 0 if holder is not root:
            del holder[key]
        case 1 if isinstance(holder, list):
            holder.insert(key, value)
        case 1:
            holder[random.choice(("x", key.upper(), ""))] = value
        case 2:
            holder[key] = random.choice(([value], {"x": value}, json.dumps(value), _DEEP))
        case 3 if type(value) is int:
            holder[key] = value + random.choice((-2, -1, 1, 2, 64))
        case 3 | 4 | 5:
            alike = [each[at] for each, at in places if at == key and isinstance(at, str)]
            alike = alike or [other for other in others if type(other) is type(value)]
            holder[key] = copy.deepcopy(random.choice(alike))
        case _:
            holder[key] = random.choice(_ODD_VALUES)
    depth = random.choice((100, 100_000))
    text = json.dumps(root[0], separators=(",", ":"))
    return text.replace(json.dumps(_DEEP), "[" * depth + "]" * depth).encode()


def _places(root: list[Any]) -> Iterator[tuple[Any, Any]]:
    pending: list[Any] = [root]
    while pending:
        holder = pending.pop()
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            yield holder, key
            if isinstance(holder[key], dict | list):
                pending.append(holder[key])

"""Reading a target's description: "llvm -mcpu=haswell", or the same as a dict or as JSON."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from tensormill.base.errors import (
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
    did_you_mean,
)
from tensormill.base.host import MAX_THREADS
from tensormill.base.stored import parse_json


def _word(value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[^\s,]+", value.strip()):
        raise ValueError("a name")
    return value.strip()


def _name(value: Any) -> str:
    return _word(value).lower()


def _names(value: Any) -> tuple[str, ...]:
    parts = value.split(",") if isinstance(value, str) else value
    try:
        return tuple(map(_name, parts))
    except (TypeError, ValueError):
        raise ValueError("a list of names") from None


def _number(least: int, greatest: int) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        try:
            number = int(value) if isinstance(value, str) else operator.index(value)
        except (TypeError, ValueError):
            number = least - 1
        if not least <= number <= greatest:
            raise ValueError(f"a whole number from {least} to {greatest}")
        return number

    return read


def _one_of(*names: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if (name := str(value).strip().lower()) not in names:
            raise ValueError(f"one of {', '.join(names)}")
        return name

    return read


def _flag(value: Any) -> bool:
    if str(value).lower() not in ("", "1", "true", "0", "false"):
        raise ValueError("true or false")
    return str(value).lower() not in ("0", "false")


_READERS_BY_TYPE: dict[type, Callable[[Any], Any]] = {
    bool: _flag,
    int: _number(-(2**63), 2**63 - 1),
    str: lambda value: value if value == "" else _word(value),
}
_READERS: dict[str, Callable[[Any], Any]] = {
    "device": _name,
    "keys": _names,
    "mabi": _name,
    "march": _name,
    "mattr": _names,
    "mcpu": _name,
    "mfloat-abi": _one_of("soft", "softfp", "hard"),
    "model": _word,
    "mtriple": _name,
    "num-cores": _number(1, MAX_THREADS),
    "opt-level": _number(0, 3),
    "tag": _word,
}
_NOT_SUPPORTED = re.compile(
    r"libs|system-lib|runtime|executor|link-params|unpacked-api|interface-api|fast-math.*|jit|"
    r"cl-opt|vector-width"
)


def as_config(description: object) -> dict[str, Any]:
    """The description as a dict with a "kind". Its other entries are not yet checked."""
    if isinstance(description, str) and description.lstrip().startswith("{"):
        description = parse_json(description, f"the target {description!r}")
    if isinstance(description, str):
        return _from_words(description)
    if not isinstance(description, Mapping):
        raise InvalidTypeError(
            f"a target is a string, a dict or a Target, not a {type(description).__name__}"
        )
    config = {_key(key): value for key, value in description.items()}
    if len(config) != len(description):
        raise InvalidValueError(f"the target {dict(description)!r} gives an option twice")
    if "kind" not in config and "/" in str(config.get("tag")):
        config["kind"] = config["tag"]
    if not isinstance(config.get("kind"), str):
        raise InvalidValueError(f'the target {dict(description)!r} needs a name as its "kind"')
    return {**config, "kind": config["kind"].strip()}


def _key(typed: object) -> str:
    """An option's name, in any letter case, and with underscores for the hyphens of ours."""
    key = str(typed).strip().lower()
    return hyphenated if (hyphenated := key.replace("_", "-")) in _READERS else key


def _from_words(description: str) -> dict[str, Any]:
    # A space after `=` is passed over, unless what follows is the next option.
    text = re.sub(r"\s+", " ", description.removeprefix("\ufeff"))
    text = re.sub(r" ?, ?", ",", text).replace(" =", "=")
    text = re.sub(r"= (?!-)|(?<=-mattr)[= ] ?(?=-[^ =]+(?: |$))", "=", text, flags=re.IGNORECASE)
    kind, *words = text.split() or [""]
    config = {"kind": kind}
    while words:
        word = words.pop(0)
        key, equals, value = word.lstrip("-").partition("=")
        if not word.startswith("-"):
            raise InvalidValueError(
                f"cannot understand {word!r} in the target {description!r}",
                hint="an option is written as -name=value",
            )
        if not equals and words and not words[0].startswith("-"):
            value = words.pop(0)
        if _key(key) in config:
            raise InvalidValueError(f"the target {description!r} gives -{key} twice")
        config[_key(key)] = value.strip("'\"")
    return config


def require_own_options(defaults: Mapping[str, Any]) -> None:
    """What a back end adds has new names, and defaults that tell the types."""
    for key, default in defaults.items():
        if key in (*_READERS, "kind", "host") or not re.fullmatch(r"[a-z][a-z0-9_-]*", str(key)):
            raise InvalidValueError(f"a back end cannot add an option called {key!r}")
        if type(default) not in _READERS_BY_TYPE:
            raise InvalidTypeError(f"the default of {key!r} must be a bool, an int or a str")


def checked_options(config: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """`own` has the defaults of the options that the kind adds."""
    options = dict(own)
    readers = {**_READERS, **{key: _READERS_BY_TYPE[type(value)] for key, value in own.items()}}
    for key, value in config.items():
        if key not in own and _NOT_SUPPORTED.fullmatch(str(key)):
            raise UnsupportedError(f"the target option -{key} is not supported", hint="drop it")
        if key not in readers:
            raise InvalidValueError(
                f"cannot understand '-{key}' in the target",
                hint=did_you_mean(str(key), readers) or f"the options are {', '.join(readers)}",
            )
        try:
            options[key] = readers[key](value)
        except ValueError as wanted:
            raise InvalidValueError(
                f"the target option -{key} must be {wanted}, not {value!r}"
            ) from None
    return options

"""Names of the classic stack that we do not offer.

Old programs import much that they never use, so such a name fails only when it is called.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from tensormill.base.errors import UnsupportedError


def absent(name: str, instead: str) -> Callable[..., NoReturn]:
    """What stands for the function or class `name`. `instead` says how to do its job here."""

    def refuse(*args: Any, **options: Any) -> NoReturn:
        raise UnsupportedError(f"tensormill does not offer {name}", hint=instead)

    refuse.__name__, refuse.__doc__ = name.rpartition(".")[2], f"Not offered: {instead}."
    return refuse

"""Ctrl-C during a call of generated code.

Python runs a signal's handler only between its own instructions. So a graph that loops calls
Python now and then, and the first instruction of such a callback is where a waiting signal lands.
No `try` can cover that instruction: ctypes would print the exception and let the code go on.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would add 10 µs to a call
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

# Given the interrupted frame and the exception, it tells whether it has taken charge of it.
Keeper = Callable[[FrameType, BaseException], bool]


class InterruptGuard:
    """In this context, what the handler of Ctrl-C raises is first offered to `keep`."""

    def __init__(self, keep: Keeper) -> None:
        self._keep = keep
        self._handler: Any = None

    def __enter__(self) -> bool:
        """Whether this thread is the one that handles signals."""
        if threading.get_ident() != threading.main_thread().ident:
            return False
        if callable(handler := _signal.getsignal(_signal.SIGINT)):
            self._handler = handler
            _signal.signal(_signal.SIGINT, self)
        return True

    def __exit__(self, *_: object) -> None:
        if _signal.getsignal(_signal.SIGINT) is self:  # a callback may have set its own
            _signal.signal(_signal.SIGINT, self._handler)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self._handler(number, frame)
        except BaseException as error:
            if frame is None or not self._keep(frame, error):
                self.__exit__()  # the exception may break into the context's own end
                raise

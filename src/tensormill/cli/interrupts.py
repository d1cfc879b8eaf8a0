"""Ctrl-C ends a command without a traceback, wherever it lands."""

from __future__ import annotations

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensormill.cli.status import Status

_AGAIN_SECONDS = 0.01


@contextmanager
def ending_on_interrupt() -> Iterator[None]:
    """KeyboardInterrupt still unwinds the body, which removes its files and stops its workers.

    But it may not arrive as itself: an extension that is being imported turns it into ImportError,
    and a finalizer or a callback from C drops it.
    """
    was_interrupted = False

    def interrupt(*_: Any) -> None:
        nonlocal was_interrupted
        was_interrupted = True
        raise KeyboardInterrupt

    def repeat_if_dropped(dropped: Any) -> None:
        if isinstance(dropped.exc_value, KeyboardInterrupt):
            again = threading.Timer(_AGAIN_SECONDS, _thread.interrupt_main)
            again.daemon = True
            again.start()
        elif not was_interrupted:  # afterwards, half-made objects fail in their finalizers
            hook(dropped)

    handler, hook = signal.getsignal(signal.SIGINT), sys.unraisablehook
    is_main = threading.current_thread() is threading.main_thread()
    if handler is not signal.default_int_handler or not is_main:  # a background job ignores it
        yield
        return
    try:
        signal.signal(signal.SIGINT, interrupt)
        sys.unraisablehook = repeat_if_dropped
        yield
    except BaseException:
        if not was_interrupted:
            raise
    finally:
        # A second Ctrl-C must not break into the exit that the first has begun.
        signal.signal(signal.SIGINT, signal.SIG_IGN if was_interrupted else handler)
        if not was_interrupted:
            sys.unraisablehook = hook
    if was_interrupted:
        sys.exit(Status.INTERRUPTED)

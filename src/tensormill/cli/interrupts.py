"""Ctrl-C ends a command without a traceback, wherever it lands."""

from __future__ import annotations

import _thread
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tensormill.cli.status import Status

_AGAIN_SECONDS = 0.01
_SECONDS_IN_NATIVE_CODE = 3.0


@contextmanager
def ending_on_interrupt() -> Iterator[None]:
    """KeyboardInterrupt still unwinds the body, which removes its files and stops its workers.

    But it may not arrive as itself: an extension that is being imported turns it into ImportError,
    or drops it, as a finalizer or a callback from C does. One that is dropped is raised again.
    """
    was_interrupted = has_ended = False

    class Interrupt(KeyboardInterrupt):
        def __del__(self) -> None:
            if not has_ended:
                again = threading.Timer(_AGAIN_SECONDS, _thread.interrupt_main)
                again.daemon = True
                again.start()

    def interrupt(*_: Any) -> None:
        nonlocal was_interrupted
        was_interrupted = True
        raise Interrupt

    def show_unless_interrupted(dropped: Any) -> None:
        if not was_interrupted:  # afterwards, half-made objects fail in their finalizers
            hook(dropped)

    handler, hook = signal.getsignal(signal.SIGINT), sys.unraisablehook
    is_main = threading.current_thread() is threading.main_thread()
    if handler is not signal.default_int_handler or not is_main:  # a background job ignores it
        try:
            yield
        except KeyboardInterrupt:
            sys.exit(Status.INTERRUPTED)
        return
    try:
        signal.signal(signal.SIGINT, interrupt)
        sys.unraisablehook = show_unless_interrupted
        with _watchdog(lambda: was_interrupted):
            yield
    except KeyboardInterrupt:
        if not was_interrupted:  # no signal has come, so the handlers can be put back
            sys.exit(Status.INTERRUPTED)
    except BaseException:
        if not was_interrupted:
            raise
    finally:
        has_ended = True
        # A second Ctrl-C must not break into the exit that the first has begun.
        signal.signal(signal.SIGINT, signal.SIG_IGN if was_interrupted else handler)
        if not was_interrupted:
            sys.unraisablehook = hook
    if was_interrupted:
        sys.exit(Status.INTERRUPTED)


@contextmanager
def _watchdog(is_handled: Callable[[], bool]) -> Iterator[None]:
    """End the process if Ctrl-C finds it in native code, which no handler can break into.

    That is as safe as a kill: workers end with their parent, and files are replaced whole.
    """
    reader, writer = os.pipe()
    has_ended = threading.Event()

    def watch() -> None:
        with open(reader, "rb", buffering=0) as signals:
            while numbers := signals.read(256):
                is_stuck = signal.SIGINT in numbers and not has_ended.wait(_SECONDS_IN_NATIVE_CODE)
                if is_stuck and not is_handled():
                    os._exit(Status.INTERRUPTED)

    os.set_blocking(writer, False)
    before = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    try:
        with suppress(RuntimeError):  # there is no room for a thread
            threading.Thread(target=watch, daemon=True).start()
        yield
    finally:
        has_ended.set()
        signal.set_wakeup_fd(before)
        os.close(writer)

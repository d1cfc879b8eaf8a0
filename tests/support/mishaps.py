"""Doing a job in a forked child that meets with a mishap, and reporting how it ended."""

import errno
import io
import os
import resource
import signal
import sys
import traceback
import warnings
from itertools import count
from types import ModuleType

from tensormill import TVMError

_CALLS = {"open", "mkdir", "replace", "unlink", "rmdir", "fchmod", "utime", "dup", "flock"}
_METHODS = {"write", "writelines", "flush", "truncate", "__exit__"}
DONE, REFUSED, UNTOUCHED, KILLED = 0, 1, 2, -signal.SIGKILL


def in_child(job, mishap=lambda: lambda: True):
    """`mishap` sets itself up, and gives a function that tells whether it has happened."""
    sys.stdout.flush()
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    status = 70
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(120)
        warnings.filterwarnings("ignore", "cannot write to the compile cache")
        has_happened = mishap()
        try:
            job()
            status = DONE if has_happened() else UNTOUCHED
        except (TVMError, KeyboardInterrupt):
            status = REFUSED
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def no_space():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def ctrl_c():
    raise KeyboardInterrupt


def at_step(number, strike):
    """A mishap: `strike` comes just before that call of ours which may change the disk."""

    def set_up():
        steps = count()
        struck = []

        def watch(frame, event, called):
            if event == "c_call" and _changes_the_disk(frame, called) and next(steps) == number:
                struck.append(called)
                strike()

        sys.setprofile(watch)
        return lambda: bool(struck)

    return set_up


def _changes_the_disk(frame, called):
    if called.__name__ in _METHODS:
        file = called.__self__
        return isinstance(file, io.IOBase) and not file.closed and file.writable()
    if called.__name__ not in _CALLS or not isinstance(called.__self__, ModuleType):
        return False
    only_reads = called is open and frame.f_locals.get("mode") in ("r", "rb")
    return not only_reads and not frame.f_code.co_filename.startswith("<frozen importlib")


def at_every_step(job, strike):
    """The status of `job` for each step in turn, until it has no more steps."""
    for number in count():
        if (status := in_child(job, at_step(number, strike))) == UNTOUCHED:
            assert number, "the job never touched the disk"
            return
        yield status


def limited(kind, value):
    """A mishap: one of the limits of `resource` is lowered to `value`."""

    def set_up():
        resource.setrlimit(kind, (value, resource.getrlimit(kind)[1]))
        return lambda: True

    return set_up

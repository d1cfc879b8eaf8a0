"""What host code for a GPU shares with its caller, beyond `runtime.abi`.

Host code never calls a driver. It writes commands into the `Queue` of its context, and the caller
submits them: when the call returns, and before it answers any packed call. So the same arguments
give the same words, and what the driver has prepared for those can be replayed.

A command is its count of words, the address of its kernel's name, `Queue.site`, and then the
arguments of `LAUNCH`, with a float as the bits of a double. A copy has no name, and its arguments
are those of `COPY_BYTES`.
"""

from __future__ import annotations

import ctypes
from enum import StrEnum

CAPACITY = 1 << 16  # words
NO_SITE = -1


class Service(StrEnum):
    """The packed functions that only the caller of such code has."""

    SUBMIT = "gpu.submit"  # ()
    WAIT = "gpu.wait"  # ()
    ALLOCATE = "gpu.allocate"  # (bytes) -> address, for a tensor that may outlive the call
    BORROW = "gpu.borrow"  # the same, but it goes with the call at the latest
    FREE = "gpu.free"  # (address)
    GROW = "gpu.grow"  # (offset of `Queue.arena` or `Queue.scratch`, bytes)
    READ = "gpu.read"  # (address, bytes): copy at most one word to `Queue.element`


class Queue(ctypes.Structure):
    _fields_ = (
        ("device_id", ctypes.c_int64),
        ("site", ctypes.c_int64),  # the call of a kernel that a graph is making
        ("element", ctypes.c_int64),
        ("arena", ctypes.c_int64 * 2),  # an address and a size, kept between calls
        ("scratch", ctypes.c_int64 * 2),
        ("used", ctypes.c_int64),
        ("words", ctypes.c_int64 * CAPACITY),
    )

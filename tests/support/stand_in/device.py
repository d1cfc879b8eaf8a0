"""What the stand-in keeps: memory, streams, code and events.

Work is put off until something waits for it, as late as a GPU may do it. Addresses lead nowhere
on the host, and new memory holds rubbish.
"""

import ctypes
from dataclasses import dataclass, field

import numpy as np

_GUARD, _RUBBISH = 4096, 0xCD


class Refusal(Exception):
    """A status that a correct program may meet."""

    def __init__(self, status):
        self.status = status


def require(condition, fault):
    if not condition:
        raise AssertionError(fault)


@dataclass(eq=False)
class Owned:
    device: int


@dataclass(eq=False)
class Allocation(Owned):
    size: int

    def __post_init__(self):
        whole = np.full(self.size + 2 * _GUARD + 256, _RUBBISH, np.uint8)
        start = _GUARD + -whole.ctypes.data % 256
        self.content = whole[start : start + self.size]
        self._guards = whole[:start], whole[start + self.size :]

    def is_intact(self):
        return all((guard == _RUBBISH).all() for guard in self._guards)


@dataclass(eq=False)
class Stream(Owned):
    is_blocking: bool
    work: list = field(default_factory=list)
    capture: "Graph | None" = None


@dataclass(eq=False)
class Graph(Owned):
    work: list
    is_spoiled: bool = False


@dataclass(eq=False)
class Executable(Owned):
    work: list


@dataclass(eq=False)
class Module(Owned):
    kernel: object  # the DeviceKernel
    run: object


@dataclass(eq=False)
class Function(Owned):
    module: int


@dataclass(eq=False)
class Event(Owned):
    milliseconds: float | None = None


def put(address, ctype, value):
    ctype.from_address(address).value = value


def host_bytes(address, size):
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)


def starts_with(address, content):
    """It reads little beyond the first difference, since the memory may end there."""
    pieces = (content[at : at + 16] for at in range(0, len(content), 16))
    return all(ctypes.string_at(address + 16 * n, len(x)) == x for n, x in enumerate(pieces))

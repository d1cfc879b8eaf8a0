"""What the host functions of graphs share with their callers, beyond `runtime.abi`.

The entry point of a graph takes the address of a `Run`, then its parameters with tuples flattened,
and then a DLTensor for each result that is passed as a tensor. A `Passing` says how each travels.
Every field here is one 64-bit word, and an address is an integer.
"""

from __future__ import annotations

import ctypes
from enum import IntEnum, StrEnum

from tensormill.runtime.abi import DLTensor, Kind

WORD = 8
HEED_NANOSECONDS = 50_000_000  # how long a loop may keep Ctrl-C waiting
# The packed functions through which a host function reaches Python.
CALL = "vm.builtin.call_python"  # (run, `Lookup`, callee, tuple of arguments): sets `Run.result`
WATCH = "vm.builtin.watch_kernel"  # (run, site, words of the arguments, is before the kernel)
HEED = "vm.builtin.heed_signals"  # (): it does nothing, but lets Python run their handlers
PRINT = "relax.run.print"
ASSERT = "relax.run.assert_op"
INVOKE = "vm.builtin.invoke_closure"  # an entry point: (run, closure, tuple of arguments)
# After the name of a graph whose `params` were bound, it names the graph that still takes them.
UNBOUND = "_with_params"
# The key, in the description of graphs, of what a module has for `runtime.factory_functions`.
FACTORY = "factory"


class Passing(StrEnum):
    TENSOR = "tensor"  # of known dtype and rank: a DLTensor; as a result, see `bind_output`
    SCALAR = "scalar"  # a number, as a parameter
    SHAPE = "shape"  # the address of a `Box` that holds a shape
    BOX = "box"  # the address of a `Box`; as a result, the next item of the tuple `Run.result`


class Holds(IntEnum):
    """What a `Box` holds. Generated code tests for ranges of these, so the order matters."""

    OBJECT = -4  # only Python knows what
    STRING = -3  # the payload is the address of UTF-8 text
    DTYPE = -2  # the same, and it spells a dtype
    NAME = -1  # the same, and it names a packed function
    NOTHING = 0
    TENSOR = 1  # the items are its extents
    SHAPE = 2  # the items are its extents
    TUPLE = 3  # the items are boxes
    CLOSURE = 4  # the payload numbers the function, and the items are the boxes that it captured
    # For a number, `holds` and `payload` are an `abi.Argument`.
    BOOL = Kind.BOOL
    INTEGER = Kind.INTEGER
    UNSIGNED = Kind.UNSIGNED
    REAL = Kind.REAL


class Source(IntEnum):
    """Whose memory a tensor in a `Box` lies in."""

    NONE = 0
    OWN = 1  # it is freed with the box
    VIEW = 2  # that of the box in the payload
    ARGUMENT = 3  # that of the entry point's parameter whose position is the payload
    CONSTANT = 4
    PYTHON = 5  # Python keeps a value for this box, of any kind, and takes it from `Run.dropped`


class Lookup(IntEnum):
    """How Python finds a callee by name, and passes it constants."""

    PACKED = 0
    DESTINATION_PASSING = 1  # it writes only its results, so a constant need not be copied
    MODULE = 2  # a Python function of the module


class Tally(IntEnum):
    """The words that a clock has for each site of a kernel. Every call adds to them."""

    NANOSECONDS = 0
    CALLS = 1
    OPERATIONS = 2
    BYTES = 3


def _words(names: str) -> list[tuple[str, type[ctypes.c_int64]]]:
    return [(name, ctypes.c_int64) for name in names.split()]


class Box(ctypes.Structure):
    """A value whose place is not known at compile time. `count` items, a word each, follow it.

    It counts its references. The boxes that generated code has made form a ring through `previous`
    and `next`, so that the caller can free what is left when the call returns or fails.
    """

    _fields_ = (
        ("tensor", DLTensor),
        *_words("references holds payload source is_read_only previous next count"),
    )


class Run(ctypes.Structure):
    """The state of one call of a graph. A graph that needs no boxes only reads it."""

    _fields_ = (
        ("ring", Box),  # it holds nothing, and starts as its own `previous` and `next`
        *_words("dropped result"),  # the dropped boxes are a list through `next`
        *_words("python"),  # the caller's own object, or 0 if it is not Python
        *_words("stack_end"),  # a call whose frame lies below this address fails
        *_words("is_watched"),  # whether there is a clock or an instrument
        *_words("clock"),  # the address of a `Tally` for each site of a kernel, or 0
        *_words("has_instrument skips"),  # `skips`: the instrument has run in the kernel's place
        *_words("heeds_at"),  # the time of day, in nanoseconds, from which a loop calls HEED; or 0
    )

"""The form of a function that runs on a GPU, once it has been split from its host function.

It has the attribute `THREADS`. Its parameters are flat global buffers, and then scalars of 32 or 64
bits. The address of each buffer is a multiple of `abi.DEVICE_ALIGNMENT` bytes. Its body has:

- `THREAD_INDEX` calls in place of bound loops, so that each loop is serial or unrolled;
- vector accesses to adjacent elements, without masks and perhaps unaligned, and a user's own;
- `Allocate` of constant size in the scope "shared" or "local", each used with one dtype;
- `STORAGE_SYNC`, which all threads of a block reach, under conditions that are the same for all;
- `SHUFFLE_XOR`, if the target has warps;
- no assertion, `CHECKED`, `RET`, call of another function, or arithmetic on addresses.

A check that fails writes a row of the first parameter, a buffer of int64: 1, and then the
`abi.SHOWN_VALUES` numbers for its message. The runtime supplies that buffer, and raises the error.

The host function has `LAUNCH(name, blocks along x, y and z, …)`. It gives the address and the
count of bytes of each other buffer, and then the scalars. With no block, nothing is launched.
"""

from __future__ import annotations

from tensormill.tir import Allocate, PrimFunc, op
from tensormill.tir.stmt import walk_statements

THREADS = "tir.threads"  # of a block, along x, y and z
BLOCKS = "tir.blocks"  # the most that a launch may have
CHECKS = "tir.checks"  # the message and the place for each row, if there are checks


def is_device_function(func: PrimFunc) -> bool:
    return THREADS in func.attrs


def shared_bytes(func: PrimFunc) -> int:
    allocations = {each.buffer_var: each for each in walk_statements(func.body, Allocate)}
    return sum(
        (op.const_int(op.product(each.extents)) or 0) * each.dtype.itemsize
        for each in allocations.values()
        if each.storage_scope == "shared"
    )

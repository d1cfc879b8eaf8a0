"""For the reference, loops that NumPy cannot take at once, such as a sort or a recurrence.

The interpreter would need minutes for a large one, so that is compiled as it is written: for this
CPU, with no schedule, and with none of the user's passes.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tensormill.driver.builder import build
from tensormill.ir import IRModule, digest
from tensormill.ir.transform import PassContext
from tensormill.lowering.effects import callees
from tensormill.runtime import Module
from tensormill.target import Target
from tensormill.tir import PrimFunc, interpret
from tensormill.tir.interpreter import REFERENCE_RUNNER

_MOST_INTERPRETED = 1024  # elements in all arguments


def is_small(args: Any) -> bool:
    return sum(map(np.size, args)) <= _MOST_INTERPRETED


@contextmanager
def compiling_large_loops() -> Iterator[None]:
    token = REFERENCE_RUNNER.set(functools.partial(_run, {}))
    try:
        yield
    finally:
        REFERENCE_RUNNER.reset(token)


def _run(
    built: dict[object, Module], func: PrimFunc, *args: Any, module: IRModule | None = None
) -> Any:
    if is_small(args) or callees(func):
        return interpret(func, *args, module=module)
    if (key := digest(func)) not in built:
        with PassContext(), Target("llvm") as target:
            built[key] = build(func.with_attr("global_symbol", "loops"), target, threads=1)
    # What is written is dense and writable already, and so is not copied.
    dense = [np.require(x, None, ["C", "W"]) if isinstance(x, np.ndarray) else x for x in args]
    return built[key]["loops"](*dense)

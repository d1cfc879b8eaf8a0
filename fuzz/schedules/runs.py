"""The ways to run a kernel. Each works on copies of the arguments, and returns those."""

from collections.abc import Callable, Sequence

import numpy as np

import tensormill
from fuzz.fuzzer import Wrong
from fuzz.schedules.guards import Guarded
from tensormill import tir
from tensormill.ir import rewrite, rule, substitute
from tensormill.tir import ForKind, op

Arrays = list[np.ndarray]
Runner = Callable[[tir.PrimFunc, Arrays], Arrays]


def interpreted(func: tir.PrimFunc, arguments: Arrays) -> Arrays:
    arrays = [array.copy() for array in arguments]
    tir.interpret(func, *arrays)
    return arrays


def raced(func: tir.PrimFunc, arguments: Arrays) -> Arrays:
    """Interpret parallel and vectorized loops backwards, which shows a dependence among them."""

    @rule
    def backwards(loop: tir.For) -> tir.For | None:
        if loop.kind not in (ForKind.PARALLEL, ForKind.VECTORIZED) or loop.step is not None:
            return None
        mirrored = loop.min * 2 + loop.extent - 1 - loop.loop_var
        value = op.cast(mirrored, loop.loop_var.dtype)
        return loop.replace(body=substitute(loop.body, {loop.loop_var: value}))

    return interpreted(rewrite(func, [backwards]), arguments)


def lowered(func: tir.PrimFunc, arguments: Arrays) -> Arrays:
    """Interpret the flat form, which checks each access to scratch, where no page can stand."""
    (flat,) = tensormill.lower(func).functions.values()
    return interpreted(flat, arguments)


def compiled(func: tir.PrimFunc, arguments: Arrays, target: str = "llvm") -> Arrays:
    """Run twice: with a guard page just after each argument, and with one just before."""
    kernel, results = tensormill.build(func, target), []
    for at_end in (True, False):
        guarded = [Guarded(array, at_end) for array in arguments]
        kernel(*(each.array for each in guarded))
        results.append([each.result() for each in guarded])
    require_equal(func, results[1], results[0], "the second run differs")
    return results[0]


def require_equal(func: tir.PrimFunc, results: Arrays, expected: Arrays, kind: str) -> None:
    for buffer, got, wanted in zip(func.buffers, results, expected, strict=True):
        if not np.array_equal(got, wanted):
            raise Wrong(kind, f"{buffer.name} is\n{got}\nand not\n{wanted}")


def assert_same_result(
    original: tir.PrimFunc,
    scheduled: tir.PrimFunc,
    arguments: Arrays,
    runners: Sequence[Runner] = (raced, compiled),
) -> None:
    tir.verify_well_formed(scheduled)
    expected = interpreted(original, arguments)
    for run in runners:
        require_equal(original, run(scheduled, arguments), expected, f"wrong when {run.__name__}")

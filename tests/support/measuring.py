"""Kernels for the tests of builders and runners, and candidates that misbehave."""

import time

import psutil

from tensormill import te, tir
from tensormill.meta_schedule.builder import BuilderInput
from tensormill.meta_schedule.runner import RunnerInput


def product(m=24, n=16, depth=32, dtype="float32", terms=None):
    """With `terms`, each sum stops short."""
    a = te.placeholder((m, depth), dtype, name="A")
    b = te.placeholder((depth, n), dtype, name="B")
    k = te.reduce_axis((0, terms or depth), "k")
    c = te.compute((m, n), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="C")
    return te.create_prim_func([a, b, c])


def calling(func, name, *args):
    """`func`, which first calls a function of the C library."""
    return func.with_body(tir.stmt_seq(tir.call_extern("int32", name, *args), func.body))


def inputs_for(builder, call, *candidates):
    """A candidate is a function as it is written, or a sketch of the call's kernel."""
    built = builder.build(
        [
            BuilderInput(call.mod, call.target, sketch=each)
            if hasattr(each, "apply")
            else BuilderInput(each, call.target)
            for each in candidates
        ]
    )
    return [RunnerInput.of(each, call) for each in built]


def measure(builder, runner, call, *candidates):
    return [future.result() for future in runner.run(inputs_for(builder, call, *candidates))]


def wait_until(condition, seconds=60):
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.02)
    return value


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True

"""A stand-in for NVIDIA's driver and for HIP, under the real bindings and the real compilers.

A library cannot be unloaded, so tests that use it run in a process of their own. They take the
argument `gpu`, the `Machine` that plays the driver:

    @with_stand_in("cuda", "rocm")
    def test_a_wait(gpu):
        tm.device(gpu.kind).sync()
        assert gpu.calls["StreamSynchronize"] == 1
"""

import atexit
import functools
import gc
import inspect
import multiprocessing
import runpy
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import pytest

from support.stand_in import libraries
from support.stand_in.vendors import Amd, Nvidia
from tensormill.runtime.gpu import accelerator


def with_stand_in(*kinds):
    """The test's other arguments must be fit to pickle."""

    def decorate(test):
        @pytest.mark.parametrize("gpu", kinds)
        @functools.wraps(test)
        def in_its_process(gpu, **arguments):
            if missing := libraries.what_is_missing(gpu):
                pytest.skip(missing)
            task = inspect.getfile(test), test.__name__, gpu, arguments
            try:
                failure = _process().submit(_run, *task).result()
            except BrokenProcessPool:
                _process.cache_clear()
                raise
            assert failure is None, failure

        return in_its_process

    return decorate


@functools.cache
def _process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@functools.cache
def install(kind):
    """From now on the stand-in is this process's driver."""
    atexit.register((folder := tempfile.TemporaryDirectory()).cleanup)
    machine = {"cuda": Nvidia, "rocm": Amd}[kind]()
    libraries.install(machine, Path(folder.name))
    return machine


_tests_in = functools.cache(runpy.run_path)


def _run(path, name, kind, arguments):
    machine = install(kind)
    accelerator.opened.clear()
    gc.collect()
    machine.reset()
    try:
        inspect.unwrap(_tests_in(path)[name])(gpu=machine, **arguments)
        assert not machine.faults
        assert machine.is_as_found(), "the thread's device was not restored"
    except BaseException:  # pytest's own failures are no Exception
        return "\n".join([traceback.format_exc(), *machine.faults])
    return None

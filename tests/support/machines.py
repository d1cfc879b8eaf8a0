"""Running graphs on a virtual machine, with NumPy arrays in and out."""

import numpy as np
import pytest

import tensormill as tm
from support.gpus import require
from tensormill import relax
from tensormill.target.gpus import OPTIONS

TARGETS = ["llvm", pytest.param("c", marks=pytest.mark.toolchain)]
WITH_A_GPU = [*TARGETS, pytest.param("opencl", marks=pytest.mark.gpu)]


def machine(mod, target="llvm", **options):
    device = require(target) if target in OPTIONS else tm.cpu()
    return relax.VirtualMachine(relax.build(mod, target), device, **options)


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, dtype="float32")


def plain(value):
    """A result with an array for each tensor."""
    if type(value) is tuple:
        return tuple(map(plain, value))
    return value.numpy() if isinstance(value, tm.runtime.Tensor) else value

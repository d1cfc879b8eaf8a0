"""Running graphs on a virtual machine, with NumPy arrays in and out."""

import ctypes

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


def heap_bytes():
    """How much glibc's allocator has handed out."""

    class Info(ctypes.Structure):
        _fields_ = [(f"field{at}", ctypes.c_size_t) for at in range(10)]

    read = ctypes.CDLL(None).mallinfo2
    read.restype = Info
    info = read()
    return info.field7 + info.field4  # in use, and mapped

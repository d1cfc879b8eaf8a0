"""CUDA and Metal source, run on this CPU. It checks a kernel's logic, and nothing of a real device.

A launch fails where a GPU would fault or hang: on a misaligned vector, an index outside a shared or
local array, undefined arithmetic, or a barrier that only some threads reach.
"""

import ctypes
import functools
import re
import shutil
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from support import gpus
from tensormill.base import toolchain
from tensormill.base.errors import TVMError
from tensormill.runtime.gpu.driver import Copy, Driver, OutOfDeviceMemory, Properties

_HERE = Path(__file__).parent
_COMPILER = ["g++", "-std=c++20", "-shared", "-fPIC", "-w", "-pipe", f"-I{_HERE}"]
_KERNEL_FLAGS = [
    "-O0", "-fno-strict-aliasing", "-ffp-contract=off", "-fsigned-char", "-fno-exceptions",
    "-fsanitize=alignment,bounds,signed-integer-overflow,shift,integer-divide-by-zero",
    "-fsanitize=float-cast-overflow", "-nodefaultlibs", "-Wl,-Bsymbolic",
]  # fmt: skip
_KERNEL = re.compile(r"^(?:extern \"C\" __global__|kernel) void (?:\w+\(\d+\) )?(\w+)\(", re.M)
_SHARED = re.compile(r"^ *(?:__shared__|threadgroup) ([^*\n]* (\w+)\[\d+\].*;)$", re.M)
_PTX = re.compile(r'asm\("([\w.]+) [^"]*" : "=\w"\((\w+)\) : (.*?)\);')
_ONE_AT_A_TIME = threading.Lock()

_Triple = ctypes.c_uint * 3


class KernelFault(TVMError):
    """A kernel did what a GPU does not allow."""


@functools.cache
def _threads():
    """The library that plays threads, and the folder that it lies in."""
    if shutil.which("g++") is None:
        pytest.skip("g++ is not installed")
    folder = tempfile.TemporaryDirectory()
    path = Path(folder.name, "threads.so")
    toolchain.run([*_COMPILER, "-O1", "-U_FORTIFY_SOURCE", _HERE / "threads.cpp", "-o", path])
    library = ctypes.CDLL(str(path))
    library.launch.restype = ctypes.c_char_p
    library.launch.argtypes = [ctypes.c_void_p] * 4
    return library, folder


def _for_the_host(source):
    """Each line keeps its number."""

    def call_of_namesake(found):
        operands = ", ".join(re.findall(r"\((\w+)\)", found[3]))
        return f"{found[2]} = ptx::{found[1].replace('.', '_')}({operands});"

    source = _SHARED.sub(r"static \1 emulation::poison(\2, sizeof \2);", source)
    return _PTX.sub(call_of_namesake, source)


@functools.cache
def compile_source(kind, source):
    """Each `Kernel` of some source in "cuda" or "metal", by its name."""
    threads, folder = _threads()
    names = _KERNEL.findall(source)
    entries = (
        f'extern "C" void tm_enter_{name}(void** given) {{ emulation::call({name}, given); }}'
        for name in names
    )
    path = Path(tempfile.mkdtemp(dir=folder.name), "kernels.cpp")
    path.write_text("\n".join([_for_the_host(source), *entries]))
    header = ["-include", _HERE / "cuda.h"] if kind == "cuda" else []
    output, libraries = path.with_suffix(".so"), [threads._name, "-lm", "-lc", "-lgcc"]
    toolchain.run([*_COMPILER, *_KERNEL_FLAGS, *header, path, *libraries, "-o", output])
    library = ctypes.CDLL(str(output))
    return {name: Kernel(kind, name, library[f"tm_enter_{name}"], source) for name in names}


class Kernel:
    def __init__(self, kind, name, entry, source):
        self.kind, self.name, self._entry, self._source = kind, name, entry, source

    def __call__(self, blocks, threads, parameters):
        """`parameters` is a `void**`, as `cuLaunchKernel` takes it."""
        with _ONE_AT_A_TIME:
            fault = _threads()[0].launch(
                self._entry, parameters, _Triple(*blocks), _Triple(*threads)
            )
        if fault:
            line, what = fault.decode().split(" ", 1)
            place = ["", *self._source.splitlines()][int(line)]
            raise KernelFault(f"in {self.name}, {what}\n{place}")

    def call(self, blocks, threads, args):
        """A tensor is an array or an address, and a scalar is one of NumPy's."""
        tensors = [each for each in args if not isinstance(each, np.generic)]
        scalars = args[len(tensors) :]
        held = [np.array(t if isinstance(t, int) else t.ctypes.data, np.uint64) for t in tensors]
        if self.kind == "metal" and scalars:
            struct = np.dtype([("", scalar.dtype) for scalar in scalars], align=True)
            held.append(np.array(tuple(scalars), struct))
        else:
            held += map(np.array, scalars)
        addresses = [each.ctypes.data for each in held]
        if self.kind == "metal":
            indices = (_Triple.in_dll(_threads()[0], name) for name in ("blockIdx", "threadIdx"))
            addresses += map(ctypes.addressof, indices)
        self(blocks, threads, (ctypes.c_void_p * len(addresses))(*addresses))


class Emulated(Driver):
    """A device whose memory is the host's. It starts as NaN, and has margins that must stay so."""

    _MARGIN, _UNWRITTEN, _MEMORY = 256, 0xFF, 1 << 30

    def __init__(self, kind, index=0):
        _threads()
        self.kind = kind
        self._allocations = {}
        self.properties = Properties(
            f"emulated {kind}", 1024, (1024, 1024, 64), 48 * 1024, warp_size=32,
            compute_version="8.0" if kind == "cuda" else "", is_software=True,
        )  # fmt: skip

    def allocate(self, size):
        if size > self._MEMORY:
            raise OutOfDeviceMemory(f"the emulated device cannot give {size} bytes")
        memory = np.full(size + 3 * self._MARGIN, self._UNWRITTEN, np.uint8)
        start = self._MARGIN + -memory.ctypes.data % self._MARGIN
        self._allocations[memory.ctypes.data + start] = memory[:start], memory[start + size :]
        return memory.ctypes.data + start

    def free(self, address):
        del self._allocations[address]

    def write(self, address, data):
        ctypes.memmove(address, data.tobytes(), data.nbytes)

    def read(self, address, data):
        ctypes.memmove(data.ctypes.data, address, data.nbytes)

    def load(self, kernels):
        texts = (kernel.shown if self.kind == "metal" else kernel.parts for kernel in kernels)
        source = "\n\n".join(dict.fromkeys(part for parts in texts for part in parts))
        compiled = compile_source(self.kind, source)
        return [compiled[kernel.name] for kernel in kernels]

    def prepare(self, steps):
        def run():
            for step in steps:
                if isinstance(step, Copy):
                    ctypes.memmove(*step)
                else:
                    args = [*(int(span.address) for span in step.tensors), *step.scalars]
                    step.loaded.call(step.blocks, step.kernel.threads, args)
            for margins in list(self._allocations.values()):
                if any((margin != self._UNWRITTEN).any() for margin in margins):
                    for margin in margins:
                        margin.fill(self._UNWRITTEN)
                    raise KernelFault("a kernel wrote outside its memory")

        return run

    def wait(self):
        pass

    def time(self, work):
        start = time.perf_counter()
        work()
        return time.perf_counter() - start


@contextmanager
def running(kind):
    """A device for a target of the C family: the machine's own, or else an emulated one."""
    kind = kind.split()[0]
    if kind == "opencl" or kind in gpus.RUNNING:
        yield gpus.require(kind)
    else:
        with gpus.played_by(kind, Emulated(kind)) as device:
            yield device


def run(kind, func, *args):
    """Build a scheduled function and call it. The result is each array as the call leaves it."""
    with running(kind):
        return gpus.run_on(kind, func, *args)

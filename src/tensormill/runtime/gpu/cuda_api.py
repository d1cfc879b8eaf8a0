"""The C functions of CUDA and of HIP, which mirrors them, behind CUDA's names.

`driver("MemAlloc", size)` is `cuMemAlloc` or `hipMalloc`: it gives the result, or raises
`CallFailed`. NVIDIA's libraries are reached through `cuda-bindings`, and AMD's through ctypes,
since each release of its bindings serves only one release of ROCm.
"""

from __future__ import annotations

import ctypes
import ctypes.util
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_void_p
from typing import Any, NamedTuple

from tensormill.base.errors import TVMError
from tensormill.base.extras import import_extra, install_command
from tensormill.runtime.gpu.driver import NoDevice

Handle = Any  # of a stream, a module, a program and so on

INSTALL_CUDA = install_command("cuda")
INSTALL_ROCM = "install ROCm (on Debian, libamdhip64-dev), or name its folder in ROCM_PATH"

# CUDA and HIP number these alike.
OUT_OF_MEMORY = 2
_FAULTS_OF_KERNELS = {700, 702, 710, 714, 715, 716, 717, 718, 719}


class CallFailed(TVMError):
    def __init__(self, function: str, status: int, meaning: str) -> None:
        super().__init__(f"{function} failed with {meaning}")
        self.status, self.meaning = status, meaning
        if status in _FAULTS_OF_KERNELS:
            self.hint = "an earlier kernel is at fault; this process cannot use the device again"
        self._function = function

    def __reduce__(self) -> tuple[object, ...]:
        return CallFailed, (self._function, self.status, self.meaning), vars(self)


class Library(ABC):
    @abstractmethod
    def __call__(self, name: str, *args: Any) -> Any:
        """What the function puts out: nothing, a value, or a tuple of them."""


class NvidiaLibrary(Library):
    """A module of `cuda.bindings`. The first call loads its library, or raises RuntimeError."""

    def __init__(self, module: str, prefix: str) -> None:
        self.module = import_extra(f"cuda.bindings.{module}", "CUDA", NoDevice)
        self._prefix = prefix

    def __call__(self, name: str, *args: Any) -> Any:
        status, *results = getattr(self.module, self._prefix + name)(*args)
        if status != 0:
            raise CallFailed(self._prefix + name, int(status), status.name)
        return _unwrapped(results)


class _Out(NamedTuple):
    """A parameter through which a function gives a result."""

    ctype: Any


_HANDLE = _ADDRESS = c_void_p
_STRINGS = POINTER(c_char_p)
HIP_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "Init": ("hipInit", c_uint),
    "DriverGetVersion": ("hipDriverGetVersion", _Out(c_int)),
    "DeviceGetCount": ("hipGetDeviceCount", _Out(c_int)),
    "DeviceGet": ("hipDeviceGet", _Out(c_int), c_int),
    "DeviceGetAttribute": ("hipDeviceGetAttribute", _Out(c_int), c_int, c_int),
    "DeviceTotalMem": ("hipDeviceTotalMem", _Out(c_size_t), c_int),
    "GetDeviceProperties": ("hipGetDeviceProperties", _ADDRESS, c_int),
    "GetDevice": ("hipGetDevice", _Out(c_int)),
    "SetDevice": ("hipSetDevice", c_int),
    "MemAlloc": ("hipMalloc", _Out(_ADDRESS), c_size_t),
    "MemFree": ("hipFree", _ADDRESS),
    "MemcpyHtoDAsync": ("hipMemcpyHtoDAsync", _ADDRESS, _ADDRESS, c_size_t, _HANDLE),
    "MemcpyDtoHAsync": ("hipMemcpyDtoHAsync", _ADDRESS, _ADDRESS, c_size_t, _HANDLE),
    "MemcpyDtoDAsync": ("hipMemcpyDtoDAsync", _ADDRESS, _ADDRESS, c_size_t, _HANDLE),
    "ModuleLoadData": ("hipModuleLoadData", _Out(_HANDLE), _ADDRESS),
    "ModuleGetFunction": ("hipModuleGetFunction", _Out(_HANDLE), _HANDLE, c_char_p),
    "ModuleUnload": ("hipModuleUnload", _HANDLE),
    "LaunchKernel": ("hipModuleLaunchKernel", _HANDLE, *[c_uint] * 7, _HANDLE, _ADDRESS, _ADDRESS),
    "StreamCreate": ("hipStreamCreateWithFlags", _Out(_HANDLE), c_uint),
    "StreamSynchronize": ("hipStreamSynchronize", _HANDLE),
    "EventCreate": ("hipEventCreateWithFlags", _Out(_HANDLE), c_uint),
    "EventRecord": ("hipEventRecord", _HANDLE, _HANDLE),
    "EventElapsedTime": ("hipEventElapsedTime", _Out(c_float), _HANDLE, _HANDLE),
    "EventDestroy": ("hipEventDestroy", _HANDLE),
    # These are hiprtc's.
    "Version": ("hiprtcVersion", _Out(c_int), _Out(c_int)),
    "CreateProgram": (
        "hiprtcCreateProgram", _Out(_HANDLE), c_char_p, c_char_p, c_int, _STRINGS, _STRINGS,
    ),
    "CompileProgram": ("hiprtcCompileProgram", _HANDLE, c_int, _STRINGS),
    "GetProgramLogSize": ("hiprtcGetProgramLogSize", _HANDLE, _Out(c_size_t)),
    "GetProgramLog": ("hiprtcGetProgramLog", _HANDLE, c_char_p),
    "GetCodeSize": ("hiprtcGetCodeSize", _HANDLE, _Out(c_size_t)),
    "GetCode": ("hiprtcGetCode", _HANDLE, c_char_p),
    "DestroyProgram": ("hiprtcDestroyProgram", POINTER(_HANDLE)),
}  # fmt: skip


class AmdLibrary(Library):
    """The first of the libraries `names` that loads. `explain` is its function for a status."""

    def __init__(self, names: tuple[str, ...], explain: str) -> None:
        self._library = _load(names)
        self._explain = self._library[explain]
        self._explain.restype = c_char_p

    def __call__(self, name: str, *args: Any) -> Any:
        symbol, *parameters = HIP_FUNCTIONS[name]
        given, passed, results = iter(args), [], []
        for parameter in parameters:
            if isinstance(parameter, _Out):
                results.append(parameter.ctype())
                passed.append(ctypes.byref(results[-1]))
            else:
                passed.append(_as_c(parameter, next(given)))
        if status := getattr(self._library, symbol)(*passed):
            raise CallFailed(symbol, status, self._explain(status).decode())
        return _unwrapped([each.value for each in results])


def _as_c(ctype: Any, value: Any) -> Any:
    if ctype is _STRINGS:
        return (c_char_p * len(value))(*value)
    if ctype is POINTER(_HANDLE):
        return ctypes.byref(_HANDLE(value))
    if isinstance(value, bytearray):  # for the function to fill
        return (ctypes.c_char * len(value)).from_buffer(value)
    return ctype.from_param(value)


def _unwrapped(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def _load(names: tuple[str, ...]) -> ctypes.CDLL:
    for name in names:
        for path in _places(name):
            with suppress(OSError):
                return ctypes.CDLL(path)
    raise NoDevice(f"ROCm needs lib{names[0]}.so, which cannot be loaded", hint=INSTALL_ROCM)


def _places(name: str) -> Iterator[str]:
    file = f"lib{name}.so"
    if folder := os.environ.get("ROCM_PATH"):
        yield f"{folder}/lib/{file}"
    yield from (file, f"/opt/rocm/lib/{file}")
    yield from filter(None, [ctypes.util.find_library(name)])  # slow, but it knows any version

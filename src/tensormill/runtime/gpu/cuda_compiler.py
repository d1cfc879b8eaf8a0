"""Compiling CUDA with NVRTC and HIP with hiprtc. Neither needs a driver or a device."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tensormill.base import cache_folder
from tensormill.base.errors import InvalidValueError, TVMError
from tensormill.base.host import usable_cores
from tensormill.runtime.gpu.cuda_api import (
    INSTALL_CUDA,
    AmdLibrary,
    CallFailed,
    Handle,
    Library,
    NvidiaLibrary,
)
from tensormill.runtime.gpu.driver import NoDevice

INSTALL_CUDA_12 = (
    "pip uninstall nvidia-cuda-nvrtc nvidia-cuda-runtime nvidia-cuda-crt; "
    "pip install 'cuda-bindings==12.*' nvidia-cuda-nvrtc-cu12 nvidia-cuda-runtime-cu12 "
    "nvidia-cuda-nvcc-cu12"
)


class Compiled(NamedTuple):
    """The figures are the most that any kernel has. Only an architecture "sm_…" reports them."""

    image: bytes
    log: str

    @property
    def registers(self) -> int:
        return max(map(int, re.findall(r"Used (\d+) registers", self.log)))

    @property
    def spilled_bytes(self) -> int:
        return max(map(int, re.findall(r"(\d+) bytes spill stores", self.log)))

    @property
    def stack_bytes(self) -> int:
        """A thread's arrays that could not be kept in registers, and its spills."""
        return max(map(int, re.findall(r"(\d+) bytes stack frame", self.log)))


def compile(source: str, arch: str) -> Compiled:
    """A cubin for "sm_80", PTX for "compute_80", or AMD's code object for "gfx90a"."""
    _compiler_for(arch)
    return _compile_in_child(source, arch) if arch.startswith("gfx") else _compile(source, arch)


def _compile(source: str, arch: str) -> Compiled:
    compiler, output = _compiler_for(arch)
    options = [each.encode() for each in _options(source, arch)]
    program = compiler("CreateProgram", source.encode(), b"kernel.cu", 0, [], [])
    try:
        try:
            compiler("CompileProgram", program, len(options), options)
        except CallFailed as error:
            reason = _log(compiler, program)[:4000] or error.meaning
            raise TVMError(f"a kernel does not compile for {arch}:\n{reason}") from None
        return Compiled(_fetch(compiler, program, output), _log(compiler, program))
    finally:
        compiler("DestroyProgram", program)


def _compile_in_child(source: str, arch: str) -> Compiled:
    """hiprtc ends its process if it does not know the architecture, and where it shares its LLVM
    with an OpenCL driver that is loaded too.
    """
    program = f"from {__name__} import _serve; _serve()"
    child = subprocess.run(
        [sys.executable, "-c", program, arch],
        input=source.encode(),
        capture_output=True,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    log = child.stderr.decode(errors="replace").strip()
    if child.returncode < 0:
        hint = "this release of ROCm may not know that architecture"
        raise TVMError(f"hiprtc crashed while it compiled for {arch}: {log}", hint=hint)
    if child.returncode:
        raise TVMError(log)
    return Compiled(child.stdout, log)


def _serve() -> None:
    try:
        image, log = _compile(sys.stdin.buffer.read().decode(), sys.argv[1])
    except TVMError as error:
        sys.exit(str(error))
    sys.stdout.buffer.write(image)
    sys.stderr.write(log)


def images(sources: Sequence[str], arch: str) -> list[bytes]:
    """The image of each source, from the disk cache or else compiled side by side."""
    version = _compiler_for(arch)[0]("Version")

    def image_of(source: str) -> bytes:
        key = hashlib.sha256(repr((version, _options(source, arch), source)).encode())
        name = f"{arch}-{key.hexdigest()[:32]}"
        if (image := cache_folder.KERNELS.read_bytes(name)) is None:
            cache_folder.KERNELS.write_bytes(name, image := compile(source, arch).image)
        return image

    with ThreadPoolExecutor(usable_cores()) as pool:
        return list(pool.map(image_of, sources))


def nvidia_architecture(capability: int, driver_version: int) -> str:
    """What to compile for: the device itself, or PTX if the device is newer than NVRTC."""
    major, _ = _nvrtc()("Version")
    if driver_version // 1000 < major:
        raise NoDevice(
            f"NVIDIA's driver is for CUDA {driver_version // 1000}, and cannot run the code of "
            f"NVRTC {major}",
            hint=f"update the driver, or run: {INSTALL_CUDA_12}",
        )
    known = _nvrtc()("GetSupportedArchs")
    if capability < min(known):
        raise NoDevice(
            f"the device is sm_{capability}, and NVRTC {major} starts at sm_{min(known)}",
            hint=f"an older one may do: {INSTALL_CUDA_12}",
        )
    nearest = max(each for each in known if each <= capability)
    return f"sm_{nearest}" if nearest == capability else f"compute_{nearest}"


@functools.cache
def _nvrtc() -> Library:
    library = NvidiaLibrary("nvrtc", "nvrtc")
    try:
        library("Version")
    except RuntimeError as error:
        raise NoDevice("CUDA needs NVRTC, which cannot be loaded", hint=INSTALL_CUDA) from error
    return library


@functools.cache
def _hiprtc() -> Library:
    # Early releases of ROCm 5 have it inside HIP's own library.
    return AmdLibrary(("hiprtc", "amdhip64"), explain="hiprtcGetErrorString")


def _compiler_for(arch: str) -> tuple[Library, str]:
    """The compiler, and its word for what it makes."""
    if re.fullmatch(r"gfx[0-9a-f]{3,4}", arch):
        return _hiprtc(), "Code"
    if re.fullmatch(r"(sm|compute)_\d{2,3}[af]?", arch):
        return _nvrtc(), "CUBIN" if arch.startswith("sm") else "PTX"
    raise InvalidValueError(f'an architecture must be like "sm_80" or "gfx90a", not {arch!r}')


def _options(source: str, arch: str) -> list[str]:
    """Lowering has written each fused multiply-add that it wants, so no others are made."""
    options = [f"--gpu-architecture={arch}", "-std=c++17"]
    if arch.startswith("gfx"):
        return [*options, "-O3", "-ffp-contract=off"]
    if _nvrtc()("Version") >= (12, 9):
        options.append("--no-cache")  # its own cache starts the driver, and keeps no log
    if "#include" in source:
        options += [f"--include-path={folder}" for folder in _header_folders()]
    return [*options, "--fmad=false", "--ptxas-options=--verbose"]


@functools.cache
def _header_folders() -> list[str]:
    from cuda.pathfinder import find_nvidia_header_directory

    runtime, compiler = map(find_nvidia_header_directory, ("cudart", "nvcc"))
    if runtime is None:
        raise NoDevice("this kernel needs CUDA's headers, and there are none", hint=INSTALL_CUDA)
    return [runtime, *filter(None, [compiler])]  # CUDA 12 keeps crt/ with the compiler


def _fetch(compiler: Library, program: Handle, what: str) -> bytes:
    content = bytearray(compiler(f"Get{what}Size", program))
    if content:
        compiler(f"Get{what}", program, content)
    return bytes(content)


def _log(compiler: Library, program: Handle) -> str:
    return _fetch(compiler, program, "ProgramLog").decode(errors="replace").rstrip("\0\n")

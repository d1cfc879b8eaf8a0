"""The stand-in's C libraries. Each function has its vendor's own prototype, and calls Python."""

import ctypes
import ctypes.util
import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path

from tensormill.runtime.gpu import cuda_compiler
from tensormill.runtime.gpu.cuda import Cuda

_HIP_HEADER = Path("/usr/include/hip/hip_runtime_api.h")
_HANDLER = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_char_p, ctypes.c_int, ctypes.POINTER(ctypes.c_uint64)
)
_PRELUDE = """
#define __HIP_PLATFORM_AMD__
#include <stddef.h>
#include <stdint.h>
#include <string.h>
int (*handler)(const char *name, int count, const uint64_t *args);
"""
# cuda-bindings finds all the others through this one.
_LOOK_UP = """
CUresult cuGetProcAddress(const char *name, void **found, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
    if (!strcmp(name, "cuGraphInstantiateWithFlags")) name = "cuGraphInstantiate"; /* as cuda.h */
    *found = NULL;
    %s
    return CUDA_SUCCESS;
}
"""


def what_is_missing(kind):
    if shutil.which("g++") is None:
        return "g++ is not installed"
    if kind == "rocm":
        return None if _HIP_HEADER.exists() else "libamdhip64-dev is not installed"
    return None if importlib.util.find_spec("cuda") else "the cuda extra is not installed"


def install(machine, folder):
    names = [name for name in dir(machine) if re.match(f"{machine.prefix}[A-Z]", name)]
    if machine.kind == "cuda":
        from cuda.pathfinder import find_nvidia_header_directory

        header, path = (
            Path(find_nvidia_header_directory("cudart"), "cuda.h"),
            folder / "libcuda.so.1",
        )
        cases = (f'if (!strcmp(name, "{name}")) *found = {name};' for name in names)
        own, options = _LOOK_UP % "\n".join(cases), ["-Wl,-soname,libcuda.so.1"]
    else:
        # The real library is behind this one, for the names of errors.
        ctypes.CDLL("libamdhip64.so", os.RTLD_NOW)
        header, path = _HIP_HEADER, folder / "lib" / "libamdhip64.so"
        own, options = "", ["-Wl,--no-as-needed", "-lamdhip64"]
        path.parent.mkdir()
        real = subprocess.check_output(["gcc", "-print-file-name=libamdhip64.so"], text=True)
        if not ctypes.util.find_library("hiprtc"):  # it is then a part of HIP
            path.with_name("libhiprtc.so").symlink_to(real.strip())
        os.environ["ROCM_PATH"] = str(folder)
    text = header.read_text()
    source = [
        f'{_PRELUDE}#include "{header}"',
        *(_forwarding(name, text) for name in names),
        f"const int constants[] = {{{', '.join(machine.constants)}}};",
        own,
    ]
    command = ["gcc", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", path, "-xc", "-", *options]
    subprocess.run(command, input="\n".join(source), text=True, check=True)
    library = ctypes.CDLL(path)
    values = (ctypes.c_int * len(machine.constants)).in_dll(library, "constants")
    machine.value_of = dict(zip(machine.constants, values))
    machine.handler = _HANDLER(
        lambda name, count, args: machine.answer(name.decode(), args[:count])
    )
    handler = ctypes.cast(machine.handler, ctypes.c_void_p)
    ctypes.c_void_p.in_dll(library, "handler").value = handler.value
    _show_sources_to(machine)


def _forwarding(name, header):
    prototype = rf"^(\w+)(?: +CUDAAPI)? +{name} *\((.*?)\);"
    result, listed = re.search(prototype, header, re.M | re.S).groups()
    listed = re.sub(r"\s*= NULL", "", listed)
    args = [f"(uint64_t){each}" for each in re.findall(r"(\w+)\s*(?:,|$)", listed)]
    call = f'handler("{name}", {len(args)}, (uint64_t[]){{{", ".join(args)}}})'
    return f"{result} {name}({listed}) {{ return {call}; }}"


def _show_sources_to(machine):
    """No CPU can run an image, so the stand-in must learn what each was compiled from."""
    load, images = Cuda.load, cuda_compiler.images

    def watched_load(driver, kernels):
        machine.loading = kernels
        return load(driver, kernels)

    def watched_images(sources, arch):
        made = images(sources, arch)
        if arch.startswith("gfx") == (machine.kind == "rocm"):
            machine.learn(made, arch)
        return made

    Cuda.load, cuda_compiler.images = watched_load, watched_images

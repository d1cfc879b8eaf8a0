"""NVRTC and hiprtc, and what is said when a piece of CUDA or ROCm is missing."""

import ctypes
import sys

import pytest
from support.stand_in.libraries import what_is_missing

from tensormill import TVMError
from tensormill.runtime.gpu import cuda_api, cuda_compiler
from tensormill.runtime.gpu.cuda import Cuda
from tensormill.runtime.gpu.cuda_compiler import compile
from tensormill.runtime.gpu.driver import NoDevice

pytestmark = [
    pytest.mark.gpu,
    *(pytest.mark.skip(why) for why in map(what_is_missing, ("cuda", "rocm")) if why),
]

# With 1024 threads, each has 64 registers.
_SUMS = """extern "C" __global__ void __launch_bounds__(1024) sums(volatile float* x, int n) {
  float sum[COUNT] = {};
  for (int k = 0; k < n; ++k) {
    #pragma unroll
    for (int i = 0; i < COUNT; ++i) sum[i] += x[k + i];
  }
  #pragma unroll
  for (int i = 0; i < COUNT; ++i) x[i] = sum[i];
}"""
_HALVES = '#include <mma.h>\nextern "C" __global__ void twice(half* x) { *x += *x; }'


@pytest.fixture
def nothing_loaded():
    yield _forget()
    _forget()


def _forget():
    for each in (cuda_compiler._nvrtc, cuda_compiler._hiprtc, cuda_compiler._header_folders):
        each.cache_clear()


def test_the_log_tells_of_registers_and_spills():
    few, many = (compile(_SUMS.replace("COUNT", count), "sm_80") for count in ("16", "100"))
    assert (few.spilled_bytes, few.stack_bytes) == (0, 0) and 16 < few.registers <= 64
    assert many.spilled_bytes > 0 and many.stack_bytes > 0


def test_the_headers_of_the_toolkit_are_found():
    assert b"\0twice\0" in compile(_HALVES, "sm_90").image


def test_a_product_and_a_sum_are_not_fused_unasked():
    source = 'extern "C" __global__ void f(float* x) { x[0] = x[1] * x[2] + x[3]; }'
    assert b"mul.rn.f32" in compile(source, "compute_80").image


@pytest.mark.parametrize("arch", ["sm_80", "gfx90a"])
def test_a_faulty_source_is_refused_in_the_compilers_words(arch):
    with pytest.raises(TVMError, match=rf"(?s)does not compile for {arch}.*error.*nonsense"):
        compile('extern "C" __global__ void f(int* x) { *x = nonsense; }', arch)


@pytest.mark.parametrize("arch", ["", "ampere", "sm_80 --help", "sm_10", "gfx1234"])
def test_an_unknown_architecture_is_refused(arch):
    with pytest.raises(TVMError, match="architecture"):
        compile("__global__ void f() {}", arch)


def test_hip_has_every_function_of_the_table():
    library = ctypes.CDLL("libamdhip64.so")
    runtime = [name for name, *_ in cuda_api.HIP_FUNCTIONS.values() if "rtc" not in name]
    assert [name for name in runtime if not hasattr(library, name)] == []


def _unloadable(*_):
    raise RuntimeError("no such library")


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    with pytest.raises(NoDevice, match=r"(?s)needs the package cuda.*tensormill\[cuda\]"):
        Cuda("cuda", 0)


def test_a_missing_driver_is_named(monkeypatch):
    monkeypatch.setattr("cuda.bindings.driver.cuInit", _unloadable)
    with pytest.raises(NoDevice, match=r"(?s)libcuda.so.1, cannot be loaded.*nvidia-smi"):
        Cuda("cuda", 0)


def test_a_missing_compiler_is_named(monkeypatch, nothing_loaded):
    monkeypatch.setattr("cuda.bindings.nvrtc.nvrtcVersion", _unloadable)
    with pytest.raises(NoDevice, match=r"(?s)needs NVRTC.*tensormill\[cuda\]"):
        compile("", "sm_80")


def test_missing_headers_are_named(monkeypatch, nothing_loaded):
    monkeypatch.setattr("cuda.pathfinder.find_nvidia_header_directory", lambda _: None)
    with pytest.raises(NoDevice, match=r"(?s)needs CUDA's headers.*tensormill\[cuda\]"):
        compile(_HALVES, "sm_80")


def test_a_missing_library_of_rocm_is_named():
    with pytest.raises(NoDevice, match=r"(?s)needs libno_such_hip.so.*ROCM_PATH"):
        cuda_api.AmdLibrary(("no_such_hip",), explain="hipGetErrorName")

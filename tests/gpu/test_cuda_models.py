"""Every kernel of two real models goes through the vendors' compilers. None is run here."""

import functools
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.hub import fetched
from support.stand_in.libraries import what_is_missing

import tensormill as tm
from benchmarks.models import CASES
from tensormill.base.host import usable_cores
from tensormill.runtime.gpu import cuda_compiler
from tensormill.runtime.gpu.driver import source_of

pytestmark = [pytest.mark.models, pytest.mark.gpu, pytest.mark.slow]
both_models = pytest.mark.parametrize("name", ["minilm", "resnet18"])


@functools.cache
def kernels_of(name, target):
    """One of those that differ only in name. MiniLM's batch and length stay open."""
    if missing := what_is_missing(target.split()[0]):
        pytest.skip(missing)
    kernels = tm.compile_model(fetched(CASES[name].path), target)._module.code.device.kernels
    distinct = {source_of([each]).replace(each.name, ""): each for each in kernels}
    assert sum("matmul" in each.name or "conv" in each.name for each in distinct.values()) > 4
    return list(distinct.values())


@both_models
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_nvrtc_keeps_every_value_in_a_register(name, arch):
    def bytes_in_memory(kernel):
        compiled = cuda_compiler.compile(source_of([kernel]), arch)
        return compiled.spilled_bytes + compiled.stack_bytes

    kernels = kernels_of(name, "cuda -arch=sm_80")
    with ThreadPoolExecutor(usable_cores()) as pool:
        sizes = dict(zip((each.name for each in kernels), pool.map(bytes_in_memory, kernels)))
    assert {name: size for name, size in sizes.items() if size} == {}


@both_models
def test_hiprtc_compiles_every_kernel(name):
    kernels, cores = kernels_of(name, "rocm -mcpu=gfx90a"), usable_cores()
    shares = [kernels[first::cores] for first in range(min(cores, len(kernels)))]
    images = b"".join(cuda_compiler.images([source_of(share) for share in shares], "gfx90a"))
    assert [each.name for each in kernels if f"{each.name}.kd".encode() not in images] == []

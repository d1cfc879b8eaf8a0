import platform

import pytest
from support.random_networks import check_random_network

AVX2 = "llvm -mcpu=haswell" if platform.machine() == "x86_64" else "llvm"


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.thinned
def test_a_random_network_agrees_with_onnxruntime(seed):
    check_random_network(seed, AVX2 if seed % 3 else "llvm")

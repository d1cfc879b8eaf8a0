import platform

import pytest
from support.random_graphs import check_random_graph

IS_X86 = platform.machine() == "x86_64"


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.thinned
def test_a_random_graph_agrees_with_onnxruntime(seed):
    check_random_graph(seed, "llvm -mcpu=nehalem" if seed % 4 == 0 and IS_X86 else "llvm")

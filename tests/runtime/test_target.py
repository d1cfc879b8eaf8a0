import pytest

import tensormill as tm
from tensormill.base.dtype import FLOAT32
from tensormill.base.host import host_cpu
from tensormill.target import Target


def test_plain_llvm_is_this_machine():
    assert Target("llvm") == Target(" LLVM  -mcpu=native") == Target(Target("llvm"))
    assert set(Target("llvm").features) <= host_cpu().features


@pytest.mark.parametrize(
    ("options", "lanes"),
    [
        ("-mtriple=x86_64-linux-gnu -mcpu=nehalem", 4),
        ("-mtriple=x86_64-linux-gnu -mcpu=haswell", 8),
        ("-mtriple=x86_64-linux-gnu -mcpu=skylake-avx512", 16),
        ("-mtriple=aarch64-linux-gnu", 4),
    ],
)
def test_the_cpu_decides_the_vector_width(options, lanes):
    assert Target(f"llvm {options}").vector_lanes(FLOAT32) == lanes


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("cuda", "'cuda' is a GPU"),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=haswel", "did you mean 'haswell'"),
        ("llvm -mtriple=sparc-linux-gnu", "cannot generate code for 'sparc-linux-gnu'"),
        ("llvm -fast", "cannot understand '-fast'"),
    ],
)
def test_a_wrong_target_is_refused_before_llvm_sees_it(description, message):
    with pytest.raises(tm.TVMError, match=message):
        Target(description)

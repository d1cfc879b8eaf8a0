from concurrent.futures import ThreadPoolExecutor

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
        ("nvptx", 'use "cuda"'),
        ("cuda -arch=80", 'must be like "sm_80"'),
        ("opencl -max_num_threads=0", "must be above 0"),
        ("nvidia/no-such-card", "unknown tag"),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=haswel", "did you mean 'haswell'"),
        ("llvm -mtriple=sparc-linux-gnu", "cannot generate code for 'sparc-linux-gnu'"),
        ("llvm -fast", "cannot understand '-fast'"),
        ("llvn", "did you mean 'llvm'"),
        ("llvm -mtriple=x86_64-linux-gnu -mattr=+avx3", "unknown CPU feature 'avx3'"),
        ("llvm -mtriple=aarch64-linux-gnu -mattr=+avx2", "unknown CPU feature 'avx2'"),
        ("llvm -mtriple=x86_64-linux-gnu -mattr=-sse2", "cannot do without 'sse2'"),
        ("llvm -opt-level=4", "from 0 to 3"),
        ("llvm -num-cores=1 -num-cores=2", "twice"),
        ("llvm -libs=cblas", "-libs is not supported"),
        ({"kind": "llvm", "numcores": 2}, "did you mean 'num-cores'"),
        ({"kind": "llvm", "mattr": 3}, "a list of names"),
        ({"mcpu": "haswell"}, "needs a name"),
        ('{"kind": ', "is not JSON"),
        (3.0, "not a float"),
    ],
)
def test_a_wrong_target_is_refused_before_llvm_sees_it(description, message):
    with pytest.raises(tm.TVMError, match=message):
        Target(description)


def test_a_string_a_dict_and_json_describe_the_same_target():
    target = Target("c -mtriple=x86_64-linux-gnu -mcpu=haswell -num-cores 4 -keys=mine,cpu", "llvm")
    config = {"kind": "c", "mtriple": "x86_64-linux-gnu", "mcpu": "haswell", "num-cores": 4}
    assert target == Target({**config, "keys": ["mine", "cpu"], "host": "llvm"})
    assert (target.kind.name, target.host.kind.name, target.mcpu) == ("c", "llvm", "haswell")
    assert (list(target.keys), target.attrs["num-cores"]) == (["mine", "cpu"], 4)
    assert Target('{"kind": "llvm"}') == Target.from_device(tm.cpu()) == Target.from_device("cpu:0")


@pytest.mark.parametrize(
    "description",
    [
        "llvm",
        "c -opt-level=1",
        "llvm -mtriple=aarch64-linux-gnu -device=arm_cpu -mattr=+v8.2a,+sve",
    ],
)
def test_a_target_is_made_again_from_its_text_or_its_dict(description):
    target = Target(description)
    assert Target(str(target)) == Target(target.export()) == target


def test_a_feature_brings_those_below_it_and_takes_those_above_it():
    added = Target("llvm -mtriple=x86_64-linux-gnu -mattr=+avx2")
    assert added.features == ("avx", "avx2", "sse3", "sse4.1", "sse4.2", "ssse3")
    removed = Target("llvm -mtriple=x86_64-linux-gnu -mcpu=znver4 -mattr=-avx")
    assert not [name for name in removed.features if "avx" in name or name == "fma"]


def test_the_current_target_is_the_innermost_of_this_thread():
    with Target("llvm") as outer:
        with pytest.raises(ZeroDivisionError), Target("c"):
            assert Target.current().kind.name == "c"
            raise ZeroDivisionError
        assert Target.current() is outer
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(Target.current).result() is None
    with pytest.raises(tm.TVMError, match="no target is in force"):
        Target.current(allow_none=False)

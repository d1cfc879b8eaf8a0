"""The arithmetic that Hexagon and Cortex-M lack, built here and held against this CPU's."""

import ctypes
import math
from importlib import resources

import numpy as np
import pytest
from support.deployment import assert_runs_right
from support.narrow_targets import under_qemu
from support.onnx_graphs import Fed

import tensormill as tm
from tensormill.base import toolchain

pytestmark = pytest.mark.toolchain

EDGES = [0.0, 5e-324, 1.5e-323, 2.2250738585072014e-308, 0.5, 1.0, 1 + 2**-52, 2 - 2**-52, 3.0]
EDGES += [1.7976931348623157e308, math.inf, math.nan]


@pytest.fixture(scope="module")
def helper(tmp_path_factory):
    folder, libraries = tmp_path_factory.mktemp("freestanding"), []
    source = resources.files("tensormill.deploy") / "c" / "freestanding.c"
    for family in ("__hexagon__", "__arm__"):
        flags = ["-O1", "-w", "-ffreestanding", f"-D{family}"]
        toolchain.link_shared(toolchain.compiler("a test"), folder / family, [source], flags)
        libraries.append(ctypes.CDLL(str(folder / family)))

    def find(name, result, *parameters):
        function = getattr(libraries["aeabi" in name], name)
        function.restype = np.ctypeslib.as_ctypes_type(result)
        function.argtypes = list(map(np.ctypeslib.as_ctypes_type, parameters))
        return lambda *arrays: np.array(list(map(function, *(x.tolist() for x in arrays))), result)

    return find


def of_any_length(dtype, seed, count=3000):
    rng, bits = np.random.default_rng(seed), np.iinfo(dtype).bits
    whole = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, count, dtype, endpoint=True)
    return whole >> rng.integers(0, bits, count).astype(dtype)


def pairs_of_doubles():
    rng, edges = np.random.default_rng(0), np.array([*EDGES, *(-x for x in EDGES)])
    any_bits = rng.integers(0, 2**64, (2, 6000), np.uint64).view(np.float64)
    any_bits[np.isnan(any_bits)] = math.nan
    # Short factors give ties, and these scales put their products among the subnormal numbers.
    short = rng.integers(1, 2**28, (2, 6000)) * 2.0 ** rng.integers(-570, -520, (2, 6000))
    return np.hstack([any_bits, short, np.reshape(np.meshgrid(edges, edges), (2, -1))])


def assert_same_floats(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(*(np.signbit(x[expected == 0]) for x in (actual, expected)))


@np.errstate(all="ignore")
def test_doubles_round_as_hardware_does(helper):
    a, b = pairs_of_doubles()
    assert_same_floats(helper("__hexagon_muldf3", *"ddd")(a, b), a * b)
    assert_same_floats(helper("__hexagon_divdf3", *"ddd")(a, b), a / b)
    assert_same_floats(helper("__hexagon_divdf3", *"ddd")(a, 1 / b), a / (1 / b))
    assert_same_floats(helper("sqrt", *"dd")(a), np.sqrt(a))
    singles = np.concatenate([of_any_length("uint32", 0).view("f"), np.float32(EDGES)])
    assert_same_floats(helper("__hexagon_sqrtf", *"ff")(singles), np.sqrt(singles))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_division_truncates(helper, dtype):
    a, b = of_any_length(dtype, 1), of_any_length(dtype, 2)
    b[(b == 0) | (b == -1)] = 7
    sign, width = "u" * dtype.startswith("u"), "si3" if "32" in dtype else "di3"
    remainder = np.fmod(a, b)
    for name, expected in (("mod", remainder), ("div", (a - remainder) // b)):
        actual = helper(f"__hexagon_{sign}{name}{width}", dtype, dtype, dtype)(a, b)
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("dtype", "sign"), [("int64", ""), ("uint64", "u")])
def test_long_integers_and_floats_convert(helper, dtype, sign):
    near_ties = [2**62 + 2**38 + step for step in (-1, 0, 1)]
    whole = np.concatenate([of_any_length(dtype, 3), np.array(near_ties, dtype)])
    assert_same_floats(helper(f"__aeabi_{sign}l2f", "f", dtype)(whole), whole.astype("f"))
    reals = whole.astype("f") / 3
    actual = helper(f"__aeabi_f2{sign}lz", dtype, "f")(reals)
    np.testing.assert_array_equal(actual, reals.astype(dtype))


def test_a_cortex_m4_divides_and_converts_long_integers_with_no_library(tmp_path):
    g = Fed()
    a, b = (g.given(of_any_length("int64", seed, 64) >> 2 * seed | 3) for seed in (1, 2))
    reals = g.Cast(a, to=1)
    proto = g.model(g.Div(a, b), g.Mod(a, b), reals, g.Cast(g.Floor(g.Mul(reals, 0.3)), to=7))
    model = tm.compile_model(proto, "llvm -mcpu=cortex-m4")
    assert_runs_right(under_qemu(model, tmp_path, cpu="cortex-m4"), model, proto, g.feeds)

"""Libraries for Hexagon, linked with no C library and run by QEMU."""

import numpy as np
import pytest
from support import narrow_targets
from support.deployment import (
    assert_runs_right,
    convolutional_network,
    run_driver,
    transformer_block,
)
from support.narrow_targets import under_qemu
from support.onnx_graphs import Fed

import tensormill as tm

pytestmark = pytest.mark.toolchain


def check(folder, proto, *all_feeds, target="hexagon", name="libnet.a"):
    model = tm.compile_model(proto, target)
    assert_runs_right(under_qemu(model, folder, name), model, proto, *all_feeds)
    return model


def test_a_convolutional_network_runs_from_an_object_file(tmp_path):
    check(tmp_path, *convolutional_network(), name="net.o")


@pytest.mark.slow
@pytest.mark.parametrize("network", [transformer_block, narrow_targets.growing_loop])
def test_a_network_runs_from_an_archive(tmp_path, network):
    check(tmp_path, *network())


@pytest.mark.parametrize("has_hvx", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_integer_products_use_hvx_if_they_may(tmp_path, has_hvx):
    target = "hexagon" if has_hvx else "hexagon -mattr=-hvx"
    model = check(tmp_path, *narrow_targets.quantized_network(), target=target)
    words = np.concatenate([np.frombuffer(x, "<u4", len(x) // 4) for x in model.code.objects])
    is_vrmpy = words & 0xFFE020E0 == 0x1C002040  # Vx.w += vrmpy(Vu.ub, Vv.b)
    assert is_vrmpy.any() == has_hvx


@pytest.mark.slow
def test_a_failed_check_is_reported_and_the_model_runs_again(tmp_path):
    model = tm.compile_model(narrow_targets.checked_lookup(), "hexagon")
    narrow_targets.assert_failures_are_reported(under_qemu(model, tmp_path), model)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
def test_rounding_and_roots_need_no_libm_and_clipping_keeps_nan(tmp_path, dtype):
    g, whole = Fed(), 2.0 ** np.finfo(dtype).nmant
    edges = [0, 0.3, 0.5, 0.7, 1.5, 2.5, whole - 0.5, whole + 1, 1e30, np.inf, np.nan]
    numbers = np.array([*edges, *(-np.array(edges)), *g.normal(40) * 9], dtype)
    x = g.given(numbers)
    clipped = g.Clip(x, np.array(-1, dtype), np.array(2, dtype))
    proto = g.model(g.Floor(x), g.Ceil(x), g.Round(x), g.Sqrt(x), clipped)
    model = tm.compile_model(proto, "hexagon")
    (outputs,) = run_driver(under_qemu(model, tmp_path), model, g.feeds)
    with np.errstate(invalid="ignore"):
        functions = np.floor, np.ceil, np.rint, np.sqrt, lambda x: x.clip(-1, 2)
        expected = np.array([f(numbers) for f in functions])
    np.testing.assert_array_equal(outputs, expected)
    np.testing.assert_array_equal(*(np.signbit(x)[expected == 0] for x in (outputs, expected)))

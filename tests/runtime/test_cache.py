import threading

import numpy as np
import onnx
import pytest
from support.onnx_graphs import Graph

import tensormill as tm
from tensormill.base import cache_folder
from tensormill.driver import kernels
from tensormill.ir.instrument import PassTimingInstrument
from tensormill.ir.transform import PassContext

X = np.random.default_rng(1).standard_normal((3, 8), "float32")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORMILL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiled(monkeypatch):
    """The symbols of the kernels that this process compiles."""
    symbols, compile_kernel = [], kernels.compile_kernel

    def recording(symbol, *args):
        symbols.append(symbol)
        return compile_kernel(symbol, *args)

    monkeypatch.setattr(kernels, "compile_kernel", recording)
    return symbols


def layers(seed=0, scale=2.0):
    """Two layers of one shape, and the result for X."""
    g = Graph(seed=seed)
    value, expected = g.input("x", ["n", 8]), X
    for weights in (g.normal(8, 8), g.normal(8, 8)):
        value = g.Mul(g.Relu(g.MatMul(value, weights)), scale)
        expected = np.maximum(expected @ weights, 0) * scale
    return g.model(value), expected


def assert_compiles_right(source, expected, **options):
    (actual,) = tm.compile_model(source, **options).run({"x": X}).values()
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def test_a_kernel_is_compiled_once_whatever_its_weights(compiled, folder):
    for seed in (0, 0, 1):
        assert_compiles_right(*layers(seed))
    assert len(compiled) == 1
    assert len(list(folder.glob("models/*"))) == 2
    assert folder.stat().st_mode & 0o077 == 0


def test_whatever_changes_the_code_changes_the_key(compiled, monkeypatch):
    assert_compiles_right(*layers())
    assert_compiles_right(*layers(scale=3.0))
    assert_compiles_right(*layers(), shapes={"x": (3, 8)})
    with PassContext(disabled_pass=["tir.FuseMultiplyAdd"]):
        assert_compiles_right(*layers())
    monkeypatch.setattr(cache_folder, "compiler_digest", lambda: "edited")
    assert_compiles_right(*layers())
    assert len(set(compiled)) == 5


def test_changed_external_data_is_noticed(tmp_path):
    for seed in (0, 1):
        proto, expected = layers(seed)
        (tmp_path / "weights").unlink(missing_ok=True)
        onnx.save(
            proto,
            tmp_path / "m.onnx",
            save_as_external_data=True,
            location="weights",
            size_threshold=0,
        )
        assert_compiles_right(tmp_path / "m.onnx", expected)


def test_instruments_always_see_the_passes():
    assert_compiles_right(*layers())
    with PassContext(instruments=[timer := PassTimingInstrument()]):
        assert_compiles_right(*layers())
    assert {"FuseOps", "ApplyDefaultSchedule", "tir.VectorizeLoop"} <= timer.seconds.keys()


def test_a_damaged_cache_heals(folder, compiled):
    assert_compiles_right(*layers())
    for entry in folder.glob("*/*"):
        entry.write_bytes(entry.read_bytes()[:-9])
    for _ in range(2):
        assert_compiles_right(*layers())
    assert len(compiled) == 2


def test_a_cache_that_cannot_be_written_only_warns(folder):
    folder.write_text("a file, where the folder should be")
    with pytest.warns(UserWarning, match="cannot write to the compile cache"):
        assert_compiles_right(*layers())


def test_old_models_make_room(folder, monkeypatch):
    assert_compiles_right(*layers(0))
    (first,) = folder.glob("models/*")
    monkeypatch.setenv("TENSORMILL_CACHE_SIZE", f"models={first.stat().st_size * 3 // 2}")
    assert_compiles_right(*layers(1))
    (kept,) = folder.glob("models/*")
    assert kept != first


def test_many_kernels_are_shared_with_worker_processes(compiled, monkeypatch):
    monkeypatch.setattr(kernels, "usable_cores", lambda: 2)
    g = Graph()
    value, expected = g.input("x", [3, 8]), X
    for width in range(9, 23):
        weights = g.normal(expected.shape[1], width) / 3
        value, expected = g.MatMul(value, weights), expected @ weights
    reports, is_sent, job_of = [], threading.Event(), kernels.to_table

    def progress(done, total):  # this process could finish before a worker has started
        reports.append((done, total))
        assert not done or is_sent.wait(60)

    monkeypatch.setattr(kernels, "to_table", lambda func: is_sent.set() or job_of(func))
    assert_compiles_right(g.model(value), expected, progress=progress)
    assert reports == [(done, 14) for done in range(15)]
    assert len(compiled) < 14

"""A kill, a full disk or Ctrl-C at every step of writing harms no file, and leaves none."""

import resource
import shutil
import tempfile
import warnings

import numpy as np
import pytest
from support import mishaps
from support.measuring import product
from support.mishaps import DONE, KILLED, REFUSED, at_every_step, in_child, limited
from support.onnx_graphs import Graph
from tensormill.meta_schedule.database import JSONDatabase, TuningRecord

import tensormill as tm
from tensormill.base.cache_folder import KERNELS
from tensormill.base.files import writing
from tensormill.base.temporary import temporary_folder
from tensormill.meta_schedule.cost_model import RandomModel

X = np.arange(-4, 4, dtype="float32")
STRIKES = {
    mishaps.kill: {KILLED},
    mishaps.no_space: {DONE, REFUSED},
    mishaps.ctrl_c: {REFUSED},
}
every_strike = pytest.mark.parametrize("strike", STRIKES, ids=lambda strike: strike.__name__)


def adding(amount):
    g = Graph()
    return g.model(g.Add(g.input("x", [8]), np.full(8, amount, "float32")))


def require_adds(model, amount):
    (result,) = model.run({"x": X}).values()
    np.testing.assert_array_equal(result, X + amount)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name[0] != "."}


def left_overs(folder):
    return list(folder.rglob("*.partial"))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in ("out", "temporary"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    return tmp_path / "out"


def _model(amount):
    return tm.compile_model(adding(amount), threads=1)


def _parameters(amount):
    return lambda path: tm.runtime.save_param_dict_to_file({"w": X + amount}, path)


WRITERS = {
    "net.mill": lambda n: _model(n).save,
    "net.params": _parameters,
    "cost.json": lambda n: RandomModel(seed=n).save,
    "net.a": lambda n: _model(n).export_library,
    "kernel.tar": lambda n: tm.build(product(n, 2, 2)).export_library,
    "kernel.so": lambda n: tm.build(product(n, 2, 2)).export_library,
    "libnet.so": lambda n: _model(n).export_library,
    "net": lambda n: tm.compile_model(adding(n), "c").export_library,
}
QUICK = ("net.mill", "net.params", "cost.json")
every_writer = pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in WRITERS],
)


def earlier_and_later(name, folder):
    """The job that writes the later files, the folder of the files, and both versions."""
    earlier, later = (WRITERS[name](n) for n in (1, 2))
    earlier(folder / name)
    inner = folder / name if (folder / name).is_dir() else folder
    return lambda: later(folder / name), inner, contents(inner)


def restore(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)


@every_strike
@every_writer
def test_a_file_is_the_earlier_one_or_the_whole_new_one(name, strike, folder):
    write, inner, old = earlier_and_later(name, folder)
    write()
    new = contents(inner)
    assert new != old
    restore(inner, old)
    for status in at_every_step(write, strike):
        assert status in STRIKES[strike]
        now = contents(inner)
        assert now.keys() == old.keys()
        for each, content in now.items():
            # An archive holds the time of day, so only its length can be compared.
            is_new = content == new[each] or abs(len(content) - len(new[each])) < 9 * (
                "tar" in name
            )
            assert is_new or (content == old[each] and status != DONE)
        restore(inner, old)
    assert not left_overs(folder.parent)


@pytest.mark.parametrize(
    "name", [*QUICK, "libnet.so", pytest.param("kernel.so", marks=pytest.mark.slow)]
)
def test_a_full_disk_is_an_error_that_leaves_all_as_it_was(name, folder):
    write, inner, old = earlier_and_later(name, folder)
    size = len(old[name])
    for room in (0, 1, size // 2, size - 40):
        assert in_child(write, limited(resource.RLIMIT_FSIZE, max(room, 0))) == REFUSED
        assert contents(inner) == old and not left_overs(folder.parent)


@every_strike
def test_an_entry_of_the_cache_is_whole_or_missing(strike, folder, monkeypatch):
    monkeypatch.setenv("TENSORMILL_CACHE_DIR", str(folder))
    for status in at_every_step(lambda: KERNELS.write_bytes("key", b"code"), strike):
        assert status in STRIKES[strike] and KERNELS.read_bytes("key") in (None, b"code")
        KERNELS.write_bytes("key", b"code")
        assert KERNELS.read_bytes("key") == b"code" and not left_overs(folder)
        shutil.rmtree(folder)


@pytest.mark.slow
@every_strike
def test_the_cache_is_sound_wherever_a_compile_ends(strike, folder, monkeypatch):
    _model(3)  # the imports are done once, before the forks
    monkeypatch.setenv("TENSORMILL_CACHE_DIR", str(folder))
    for status in at_every_step(lambda: require_adds(_model(3), 3), strike):
        assert status in STRIKES[strike]
        require_adds(_model(3), 3)
        assert not left_overs(folder.parent)
        shutil.rmtree(folder)


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_compiling_on_a_full_disk(target, folder, monkeypatch):
    monkeypatch.setenv("TENSORMILL_CACHE_DIR", str(folder))

    def job():
        require_adds(tm.compile_model(adding(5), target), 5)

    status = in_child(job, limited(resource.RLIMIT_FSIZE, 100))
    assert status == (DONE if target == "llvm" else REFUSED)  # a C compiler needs files
    assert not [path for path in folder.parent.rglob("*") if path.is_file()]


@every_strike
def test_a_tuning_database_keeps_its_records(strike, folder):
    func, target = product(2, 2, 2), tm.target.Target("llvm")

    def commit(seconds):
        database = JSONDatabase(work_dir=folder)
        workload = database.commit_workload(tm.IRModule({"main": func}))
        trace = tm.tir.Schedule(func).trace
        database.commit_tuning_record(TuningRecord(trace, workload, [seconds], target))

    def times():
        with warnings.catch_warnings(action="error"):
            records = JSONDatabase(work_dir=folder).get_all_tuning_records()
        return [float(record.run_secs[0]) for record in records]

    commit(1.0)
    old = contents(folder)
    for status in at_every_step(lambda: commit(2.0), strike):
        assert status in STRIKES[strike]
        assert times() == [1.0, 2.0] or (times() == [1.0] and status != DONE)
        restore(folder, old)


def test_a_sweep_spares_what_is_in_use_and_what_is_not_ours(folder):
    for name in (".notes.partial", "tensormill-0123456789abcdef.partial"):
        (folder / name).write_text("mine")
    with writing(folder / "a") as first, temporary_folder() as held:
        first.write(b"first")
        with writing(folder / "b"), temporary_folder():
            assert held.is_dir()
    assert (folder / "a").read_bytes() == b"first"
    assert len(list(folder.iterdir())) == 4


def test_a_replaced_file_keeps_its_permissions(folder):
    (path := folder / "secret").touch(0o600)
    with writing(path) as file:
        file.write(b"new")
    assert path.stat().st_mode & 0o777 == 0o600

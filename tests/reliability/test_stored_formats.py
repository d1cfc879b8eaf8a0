"""Every file in `stored` must open, for good. docs/formats.md says what a change must do."""

import json
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensormill as tm
from tensormill import ir, meta_schedule, relax, runtime, te, tir
from tensormill.classic import autotvm, param_dict
from tensormill.ir import json_format
from tensormill.runtime import abi, library_file, mill_file
from tensormill.schedule.database import json_database

STORED = Path(__file__).with_name("stored")
RELEASES = sorted(path for path in STORED.glob("[0-9]*") if path.is_dir())
BASELINE = tm.target.Target("llvm -mtriple=x86_64-linux-gnu -mcpu=x86-64 -num-cores=2")

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
pytestmark = pytest.mark.filterwarnings("error::tensormill.schedule.database.TuningWarning")


@each_release
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the files hold code for x86-64")
@pytest.mark.parametrize("first", ["old", "new", pytest.param("opencl", marks=pytest.mark.gpu)])
def test_native_code_runs(release, first):
    command = [sys.executable, STORED / "run_code.py", release, first]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


@each_release
def test_the_code_needs_nothing_of_the_cpu(release):
    manifests = [mill_file.read_manifest(path) for path in release.glob("*.mill")]
    manifests += [library_file.read(path.read_bytes(), path)[0] for path in release.glob("*.so")]
    assert {tuple(each["cpu_features"]) for each in manifests} == {BASELINE.features}


@each_release
def test_saved_ir_keeps_its_meaning(release):
    mod, x = ir.load_json((release / "module.json").read_text()), np.arange(4, dtype="float32")
    values, total = relax.evaluate(mod, x, np.array(True))
    assert (values.tolist(), total) == ([1, 4, 8, 14], 27)
    assert relax.evaluate(mod, x, np.array(False))[1] == -12


@each_release
def test_parameters_keep_their_values(release):
    tensors = runtime.load_param_dict_from_file(release / "weights.params")
    assert {name: (x.dtype, x.numpy().tolist()) for name, x in tensors.items()} == {
        "weight": ("float16", [[0, 1, 2], [3, 4, 5]]),
        "größe": ("int64", -7),
    }


@each_release
def test_a_tuning_database_still_schedules_its_kernel(release):
    a, k = te.placeholder((4, 8), name="A"), te.reduce_axis((0, 8), "k")
    func = te.create_prim_func([a, te.compute((4,), lambda i: te.sum(a[i, k], k), "sums")])
    path = release / "database.jsonl"
    database = meta_schedule.database.JSONDatabase(path, path, allow_missing=False)
    assert database.query_choice("question", BASELINE) == 2
    assert database.query_tuning_record(func, BASELINE).run_secs == [0.25]
    sch = database.query_schedule(func, BASELINE)
    assert [loop.extent.value for loop in ir.walk(sch.func, tir.For)] == [4, 2, 4]


@each_release
def test_a_log_of_autotvm_gives_its_configuration(release):
    with autotvm.apply_history_best(release / "autotvm.jsonl") as history:
        assert history.query(BASELINE, ("stored/row_sums",))["tile"].size == [-1, 4]


def test_the_versions_that_are_written_today_have_their_files():
    def versions_in(release):
        def number(name, at):
            content = (release / name).read_bytes()
            return int.from_bytes(content[at(content) :][:4], "little")

        return (
            mill_file.read_manifest(release / "model.mill")["abi_version"],
            number("model.mill", lambda _: 8),
            number("library.so", lambda content: content.find(library_file.MAGIC) + 16),
            number("weights.params", lambda _: 8),
            json.loads((release / "module.json").read_text())["version"],
            json.loads((release / "autotvm.jsonl").read_text().split("\n")[0])["tensormill-tuning"],
        )

    formats = mill_file, library_file, param_dict, json_format, json_database
    today = (abi.ABI_VERSION, *(each.FORMAT_VERSION for each in formats))
    assert today in map(versions_in, RELEASES), "run tests/reliability/stored/make.py"

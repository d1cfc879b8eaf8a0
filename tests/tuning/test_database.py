import json
import subprocess
import sys

import numpy as np
import pytest

import tensormill as tm
from tensormill import meta_schedule as ms
from tensormill import te, tir
from tensormill.schedule.database import (
    TuningRecord,
    TuningWarning,
    Workload,
    journal,
    open_database,
)
from tensormill.target import Target

TARGET = Target("llvm")


def doubling(name="B", size=24):
    a = te.placeholder((size,), name="A")
    return te.create_prim_func([a, te.compute((size,), lambda i: a[i] * 2, name=name)])


def split_by(factor, seconds, name="B", target=TARGET, **options):
    sch = tir.Schedule(func := doubling(name))
    sch.split(*sch.get_loops(name), [None, factor])
    return TuningRecord(sch.trace, Workload(func), [seconds], target, **options)


def factor_in(database, func=None):
    sch = database.query_schedule(func or doubling(), TARGET)
    (block,) = sch.get_child_blocks(sch.get_block("root"))
    return int(sch.get(sch.get_loops(block)[-1]).extent)


@pytest.fixture
def path(tmp_path):
    database = open_database(tmp_path / "tuning.jsonl", create=True)
    database.commit_tuning_record(split_by(2, 2.0))
    database.commit_tuning_record(split_by(4, 1.0))
    return tmp_path / "tuning.jsonl"


def test_times_read_as_floats_and_as_tvms_constants(path):
    records = open_database(path).get_all_tuning_records()
    assert [(x, x.value) for each in records for x in each.run_secs] == [(2, 2), (1, 1)]


def test_a_search_is_refused_a_read_only_database_at_once(path, monkeypatch):
    def read_only(name, mode, **options):  # a file's mode would not stop root
        if mode != "rb":
            raise PermissionError(13, "Permission denied")
        return open(name, mode, **options)

    monkeypatch.setattr(journal, "open", read_only, raising=False)
    assert factor_in(open_database(path)) == 4
    with pytest.raises(tm.TVMError, match=r"cannot write .*Permission denied"):
        open_database(path, create=True)


def test_a_record_serves_a_kernel_with_other_names(path):
    func = doubling("other").with_attr("global_symbol", "twice")
    assert factor_in(open_database(path), func) == 4
    x, y = np.arange(24, dtype="float32"), np.zeros(24, "float32")
    tm.build(open_database(path).query_ir_module(func, TARGET))["twice"](x, y)
    np.testing.assert_array_equal(y, 2 * x)
    assert open_database(path).query_tuning_record(doubling(size=25), TARGET) is None


def test_each_trace_keeps_the_names_that_it_was_made_with(path):
    open_database(path).commit_tuning_record(split_by(6, 0.5, "other"))
    assert factor_in(open_database(path)) == 6


def test_the_last_choice_beats_lucky_trials_and_earlier_choices():
    database = ms.database.MemoryDatabase()
    database.commit_tuning_record(split_by(2, 1.0, role="trial"))
    assert factor_in(database) == 2
    database.commit_tuning_record(split_by(3, 2.0, role="chosen"))
    database.commit_tuning_record(split_by(4, 3.0, role="chosen"))
    database.commit_tuning_record(split_by(6, 0.1, role="trial"))
    database.commit_tuning_record(split_by(8, 0.1, error="it is wrong"))
    assert factor_in(database) == 4
    assert [each.seconds for each in database.get_top_k(Workload(doubling()), 2)] == [0.1, 1.0]
    database.commit_tuning_record(split_by(12, 2.5))
    assert factor_in(database) == 12


def test_records_for_another_target_are_skipped_with_a_warning(path):
    for other in (Target("opencl"), Target(f"llvm -num-cores={TARGET.cores + 1}")):
        with pytest.warns(TuningWarning, match="another target"):
            assert open_database(path).query_tuning_record(doubling(), other) is None
    same = Target(f"llvm -num-cores={TARGET.cores}")
    assert open_database(path).query_tuning_record(doubling(), same).seconds == 1.0


def test_a_cut_off_record_is_skipped_and_does_not_spoil_the_next(path):
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.warns(TuningWarning, match="line 3.*cut off"):
        database = open_database(path)
    assert factor_in(database) == 2
    database.commit_tuning_record(split_by(8, 0.5))
    with pytest.warns(TuningWarning, match="line 3"):
        assert factor_in(open_database(path)) == 8


def test_a_file_of_something_else_is_refused_and_left_alone(tmp_path):
    (model := tmp_path / "model.onnx").write_bytes(b"\x08\x09\n\x12pytorch")
    with pytest.raises(tm.TVMError, match=r"model\.onnx is not a file of the format"):
        open_database(model, create=True)
    assert model.read_bytes() == b"\x08\x09\n\x12pytorch"
    with pytest.raises(tm.TVMError, match=r"cannot read .*missing"):
        open_database(tmp_path / "missing")


def test_a_later_version_is_refused_and_lines_of_tvm_are_recognised(path):
    lines = path.read_text()
    path.write_text(lines + '[0,[[[],[]],[0.1],{"kind":"llvm"},[]]]\n')
    with pytest.warns(TuningWarning, match="Apache TVM wrote it"):
        assert len(open_database(path)) == 2
    path.write_text(lines + '{"tensormill-tuning":99}\n')
    with pytest.raises(tm.TVMError, match=r"line 4 .* version 99"):
        open_database(path)


def test_a_trace_runs_only_steps_and_links_no_code(path):
    record = json.loads(path.read_text().splitlines()[-1]) | {"run_secs": [0.1]}
    linking = [[["Annotate", ["B", "pragma_import_llvm", "x.ll"], {}, None]], []]
    calling = [[["Show", [], {}, None]], []]
    with path.open("a") as file:
        for trace in (linking, calling):
            print(json.dumps(record | {"trace": trace}), file=file)
    with pytest.warns(TuningWarning, match="line 4: its trace would link code"):
        database = open_database(path)
    with pytest.raises(tm.TVMError, match="'show' is not a step"):
        factor_in(database)


def test_two_writers_lose_nothing(path):
    program = (
        "import sys; from tensormill.schedule.database import open_database\n"
        "d = open_database(sys.argv[1]); r = d.get_all_tuning_records()[0]\n"
        "print(flush=True); input()\n"
        "for n in range(200): r.origin = [sys.argv[2], n, 'x' * 9000]; d.commit_tuning_record(r)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", program, path, x], **pipes) for x in "ab"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n"), writer.stdin.flush()
    for writer in writers:
        writer.communicate()
    found = {tuple(x.origin[:2]) for x in open_database(path).get_all_tuning_records()[2:]}
    assert found == {(name, n) for name in "ab" for n in range(200)}


def test_choices_are_kept_replaced_and_pruned(path, tmp_path):
    database = open_database(path)
    for key, value in [("tile", 2), ("tile", 4), ("width", 8), ("width", None)]:
        database.commit_choice(key, TARGET, value)
    open_database(path).dump_pruned(ms.database.JSONDatabase(work_dir=tmp_path / "pruned"))
    pruned = open_database(tmp_path / "pruned")
    assert (len(pruned), factor_in(pruned), pruned.choices(TARGET)) == (1, 4, {"tile": 4})
    assert pruned.query_choice("tile", Target("opencl")) is None


def test_unions_and_functions_answer_queries(path):
    def by_hand(sch):
        sch.split(*sch.get_loops("B"), [None, 3])
        return sch.mod.attrs["task_name"] == "main"

    stored, written = open_database(path), ms.database.create(by_hand)
    assert factor_in(ms.database.OrderedUnionDatabase(written, stored)) == 3
    assert factor_in(ms.database.UnionDatabase(written, stored)) == 4
    assert written.query_schedule(doubling(), TARGET, "other") is None


def test_a_stored_kernel_keeps_the_kinds_of_its_loops():
    sch = tir.Schedule(doubling())
    sch.parallel(*sch.get_loops("B"))
    loaded = Workload.from_json(Workload(sch.mod).as_json())
    assert loaded == Workload(sch.mod)
    assert loaded.func.body.block.body.kind is tir.ForKind.PARALLEL


def test_the_fingerprint_changes_only_with_what_a_compile_would_use(path):
    database = open_database(path)
    first = database.fingerprint(TARGET)
    database.commit_tuning_record(split_by(6, 0.1, role="trial"))
    assert open_database(path).fingerprint(TARGET) == first
    database.commit_tuning_record(split_by(6, 0.1, role="chosen"))
    second = database.fingerprint(TARGET)
    database.commit_choice("tile", TARGET, 2)
    assert len({first, second, database.fingerprint(TARGET)}) == 3

"""Saved IR, tuning records and parameters."""

import json
import re
import struct
import zlib
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from fuzz.files.edits import edit_bytes, edit_json
from fuzz.files.format import Format
from fuzz.files.onnx_models import small_network
from fuzz.files.scripts import SCRIPTS
from fuzz.files.uses import use_ir
from fuzz.fuzzer import Wrong
from tensormill import ir, te, tir
from tensormill.classic import auto_scheduler, autotvm
from tensormill.classic.param_dict import load_param_dict, save_param_dict
from tensormill.frontend.onnx import from_onnx
from tensormill.schedule.database import TuningRecord, Workload, open_database
from tensormill.schedule.database.json_database import journal_at, whole_entry
from tensormill.script import from_source
from tensormill.target import Target

_TARGET = Target("llvm -mcpu=haswell -num-cores=2")


def _steady(text: str) -> bytes:
    """Without the numbers of blocks, which each process draws anew."""
    return re.sub(r', ?"uid": ?\d+', "", text).encode()


class SavedIr(Format):
    most_edits = 2

    @cached_property
    def originals(self) -> list[bytes]:
        read = [*map(from_source, SCRIPTS), from_onnx(small_network())]
        documents = [json.loads(ir.save_json(each)) for each in read]
        for row in (row for document in documents for row in document["nodes"][:-3]):
            row.pop("span", None)  # or most edits would land in one
        return [_steady(json.dumps(document)) for document in documents]

    def edited(self, content: bytes, random: Random) -> bytes:
        return edit_json(content, random)

    def use(self, content: bytes, original: int, folder: Path) -> None:
        use_ir(ir.load_json(content.decode(errors="surrogateescape")))


def _record(origin: Any = None) -> TuningRecord:
    a, k = te.placeholder((4, 8), name="A"), te.reduce_axis((0, 8), "k")
    sums = te.compute((4,), lambda i: te.sum(a[i, k], k), "sums")
    sch = tir.Schedule(func := te.create_prim_func([a, sums]), seed=0)
    rows, columns = sch.get_loops(block := sch.get_block("sums"))
    if origin is None:
        outer, _ = sch.split(columns, sch.sample_perfect_tile(columns, 2, decision=[2, 4]))
        steps = sch.sample_categorical([0, 16], [0.5, 0.5], decision=1)
        sch.annotate(outer, "pragma_auto_unroll_max_step", steps * 2)
        sch.transform_layout(block, ("read", 0), lambda i, j: (j, i))
    elif not origin:
        copy = sch.cache_read(block, 0, "local")
        sch.compute_at(copy, rows, preserve_unit_loops=True, index=-1)
        sch.storage_align(copy, 0, 0, 8, 1)
        sch.set_scope(copy, 0, "global")
        outer, inner = sch.split(columns, [None, 4])
        sch.reorder(inner, outer)
        sch.decompose_reduction(block, inner)
        sch.unroll(sch.fuse(inner, outer))
    sch.parallel(rows)
    return TuningRecord(sch.trace, Workload(func), [1e-6], _TARGET, role="chosen", origin=origin)


class TuningFiles(Format):
    """Two databases, a log of AutoTVM and one of auto_scheduler."""

    most_edits = 2

    @cached_property
    def originals(self) -> list[bytes]:
        databases = [
            [
                {"kind": "workload", "workload": "w", "ir": record.workload.as_json()},
                {"kind": "record", "workload": "w", **record.as_json()},
                {"kind": "choice", "key": "k", "value": 2, "target": _TARGET.export()},
            ]
            for record in (_record(), _record({}))
        ]
        config = {"index": 1, "code_hash": None, "entity": [["tile", "sp", [-1, 2]]]}
        labels = {"autotvm": {"template": ["sums", 4], "config": config}}, {"auto_scheduler": "[]"}
        logs = ([whole_entry(_record({**label, "timestamp": 1.5}))] for label in labels)
        files = [*databases, *logs]
        return [_steady("\n".join(map(journal_at("").line_of, file))) for file in files]

    def edited(self, content: bytes, random: Random) -> bytes:
        lines = content.split(b"\n")
        at = random.choice([*range(len(lines)), len(lines) // 2, len(lines) // 2])
        lines[at] = edit_json(lines[at], random)
        return b"\n".join(lines)

    def use(self, content: bytes, original: int, folder: Path) -> None:
        (path := folder / "tuning.jsonl").write_bytes(content)
        database = open_database(path)
        database.fingerprint(_TARGET)
        for record in database.get_all_tuning_records():
            database.query_schedule(record.workload.func, record.target)
            str(record.trace)
        if original == 2:
            for given, _ in autotvm.record.load_from_file(path):
                repr(given), given.config.get_flatten_feature()
                autotvm.apply_history_best(path).query(_TARGET, given.task.workload)
        elif original == 3:
            list(auto_scheduler.load_records(path))
            auto_scheduler.ApplyHistoryBest(path)


class Parameters(Format):
    """With the checksum as it falls, with it mended, and in TVM's format, which has none."""

    _ARRAYS = (np.arange(6, dtype="float32").reshape(2, 3), np.array(True), np.zeros((0, 2), "i1"))
    _HEADER = 16

    @cached_property
    def originals(self) -> list[bytes]:
        saved = bytes(save_param_dict(dict(zip(("weight", "é", ""), self._ARRAYS))))
        return [saved, saved, saved[self._HEADER :]]

    def edited(self, content: bytes, random: Random) -> bytes:
        return edit_bytes(content, random)

    def use(self, content: bytes, original: int, folder: Path) -> None:
        if original == 1:
            rest = content[self._HEADER :]
            content = content[: self._HEADER - 4] + struct.pack("<I", zlib.crc32(rest)) + rest
        arrays = {name: tensor.numpy() for name, tensor in load_param_dict(content).items()}
        if original == 0 and save_param_dict(arrays) != self.originals[0]:
            raise Wrong("damaged parameters passed their checksum")

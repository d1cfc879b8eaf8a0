"""Reading and pruning logs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tensormill.classic.absent import absent
from tensormill.classic.autotvm.measure import MeasureInput, MeasureResult, pair_of
from tensormill.classic.autotvm.task.dispatcher import DOOR
from tensormill.classic.tuning import logs

_WHOLE_FILES = "a line needs the rest of its log: use callback.log_to_file and load_from_file"
encode = absent("autotvm.record.encode", _WHOLE_FILES)
decode = absent("autotvm.record.decode", _WHOLE_FILES)


def load_from_file(filepath: Any) -> Iterator[tuple[MeasureInput, MeasureResult]]:
    return map(pair_of, logs.trials_among(logs.records_in(filepath), DOOR))


load_from_buffer = load_from_file
pick_best = logs.keep_fastest

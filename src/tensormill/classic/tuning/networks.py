"""The kernels that `relay.build` makes of a network."""

from __future__ import annotations

from typing import Any

from tensormill.classic.relay.build_module import build_context, one_target, relax_module
from tensormill.ir import walk
from tensormill.meta_schedule.extracted_task import ExtractedTask
from tensormill.meta_schedule.relax_integration import extract_tasks
from tensormill.tir import Block


def kernels_of(mod: Any, params: Any, target: Any, target_host: Any) -> list[ExtractedTask]:
    """Those of known size: the classic APIs have no way to name one for an open dimension."""
    with build_context():
        tasks = extract_tasks(relax_module(mod, params), one_target(target, target_host))
    return [task for task in tasks if not task.open_dimensions]


def has_reduction(task: ExtractedTask) -> bool:
    return any(axis.is_reduction for block in walk(task.func, Block) for axis in block.iter_vars)

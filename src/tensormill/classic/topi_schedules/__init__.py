"""TOPI's schedules: `topi.generic`, `topi.x86`, `topi.cuda` and their kin.

There is no schedule for each operator here. Every `schedule_*` gives one that the default rules
complete, and a target's own version of an operator is the one definition in `topi.nn`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensormill import topi
from tensormill.base.aliases import MissingName
from tensormill.classic.absent import absent
from tensormill.classic.te_schedule import Schedule, default_schedule
from tensormill.classic.te_schedule.stages import Operations
from tensormill.target import Target
from tensormill.te import ComputeOp, Operation


def names_for(kind: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module of schedules for this kind of target."""

    def schedule(outs: Operations, *hints: Any, **more_hints: Any) -> Schedule:
        """A schedule for `outs`, which the default rules complete."""
        return default_schedule(outs, Target(kind))

    def resolve(name: str) -> Any:
        if name.startswith("_"):
            raise MissingName(f"TOPI's schedules have no {name!r}")
        if name.endswith("_from_existing"):
            return absent(name, "split and bind the stage, or call schedule_injective(outs)")
        if name.startswith("schedule_") or name == "default_schedule":
            return schedule
        found = getattr(topi.nn, name, None) or getattr(topi, name, None)
        return found or absent(f"topi's {name}", "use topi.nn's operator; the rules lay it out")

    return resolve


def traverse_inline(s: Schedule, final_op: Operation, callback: Callable[[Operation], Any]) -> None:
    """Inline the injective operations before `final_op`, and call back with each one met."""
    seen = set()

    def visit(operation: Operation) -> None:
        if operation in seen:
            return
        seen.add(operation)
        if topi.tag.is_injective(operation.tag):
            if operation not in s.outputs:
                s[operation].compute_inline()
            for tensor in operation.input_tensors:
                if isinstance(tensor.op, ComputeOp):
                    visit(tensor.op)
        callback(operation)

    visit(final_op)

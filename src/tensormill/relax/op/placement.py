"""TVM's operators that place a tensor on a device. A graph runs on one device, its target's."""

from __future__ import annotations

import re
from typing import Any

from tensormill.base.errors import UnsupportedError
from tensormill.relax.expr import Expr, as_expr


def to_vdevice(data: Expr, dst_vdevice: Any) -> Expr:
    """`data` itself. The device may be a virtual device, a target, a device, or a name of one."""
    place = getattr(dst_vdevice, "target", dst_vdevice)
    if not re.match(r"(cpu|llvm|c)\b", str(place)):
        raise UnsupportedError(
            f"a tensor of a graph cannot move to {place}: a graph runs on one device",
            hint="build the whole graph for that target",
        )
    return as_expr(data)


def hint_on_device(data: Expr, dst_vdevice: Any, memory_scope: str = "global") -> Expr:
    return to_vdevice(data, dst_vdevice)

"""Calls that give their operand as it is, and say something to a pass."""

from __future__ import annotations

from typing import Any

from tensormill.classic.absent import absent
from tensormill.classic.relay.lacking import OFFLOADING, ONE_DEVICE
from tensormill.classic.relay.op.table import OpPattern, Tensor, translates

__all__ = ["compiler_begin", "compiler_end", "on_device", "stop_fusion"]


@translates("annotation.stop_fusion", OpPattern.OPAQUE)
def stop_fusion(data: Tensor) -> Any:
    """It ends a group of `FuseOps`; to the build it is a hint."""
    return data


on_device = absent("relay.annotation.on_device", ONE_DEVICE)
compiler_begin = absent("relay.annotation.compiler_begin", OFFLOADING)
compiler_end = absent("relay.annotation.compiler_end", OFFLOADING)

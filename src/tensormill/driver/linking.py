"""What every build does: choosing its target, and making native code of the functions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tensormill.codegen import ObjectCode, native_code
from tensormill.ir import IRModule
from tensormill.lowering.effects import externs
from tensormill.runtime.native_code import NativeCode
from tensormill.target import Target
from tensormill.tir import PrimFunc


def choose_target(target: Any, host: Any, mod: IRModule) -> Target:
    bound = (f.attrs["target"] for f in mod.functions_of(PrimFunc).values() if "target" in f.attrs)
    if target is None:
        target = Target.current() or next(bound, "llvm")
    return Target(target, host)


def link(
    lowered: IRModule, objects: Sequence[ObjectCode], target: Target, optimize: bool
) -> NativeCode:
    """The code of a lowered module, with the `objects` that it calls."""
    return replace(native_code(lowered, target, objects, optimize), externs=externs(lowered))

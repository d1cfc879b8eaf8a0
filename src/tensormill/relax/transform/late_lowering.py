"""TVM's passes between a graph of kernel calls and its bytecode, so that its pipelines run.

Each returns the module as it is. There is no bytecode here: `relax.host` plans memory, lowers
shapes and calls, and frees each value after its last use, in every build. Sorts, scans and
sampling are kernels like any other.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensormill.ir.transform import Pass


def _done_by_a_build(name: str) -> Callable[..., Pass]:
    def make(*options: Any, **named: Any) -> Pass:
        return Pass(name, lambda mod: mod)

    make.__name__ = make.__qualname__ = name
    make.__doc__ = "Change nothing: every build does this work."
    return make


CallTIRRewrite = _done_by_a_build("CallTIRRewrite")
ComputePrimValue = _done_by_a_build("ComputePrimValue")
DispatchSampling = _done_by_a_build("DispatchSampling")
DispatchSortScan = _done_by_a_build("DispatchSortScan")
KillAfterLastUse = _done_by_a_build("KillAfterLastUse")
LowerAllocTensor = _done_by_a_build("LowerAllocTensor")
LowerRuntimeBuiltin = _done_by_a_build("LowerRuntimeBuiltin")
RemovePurityChecking = _done_by_a_build("RemovePurityChecking")
RewriteCUDAGraph = _done_by_a_build("RewriteCUDAGraph")
VMBuiltinLower = _done_by_a_build("VMBuiltinLower")
VMShapeLower = _done_by_a_build("VMShapeLower")

"""Running the lowering passes on a module: for its author to read, or for a back end."""

from __future__ import annotations

from tensormill.base.errors import InvalidTypeError
from tensormill.codegen import backend_for
from tensormill.driver.sources import Computation, as_module
from tensormill.ir import IRModule
from tensormill.ir.transform import Sequential
from tensormill.lowering import default_lowering
from tensormill.lowering.gpu.threads import has_kernels
from tensormill.target import Target
from tensormill.tir import PrimFunc, verify_well_formed

# These change what a function takes or how it gets memory, so they can run only once.
_FOR_A_BACK_END = (
    "tir.PlanScratch", "tir.MakePackedAPI", "tir.LowerCustomDatatypes", "tir.LowerHalfFloats",
    "tir.LowerIntrin", "tir.SplitHostDevice", "tir.NarrowDeviceIndices", "tir.LowerDeviceCalls",
    "tir.WidenOpenLoops",
)  # fmt: skip


def lower(
    inp: IRModule | PrimFunc | Computation,
    args: object = None,
    name: str = "main",
    binds: object = None,
    simple_mode: bool = False,
) -> IRModule:
    """The flat form of TensorIR functions, which keep their names and parameters.

    A TE schedule needs its `args`. The result can still be built.
    `name` is for a function that has none; `simple_mode` is only a hint.
    """
    if isinstance(inp, PrimFunc) and args is None and binds is None:
        inp = IRModule({inp.attrs.get("global_symbol", name): inp})
    inp = as_module(inp, args, binds, name)
    if Target.current() is None and any(
        map(has_kernels, _verified(inp).functions_of(PrimFunc).values())
    ):
        with Target("opencl"):  # it has no warps, so the result suits any GPU
            return lower(inp)
    lowering = default_lowering()
    passes = [each for each in lowering.passes if each.info.name not in _FOR_A_BACK_END]
    return Sequential(passes, name=lowering.info.name)(_verified(inp))


def lower_for_backend(mod: IRModule | PrimFunc) -> IRModule:
    """What a back end translates: the flat form, with its memory and calls spelled out."""
    mod = IRModule.from_expr(mod) if isinstance(mod, PrimFunc) else mod
    return default_lowering()(_verified(mod))


def _verified(mod: IRModule) -> IRModule:
    if not isinstance(mod, IRModule):
        raise InvalidTypeError(f"expected an IRModule or a PrimFunc, not a {type(mod).__name__}")
    for func in mod.functions_of(PrimFunc).values():
        verify_well_formed(func)
    return mod


def lower_for(mod: IRModule, target: Target) -> IRModule:
    with target:
        return lower_for_backend(backend_for(target).before_lowering(mod))

"""The back end of every GPU: source for the device, and LLVM's code for the host."""

from __future__ import annotations

from tensormill.codegen import wgsl
from tensormill.codegen.backends import LLVMBackend
from tensormill.codegen.c import device as c_family
from tensormill.dlight.gpu import GPU_RULES
from tensormill.ir import IRModule
from tensormill.lowering.device_calls import kernel_identifier
from tensormill.lowering.gpu.device_function import (
    CHECKS,
    THREADS,
    is_device_function,
    shared_bytes,
)
from tensormill.runtime.gpu.driver import DeviceKernel
from tensormill.target import Target
from tensormill.target.gpus import WGSL_KINDS
from tensormill.tir import PrimFunc


class GpuBackend(LLVMBackend):
    rules = GPU_RULES

    def module_text(self, mod: IRModule, target: Target) -> str:
        return super().module_text(_host_part(mod), target)

    def imported_objects(self, mod: IRModule, target: Target) -> list[bytes]:
        return []  # imported C goes into the source of the kernels

    def device_kernels(self, mod: IRModule, target: Target) -> tuple[DeviceKernel, ...]:
        return tuple(
            _kernel(kernel_identifier(name), func, target)
            for name, func in mod.functions_of(PrimFunc).items()
            if is_device_function(func)
        )


def _host_part(mod: IRModule) -> IRModule:
    functions = mod.functions_of(PrimFunc).items()
    return IRModule({name: f for name, f in functions if not is_device_function(f)}, mod.attrs)


def _kernel(name: str, func: PrimFunc, target: Target) -> DeviceKernel:
    """Metal's kernels are shown in its own language, but wgpu runs them, and takes only WGSL."""
    is_metal = target.kind.name == "metal"
    emitter = wgsl if is_metal or target.kind.name in WGSL_KINDS else c_family
    x, y, z = map(int, func.attrs[THREADS])
    return DeviceKernel(
        name,
        emitter.kernel_parts(name, func, target),
        (x, y, z),
        shared_bytes(func),
        tensors=tuple(str(buffer.dtype) for buffer in func.buffers),
        scalars=tuple(str(var.dtype) for var in func.params if var not in func.buffer_map),
        checks=tuple((message, place) for message, place in func.attrs.get(CHECKS, ())),
        shown=c_family.kernel_parts(name, func, target) if is_metal else (),
    )

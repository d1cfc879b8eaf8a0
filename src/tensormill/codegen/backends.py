"""What a back end is, our own, and which one serves a target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType

from tensormill import dlight
from tensormill.base.surface import internal
from tensormill.codegen import c, llvm
from tensormill.codegen.llvm import foreign
from tensormill.codegen.object_code import ObjectCode
from tensormill.ir import IRModule, Op, rewrite, rule
from tensormill.ir.transform import map_functions
from tensormill.lowering.imports import IMPORT_C, IMPORT_LLVM, imported_code
from tensormill.lowering.serial_loops import SerializeLoops
from tensormill.runtime.gpu.driver import DeviceKernel
from tensormill.target import Target, kinds
from tensormill.tir import Call, ForKind, PrimExpr, PrimFunc, op


@internal("base device_kernels imported_objects needs_toolchain")
class Backend(ABC):
    """From lowered TensorIR to object code. Most derive from `LLVMBackend` or `CBackend`."""

    base: str  # the built-in kind whose lowerings of data types serve this one too
    language: str  # the suffix of its source files
    needs_toolchain = False  # then it compiles only when the code is needed
    # The options that its targets take beside the usual ones, with their defaults.
    options: Mapping[str, bool | int | str] = MappingProxyType({})
    # They schedule the kernels of a graph.
    rules: Sequence[dlight.ScheduleRule] = dlight.CPU_RULES
    # The C function that computes an intrinsic for a dtype, as in {("tir.exp", "float32"): "f"}.
    functions: Mapping[tuple[str, str], str] = MappingProxyType({})

    def before_lowering(self, mod: IRModule) -> IRModule:
        """Change scheduled functions, which still have their blocks. The target is current."""
        callees = {(Op.get(name), dtype): f for (name, dtype), f in self.functions.items()}

        @rule
        def call_function(call: Call) -> PrimExpr | None:
            callee = callees.get((call.op, call.dtype))
            return None if callee is None else op.call_pure_extern(call.dtype, callee, *call.args)

        if not callees:
            return mod
        return map_functions(mod, PrimFunc, lambda func: rewrite(func, [call_function]))

    @abstractmethod
    def module_text(self, mod: IRModule, target: Target) -> str:
        """The source code of a lowered module."""

    @abstractmethod
    def symbol_of(self, name: str, func: PrimFunc) -> str:
        """What the object code calls a function."""

    @abstractmethod
    def object_code(self, text: str, target: Target, optimize: bool) -> bytes: ...

    @abstractmethod
    def assembly(self, text: str, target: Target) -> str: ...

    @abstractmethod
    def standalone(self, text: str, target: Target, description: bytes) -> str:
        """The text, with a library's description and with all that it calls outside libc."""

    @abstractmethod
    def imported_objects(self, mod: IRModule, target: Target) -> list[bytes]:
        """The code that `mod` imports in another language than this back end's."""

    def device_kernels(self, mod: IRModule, target: Target) -> tuple[DeviceKernel, ...]:
        """The functions of a lowered module that run on a GPU."""
        return ()

    def compile(self, mod: IRModule, target: Target) -> ObjectCode:
        image = self.object_code(self.module_text(mod, target), target, True)
        return ObjectCode(image, self.device_kernels(mod, target))


class LLVMBackend(Backend):
    base, language = "llvm", "ll"

    def module_text(self, mod: IRModule, target: Target) -> str:
        return llvm.module_text(mod, target)

    def symbol_of(self, name: str, func: PrimFunc) -> str:
        return llvm.symbol_of(name, func)

    def object_code(self, text: str, target: Target, optimize: bool) -> bytes:
        return llvm.object_code(text, target, optimize)

    def assembly(self, text: str, target: Target) -> str:
        return llvm.assembly(text, target)

    def standalone(self, text: str, target: Target, description: bytes) -> str:
        return llvm.standalone(text, target, description)

    def imported_objects(self, mod: IRModule, target: Target) -> list[bytes]:
        return [c.object_code(source, target) for source in imported_code(mod, IMPORT_C)]


class CBackend(Backend):
    base, language, needs_toolchain = "c", "c", True
    dialect = c.C
    compiler_flags: Sequence[str] = ()

    def before_lowering(self, mod: IRModule) -> IRModule:
        """C has no vectors, so such a loop stays one, which the C compiler may vectorize."""
        return SerializeLoops(ForKind.VECTORIZED)(super().before_lowering(mod))

    def module_text(self, mod: IRModule, target: Target) -> str:
        return c.module_text(mod, target, self.dialect)

    def symbol_of(self, name: str, func: PrimFunc) -> str:
        return c.symbol_of(name, func)

    def object_code(self, text: str, target: Target, optimize: bool) -> bytes:
        return c.object_code(text, target, optimize, self.compiler_flags)

    def assembly(self, text: str, target: Target) -> str:
        return c.assembly(text, target, self.compiler_flags)

    def standalone(self, text: str, target: Target, description: bytes) -> str:
        return c.standalone(text, target, description)

    def imported_objects(self, mod: IRModule, target: Target) -> list[bytes]:
        texts = [foreign.imported_text(each, target) for each in imported_code(mod, IMPORT_LLVM)]
        for text in texts:
            foreign.require_compilable(text, target)
        return [llvm.object_code(text, target) for text in texts]


_BUILT_IN = {"llvm": LLVMBackend(), "c": CBackend()}


def backend_for(target: Target) -> Backend:
    """Where a user's function generates the kernels, LLVM makes the code that calls them."""
    registered = kinds.registered_backend(target.kind.name)
    if isinstance(registered, Backend):
        return registered
    if target.gpu is not None:
        from tensormill.codegen.gpu import GpuBackend  # a build for a CPU need not import it

        return GpuBackend()
    return _BUILT_IN.get(target.kind.name, _BUILT_IN["llvm"])

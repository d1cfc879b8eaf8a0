"""From LLVM IR to machine code."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from string import Template
from typing import Any

from tensormill.base.host import MAX_THREADS, llvm
from tensormill.base.memory import require_room
from tensormill.runtime import abi
from tensormill.target import Target

_PAUSE = {"x86_64": "@llvm.x86.sse2.pause()", "aarch64": "@llvm.aarch64.hint(i32 1)"}
# Firmware and WebAssembly modules lie at fixed addresses, and have no table of global offsets.
_FIXED_ADDRESSES = ("thumb", "wasm32")
_NO_PLACEMENT = "define internal void @keep_apart(i64 %worker) { ret void }"

# A library reaches its thread pool through a pointer, which the loader turns to the process's own.
_SHARED_POOL = f"""
declare i32 @tensormill_own_pool(ptr, ptr, ptr, i64)
@{abi.POOL_POINTER} = weak global ptr @tensormill_own_pool
define i32 @tensormill_parallel_for(ptr %context, ptr %body, ptr %closure, i64 %extent) nounwind {{
  %pool = load ptr, ptr @{abi.POOL_POINTER}
  %status = call i32 %pool(ptr %context, ptr %body, ptr %closure, i64 %extent)
  ret i32 %status
}}
"""
_LEAST_ROOM, _ROOM_PER_CHARACTER = 32 << 20, 64  # bytes; a guess at what LLVM will ask for


def object_code(text: str, target: Target, optimize: bool = True) -> bytes:
    """Compile a module. Code that runs once for each call is not worth optimizing."""
    level = target.opt_level if optimize else 0
    machine = _machine(target, level)
    with _optimized(text, machine, level) as module:
        return machine.emit_object(module)


def assembly(text: str, target: Target) -> str:
    machine = _machine(target, target.opt_level)
    with _optimized(text, machine, target.opt_level) as module:
        return machine.emit_assembly(module)


@functools.cache
def support_object(target: Target) -> bytes:
    """The support library. In a process it serves models for other CPUs too, so it asks little."""
    plain = Target({"kind": "llvm", "mtriple": target.triple}) if target.system else target
    return object_code(_support_text(target), plain)


def standalone(text: str, target: Target, description: bytes) -> str:
    """The module, with the support library and the description that make it a library."""
    content = "\\" + description.hex("\\")
    described = f'@tensormill_library = weak constant [{len(description)} x i8] c"{content}"\n'
    binding = llvm()
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        support = binding.parse_assembly(_support_text(target), context)
        support.get_function("tensormill_parallel_for").name = "tensormill_own_pool"
        support.link_in(binding.parse_assembly(_SHARED_POOL + described, context))
        module.link_in(support)
        module.get_function("tensormill_own_pool").linkage = "internal"
        for name in abi.SUPPORT_SYMBOLS:
            module.get_function(name).linkage = "weak_odr"
        module.triple = target.triple
        return str(module)


def _support_text(target: Target) -> str:
    def part(name: str) -> str:
        return (resources.files(__package__) / name).read_text()

    placement = part("linux.ll") if target.system == "linux" else _NO_PLACEMENT
    threads = part("pool.ll") + placement if target.has_threads else part("serial.ll")
    offsets = {field[0]: getattr(abi.Context, field[0]).offset for field in abi.Context._fields_}
    return Template(part("support.ll") + threads).substitute(
        offsets, alignment=abi.ALIGNMENT, max_threads=MAX_THREADS, max_depth=abi.MAX_DEPTH,
        pause=_PAUSE.get(target.architecture, "@llvm.donothing()"),
        size_t=f"i{target.pointer_bits}", most_bytes=2 ** (target.pointer_bits - 1) - 1,
    )  # fmt: skip


def _machine(target: Target, level: int) -> Any:
    """The baseline CPU with the target's features, which serve a function that names none."""
    family, features = llvm().Target.from_triple(target.triple), target.feature_string
    relocation = "static" if target.architecture in _FIXED_ADDRESSES else "pic"
    return family.create_target_machine(target.baseline_cpu, features, level, relocation, "small")


@contextmanager
def _optimized(text: str, machine: Any, level: int) -> Iterator[Any]:
    binding = llvm()
    require_room(_LEAST_ROOM + _ROOM_PER_CHARACTER * len(text), "generate machine code")
    # A context of its own gives the module's types and constants back. The module must go first,
    # which the garbage collector would not see to once a traceback holds both in a cycle.
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        if level:
            options = binding.create_pipeline_tuning_options(speed_level=level)
            # The schedule has made these decisions, and a second opinion costs compile time.
            options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
            with binding.create_pass_builder(machine, options) as builder:
                passes = builder.getModulePassManager()
                passes.run(module, builder)
                # llvmlite's `close` finds the `_dispose` of another base class, and leaks 50 KB.
                binding.newpassmanagers.NewPassManager._dispose(passes)
                passes.detach()
        yield module

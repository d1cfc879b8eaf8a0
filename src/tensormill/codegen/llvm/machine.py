"""From LLVM IR to machine code."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from string import Template
from typing import Any

from tensormill.base.host import MAX_THREADS, llvm
from tensormill.runtime import abi
from tensormill.target import Target

_PAUSE = {"x86_64": "@llvm.x86.sse2.pause()", "aarch64": "@llvm.aarch64.hint(i32 1)"}


def object_code(text: str, target: Target, optimize: bool = True) -> bytes:
    """Compile a module. Code that runs once for each call is not worth optimizing."""
    machine = _machine(target, optimize)
    with _optimized(text, machine, optimize) as module:
        return machine.emit_object(module)


def assembly(text: str, target: Target) -> str:
    machine = _machine(target, True)
    with _optimized(text, machine, True) as module:
        return machine.emit_assembly(module)


@functools.cache
def support_object(target: Target) -> bytes:
    """The support library. It serves models for other CPUs too, so it uses no special feature."""
    source = resources.files(__package__).joinpath("support.ll").read_text()
    offsets = {field[0]: getattr(abi.Context, field[0]).offset for field in abi.Context._fields_}
    text = Template(source).substitute(
        offsets, alignment=abi.ALIGNMENT, max_threads=MAX_THREADS, pause=_PAUSE[target.architecture]
    )
    return object_code(text, target)


def _machine(target: Target, optimize: bool) -> Any:
    """A machine for the baseline CPU; each function names the features that it may use."""
    return (
        llvm()
        .Target.from_triple(target.triple)
        .create_target_machine(
            cpu=target.baseline_cpu, opt=2 * optimize, reloc="pic", codemodel="small"
        )
    )


@contextmanager
def _optimized(text: str, machine: Any, optimize: bool) -> Iterator[Any]:
    binding = llvm()
    # A context of its own gives the module's types and constants back. The module must go first,
    # which the garbage collector would not see to once a traceback holds both in a cycle.
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        if optimize:
            options = binding.create_pipeline_tuning_options(speed_level=2)
            # The schedule has made these decisions, and a second opinion costs compile time.
            options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
            with binding.create_pass_builder(machine, options) as builder:
                builder.getModulePassManager().run(module, builder)
        yield module

"""`relay.vm.compile`, for `runtime.vm.VirtualMachine`. The result is native code, as ever."""

from __future__ import annotations

from typing import Any

from tensormill.base.surface import internal
from tensormill.classic.relay.build_module import Params, build_context, one_target, relax_module
from tensormill.driver.graphs import build
from tensormill.runtime import Module
from tensormill.runtime.vm import VMExecutable

__all__ = ["Executable", "compile"]


@internal("__init__")
class Executable(VMExecutable):
    @property
    def lib(self) -> Module:
        return self.mod

    module = lib
    bytecode = property(VMExecutable.as_text)

    def save(self) -> tuple[bytearray, Module]:
        """For `load_exec`. The library is the whole program, and the bytes only describe it."""
        return bytearray(self.mod.stats().encode()), self.mod


def compile(
    mod: Any, target: Any = None, target_host: Any = None, params: Params = None
) -> Executable:
    """Compile a module whose functions may branch, recurse, and take tuples."""
    with build_context():
        built = build(relax_module(mod, params), one_target(target, target_host))
    return Executable(built.mod, built.as_text)

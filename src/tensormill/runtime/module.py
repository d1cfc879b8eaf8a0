"""Generated functions that can be called from Python."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from tensormill.base.errors import InvalidValueError, did_you_mean
from tensormill.base.host import thread_count
from tensormill.base.registry import get_global_func
from tensormill.runtime.calls import Frame, NativeFunction
from tensormill.runtime.devices import Device
from tensormill.runtime.export import Exportable
from tensormill.runtime.native_code import NativeCode
from tensormill.runtime.timing import BenchmarkResult, Timer

__all__ = ["BenchmarkResult", "Executable", "Module"]

ENTRY_NAME = "__tvm_main__"


class Module(Exportable):
    """Loaded code with its constants. Its functions may be called from several threads at once."""

    entry_name = ENTRY_NAME

    def __init__(
        self, code: NativeCode, constants: np.ndarray | None = None, threads: int | None = None
    ) -> None:
        self.code = code
        self.constants = np.empty(0, np.uint8) if constants is None else constants
        self.threads = thread_count(threads)
        self.imports: list[Module] = []
        self._idle: list[Frame] = []
        self._functions: dict[str, NativeFunction] = {}

    @cached_property
    def _library(self) -> Any:
        # Loading waits until a function is wanted, since code for another machine can be saved.
        return self.code.load()

    def __getitem__(self, name: str) -> NativeFunction:
        function = self._functions.get(name)
        if function is None:
            own = self._own_name(name)
            if own is None:
                raise self._missing(name)
            address = self._library[self.code.entries[own]]
            function = NativeFunction(
                own, address, self._library, self._idle, self.threads, self.constants
            )
            self._functions[name] = function
        return function

    def _own_name(self, name: str) -> str | None:
        """The entry function is the marked one, or else the only one, or else `main`."""
        entries = self.code.entries
        if name == ENTRY_NAME and name not in entries:
            name = next(iter(entries)) if len(set(entries.values())) == 1 else "main"
        if name not in entries:
            return None
        return next(first for first, symbol in entries.items() if symbol == entries[name])

    def _missing(self, name: str) -> InvalidValueError:
        names = [each for each in self.code.entries if each != ENTRY_NAME]
        listing = f"its functions are {', '.join(map(repr, names))}"
        if name == ENTRY_NAME:
            hint = f"call one by name, as in module[name](…): {listing}"
            return InvalidValueError("the module has no entry function", hint=hint)
        hint = did_you_mean(str(name), names) or listing
        return MissingFunction(f"the module has no function {name!r}", hint=hint)

    def __call__(self, *args: Any) -> Any:
        return self[ENTRY_NAME](*args)

    @property
    def entry_func(self) -> NativeFunction:
        return self[ENTRY_NAME]

    def get_function(self, name: str, query_imports: bool = False) -> NativeFunction:
        return (self._provider(name, query_imports) or self)[name]

    def implements_function(self, name: str, query_imports: bool = False) -> bool:
        return self._provider(name, query_imports) is not None

    def _provider(self, name: str, query_imports: bool) -> Module | None:
        modules = self._with_imports() if query_imports else [self]
        return next((module for module in modules if module._own_name(name) is not None), None)

    def _with_imports(self) -> list[Module]:
        return [self, *(each for module in self.imports for each in module._with_imports())]

    @property
    def imported_modules(self) -> list[Module]:
        return self.imports

    def import_module(self, module: Module) -> None:
        """Let `get_function` find the functions of `module`, when it may query imports."""
        if not isinstance(module, Module) or self in module._with_imports():
            raise InvalidValueError("only a module that does not import this one can be imported")
        self.imports.append(module)

    def time_evaluator(
        self,
        func_name: str,
        dev: Device,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        limit_zero_time_iterations: int = 100,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        cache_flush_bytes: int = 0,
        f_preproc: str = "",
    ) -> Timer:
        """A function that takes the arguments of `func_name` and gives a `BenchmarkResult`.

        Each of `repeat` results is the mean of `number` calls, or of as many more as it takes to
        fill `min_repeat_ms`. `f_preproc` names a global function to call before each repeat.
        """
        Device(dev).require_present()
        return Timer(
            self.get_function(func_name, query_imports=True), number, repeat, min_repeat_ms,
            cooldown_interval_ms, repeats_to_cooldown, cache_flush_bytes,
            get_global_func(f_preproc) if f_preproc else None,
        )  # fmt: skip

    def __repr__(self) -> str:
        return f"<Module of {', '.join(name for name in self.code.entries if name != ENTRY_NAME)}>"


class MissingFunction(InvalidValueError, AttributeError):
    """A module has no function of that name. TVM raises an AttributeError."""


class Executable:
    """What `compile` returns."""

    def __init__(self, mod: Module) -> None:
        self.mod = mod

    def jit(self, *, force_recompile: bool = False) -> Module:
        """The module, which is ready to run as it is."""
        return self.mod

    def __getitem__(self, name: str) -> NativeFunction:
        return self.mod[name]

    def __call__(self, *args: Any) -> Any:
        return self.mod[ENTRY_NAME](*args)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "mod":
            raise AttributeError(name)
        return getattr(self.mod, name)

"""Generated functions that can be called from Python."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.base.aliases import lazy_names
from tensormill.base.errors import InvalidValueError, did_you_mean
from tensormill.base.files import PathLike, writing
from tensormill.base.forking import Lock
from tensormill.base.host import thread_count
from tensormill.base.memo import cached_property
from tensormill.base.registry import PackedFunc
from tensormill.base.surface import internal
from tensormill.runtime.abi import CPU
from tensormill.runtime.allocation import empty_aligned
from tensormill.runtime.calls import CallingFunction, Frame, Frames, NativeFunction
from tensormill.runtime.devices import Device
from tensormill.runtime.gpu.accelerator import Accelerator
from tensormill.runtime.gpu.batches import LoadedCode
from tensormill.runtime.gpu.device_code import DeviceCode
from tensormill.runtime.gpu.launching import LaunchingFrame, OnItsTensorsDevice
from tensormill.runtime.graph_abi import FACTORY, INVOKE
from tensormill.runtime.graph_calls import GraphProgram
from tensormill.runtime.module_export import Exportable
from tensormill.runtime.native_code import NativeCode
from tensormill.runtime.timing import BenchmarkResult, Timer, clock_for, make_timer

__all__ = ["BenchmarkResult", "Executable", "Module"]

ENTRY_NAME = "__tvm_main__"


@internal("__init__ code constants frames_on graphs native_function pyfuncs")
class Module(Exportable):
    """Loaded code with its constants. Its functions may be called from several threads at once."""

    entry_name = ENTRY_NAME

    def __init__(
        self, code: NativeCode, constants: np.ndarray | None = None, threads: int | None = None
    ) -> None:
        self.code = code
        self.constants = np.empty(0, np.uint8) if constants is None else constants
        self.threads = thread_count(threads)
        self.device = Device(CPU if code.device is None else code.device.kind)  # unless told
        self.imports: list[Module] = [] if code.device is None else [DeviceModule(code.device)]
        if code.device is not None and code.graphs:  # TVM's users look for these two levels down
            self.imports[0].imports.append(DeviceModule(code.device))
        self.pyfuncs: dict[str, Any] = {}  # for `R.call_py_func`
        self._frames: dict[Accelerator | None, Frames] = {}
        self._loading = Lock()
        self._functions: dict[str, PackedFunc] = {}

    @cached_property
    def _library(self) -> Any:
        # Loading waits until a function is wanted, since code for another machine can be saved.
        return self.code.load()

    def __getstate__(self) -> dict[str, Any]:
        """What a file would hold: no source, and nothing that another process must load itself."""
        loaded = {"_library", "_frames", "_loading", "_functions"}
        state = {name: value for name, value in vars(self).items() if name not in loaded}
        return state | {"code": replace(self.code, objects=tuple(self.code.objects), source=None)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        constants = empty_aligned(state["constants"].shape, state["constants"].dtype)
        constants[...] = state["constants"]
        vars(self).update(state, constants=constants, _frames={}, _loading=Lock(), _functions={})

    @property
    def _factory_functions(self) -> dict[str, Any]:
        """Those that make an executor for the module's graph, such as "default"."""
        if FACTORY not in self.code.graphs:
            return {}
        return lazy_names("tensormill.runtime")("factory_functions")(self)

    def __getitem__(self, name: str) -> Any:
        function = self._functions.get(name)
        if function is None:
            own = self._own_name(name)
            if own is None and name == "stats" and self.code.graphs:  # as in TVM
                return PackedFunc(self.stats)
            if own is None and name in self._factory_functions:
                return PackedFunc(self._factory_functions[name])
            if own is None:
                raise self._missing(name)
            if self.code.device is None:
                function = self._function(own, self.device)
            else:
                function = OnItsTensorsDevice(own, self.device, partial(self._function, own))
            self._functions[name] = function
        return function

    def _function(self, name: str, device: Device) -> PackedFunc:
        if name not in self.code.graphs.get("functions", ()):
            return self.native_function(name, device)
        return GraphProgram(self, None, device).function(name)

    def native_function(self, name: str, device: Device) -> NativeFunction:
        """An entry point as it is compiled. That of a graph follows `graph_abi`."""
        address = self._library[self.code.entries[name]]
        images = () if self.code.graphs else self.code.objects  # a graph guards its own calls
        calls_python = any(b"tensormill_call_packed" in image for image in images)
        kind = CallingFunction if calls_python else NativeFunction
        return kind(name, address, self._library, self.frames_on(device))

    def frames_on(self, device: Device) -> Frames:
        """A GPU compiles the kernels, and gets the constants, the first time."""
        accelerator = device.accelerator()
        with self._loading:
            if accelerator not in self._frames:
                self._frames[accelerator] = self._new_frames(accelerator)
            return self._frames[accelerator]

    def _new_frames(self, accelerator: Accelerator | None) -> Frames:
        if accelerator is None or self.code.device is None:
            new = partial(Frame, self.threads, self.constants.ctypes.data)
            return Frames(self.constants, new, [])
        origins = [", ".join(places) for places in self.code.graphs.get("origins", ())]
        loaded = LoadedCode(accelerator, self.code.device.kernels, self.constants, origins)
        return Frames(loaded.constants, partial(LaunchingFrame, loaded), [])

    def _own_name(self, name: str) -> str | None:
        """The entry function is the marked one, or else the only one, or else `main`."""
        entries = self.code.entries
        if name == ENTRY_NAME and name not in entries:
            name = next(iter(entries)) if len(set(entries.values())) == 1 else "main"
        if name not in entries or name == INVOKE:
            return None
        return next(first for first, symbol in entries.items() if symbol == entries[name])

    def _missing(self, name: str) -> InvalidValueError:
        names = [each for each in self.code.entries if each not in (ENTRY_NAME, INVOKE)]
        names += self._factory_functions
        listing = f"its functions are {', '.join(map(repr, names))}"
        if name == ENTRY_NAME:
            hint = f"call one by name, as in module[name](…): {listing}"
            return InvalidValueError("the module has no entry function", hint=hint)
        hint = did_you_mean(str(name), names) or listing
        return MissingFunction(f"the module has no function {name!r}", hint=hint)

    def __call__(self, *args: Any) -> Any:
        return self[ENTRY_NAME](*args)

    @property
    def entry_func(self) -> PackedFunc:
        return self[ENTRY_NAME]

    def get_function(self, name: str, query_imports: bool = False) -> PackedFunc:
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

    def time_evaluator(self, func_name: str, dev: Device, *args: Any, **options: Any) -> Timer:
        """A function that takes the arguments of `func_name` and gives a `BenchmarkResult`.

        `timing.make_timer` has the options.
        """
        function = self.get_function(func_name, query_imports=True)
        return make_timer(function, clock_for(self.device, dev), *args, **options)

    def stats(self) -> str:
        """A summary of its graphs."""
        parts = ("functions", "kernels", "sites")
        graphs, kernels, sites = (self.code.graphs.get(part, ()) for part in parts)
        return (
            "Relax VM executable statistics:\n"
            f"  Constants: {self.constants.nbytes} bytes\n"
            f"  Globals (#{len(graphs)}): [{', '.join(graphs)}]\n"
            f"  Kernels (#{len(kernels)}): [{', '.join(kernels)}]\n"
            f"  Kernel calls: {len(sites)}\n"
        )

    def __repr__(self) -> str:
        return f"<Module of {', '.join(name for name in self.code.entries if name != ENTRY_NAME)}>"


class DeviceModule(Module):
    """The source of the kernels, which TVM shows as a module inside the host's."""

    def __init__(self, device_code: DeviceCode) -> None:
        super().__init__(NativeCode("", (), b"", (), {}))
        self._device_code = device_code

    @property
    def kind(self) -> str:
        return self._device_code.kind

    type_key = kind

    @property
    def format(self) -> str:
        return self._device_code.language

    def get_source(self, fmt: str = "") -> str:
        if fmt not in ("", self.kind, self.format):
            raise InvalidValueError(
                f"this module cannot be written as {fmt!r}", hint=f"its format is {self.format!r}"
            )
        return self._device_code.source

    inspect_source = get_source

    def save(self, file_name: PathLike, fmt: str = "") -> None:
        content = self.get_source(fmt or Path(file_name).suffix[1:]).encode()
        with writing(file_name) as file:
            file.write(content)

    write_to_file = save

    def __repr__(self) -> str:
        return f"<Module of {len(self._device_code.kernels)} kernels for {self.kind}>"


class MissingFunction(InvalidValueError, AttributeError):
    """A module has no function of that name. TVM raises an AttributeError."""


class Executable:
    """What `compile` returns."""

    def __init__(self, mod: Module) -> None:
        self.mod = mod

    @staticmethod
    def load_exec(bytecode: bytes, lib: Module) -> Executable:
        """TVM once kept a program's bytecode beside its library. Here the library has it all."""
        if not isinstance(lib, Module) or bytecode != lib.stats().encode():
            raise InvalidValueError("the bytecode and the library must come from one `save`")
        return Executable(lib)

    def jit(self, *, force_recompile: bool = False) -> Module:
        """The module, which is ready to run as it is."""
        return self.mod

    def __getitem__(self, name: str) -> PackedFunc:
        return self.mod[name]

    def __call__(self, *args: Any) -> Any:
        return self.mod[ENTRY_NAME](*args)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "mod":
            raise AttributeError(name)
        return getattr(self.mod, name)

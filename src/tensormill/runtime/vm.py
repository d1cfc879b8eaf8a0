"""TVM's face of a compiled graph. There is no bytecode: a call goes to a native host function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.base.registry import PackedFunc
from tensormill.runtime.devices import Device
from tensormill.runtime.graph_calls import GraphFunction, GraphProgram
from tensormill.runtime.module import Executable, Module
from tensormill.runtime.ndarray import Tensor, tensor
from tensormill.runtime.profiling import Report, profiled
from tensormill.runtime.timing import BenchmarkResult, Timer, clock_for, make_timer
from tensormill.runtime.watching import Instrument, VMInstrumentReturnKind, checked_instrument

__all__ = ["Executable", "Report", "VMExecutable", "VMInstrumentReturnKind", "VirtualMachine"]


class VMExecutable(Executable):
    """What `relax.build` returns. `text` gives its host functions as TVMScript."""

    def __init__(self, mod: Module, text: Callable[[], str]) -> None:
        super().__init__(mod)
        self._text = text

    def as_text(self) -> str:
        return self._text()

    as_python = as_text


class VirtualMachine:
    """Runs the graphs of an executable, or of a library that `load_module` has opened.

    `functions` are for `R.call_py_func`. Any machine can profile, and `memory_cfg` is only a hint.
    Several threads may call its functions at once, but they share the state of `set_input`.
    """

    def __init__(
        self,
        rt_mod: Module | Executable,
        device: Device | Sequence[Device],
        memory_cfg: str | Mapping[Device, str] | None = None,
        profile: bool = False,
        *,
        functions: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        module = rt_mod.jit() if isinstance(rt_mod, Executable) else rt_mod
        if not isinstance(module, Module):
            raise InvalidTypeError(
                f"a VirtualMachine runs an executable, not a {type(rt_mod).__name__}",
                hint="make one with relax.build, or open one with runtime.load_module",
            )
        if not module.code.graphs:
            raise InvalidValueError(
                "the module has no graph", hint="call a TensorIR function directly, as module[name]"
            )
        self._program = GraphProgram(module, functions, own_device(module, device))
        self._graphs = module.code.graphs["functions"]
        self._functions: dict[str, Any] = {}  # the graphs that were asked for, and saved calls
        self._inputs: dict[str, list[Any]] = {}
        self._outputs: dict[str, Any] = {}
        self._latest = "main"

    @property
    def module(self) -> VirtualMachine:
        """In TVM, what a saved function is fetched from."""
        return self

    def __getitem__(self, name: str) -> Any:
        """A graph, a saved call, or a public TensorIR function."""
        if name in self._functions:
            return self._functions[name]
        if name in self._graphs:
            return self._functions.setdefault(name, self._program.function(name))
        if name == "invoke_stateful":
            return PackedFunc(self.invoke_stateful)
        return self._program.module.get_function(name, True)

    def get_function(self, name: str, query_imports: bool = False) -> Any:
        return self[name]

    def _graph(self, name: str) -> GraphFunction:
        if name not in self._graphs:
            hint = did_you_mean(str(name), self._graphs) or f"there are {', '.join(self._graphs)}"
            raise InvalidValueError(f"the executable has no graph {name!r}", hint=hint)
        return self[name]

    def _arguments(self, name: str, args: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        """As in TVM, `args` fill the places that `named` leaves, and go to the device."""
        names, rest = self._graph(name).param_names, iter(args)
        for key in named.keys() - set(names):
            raise InvalidValueError(
                f"{name!r} has no parameter {key!r}", hint=f"it takes {', '.join(names)}"
            )
        if len(args) + len(named) != len(names):
            raise InvalidTypeError(
                f"{name!r} takes {len(names)} arguments ({', '.join(names)}), "
                f"but got {len(args) + len(named)}"
            )
        return [self._held(named[key] if key in named else next(rest)) for key in names]

    def _held(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return tuple(map(self._held, value))
        device = self._program.device
        is_elsewhere = isinstance(value, Tensor) and value.device.type != device.type
        return tensor(value, device) if is_elsewhere or isinstance(value, np.ndarray) else value

    def set_input(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Keep the arguments for `invoke_stateful`."""
        self._inputs[func_name] = self._arguments(func_name, args, kwargs)

    def get_input_index(self, input_name: str, func_name: str = "main") -> int:
        names = self._graph(func_name).param_names
        return names.index(input_name) if input_name in names else -1

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.invoke("main", *args, **kwargs)

    def invoke(self, func_name: str, /, *args: Any, **kwargs: Any) -> Any:
        """`invoke_stateful`, which gives the result."""
        graph, self._latest = self._graph(func_name), func_name
        inputs = self._inputs.get(func_name)  # read once, since another thread may replace them
        if args or kwargs:
            self._inputs[func_name] = inputs = self._arguments(func_name, args, kwargs)
        if inputs is None and graph.param_names:
            raise InvalidValueError(f"{func_name!r} has no inputs", hint="call set_input first")
        self._outputs.pop(func_name, None)
        self._outputs[func_name] = result = graph(*inputs or ())
        return result

    def invoke_stateful(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Call a graph with these arguments, or those of `set_input`, and keep its result."""
        self.invoke(func_name, *args, **kwargs)

    def get_outputs(self, func_name: str | None = None) -> Any:
        """Without a name it gives a list, of what the latest call has returned."""
        if func_name is None:
            result = self.get_outputs(self._latest)
            return list(result) if isinstance(result, tuple) else [result]
        self._graph(func_name)
        if func_name not in self._outputs:
            raise InvalidValueError(
                f"{func_name!r} has no outputs yet", hint="call invoke_stateful first"
            )
        return self._outputs[func_name]

    def save_function(
        self, func_name: str, saved_name: str, *args: Any, include_return: bool = True, **named: Any
    ) -> None:
        """Make `vm[saved_name]()` a call of `func_name` with these arguments."""
        if saved_name in self._graphs:
            raise InvalidValueError(f"{saved_name!r} is already the name of a graph")
        call = partial(self._graph(func_name), *self._arguments(func_name, args, named))
        self._functions[saved_name] = PackedFunc(call if include_return else partial(_call, call))

    def invoke_closure(self, closure: Callable[..., Any], *args: Any) -> Any:
        if not callable(closure):
            raise InvalidTypeError(f"expected a closure, not a {type(closure).__name__}")
        return closure(*args)

    def set_instrument(self, instrument: Instrument | None) -> None:
        """Call `instrument(func, name, before_run, result, *args)` round each kernel and packed
        call. It may answer `VMInstrumentReturnKind.SKIP_RUN`. A kernel's tensors are only lent.
        """
        self._program.instrument = checked_instrument(instrument)

    def time_evaluator(self, func_name: str, dev: Device, *args: Any, **options: Any) -> Timer:
        """See `Module.time_evaluator`."""
        return make_timer(self[func_name], clock_for(self._program.device, dev), *args, **options)

    def profile(self, func_name: str, *args: Any) -> Report:
        """The time of each call that one run makes, after a run to warm up.

        Without `args`, those of `set_input` serve.
        """
        run = partial(self._graph(func_name).call, args or self._inputs.get(func_name, ()))
        return profiled(run, self._program.description["sites"], self._program.device)

    def benchmark(
        self,
        device: Device,
        *args: Any,
        func_name: str = "main",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        end_to_end: bool = False,
        **kwargs: Any,
    ) -> BenchmarkResult:
        """Time `invoke`. With `end_to_end`, taking the arguments to the device counts."""
        call = partial(self.invoke, func_name, *args, **kwargs)
        if not end_to_end:
            call()
            call = partial(self._graph(func_name), *self._inputs.get(func_name, ()))
        clock = Device("cpu") if end_to_end else clock_for(self._program.device, device)
        return make_timer(call, clock, number, repeat, min_repeat_ms or 0)()


def _call(function: Callable[[], object]) -> None:
    function()


def own_device(module: Module, given: Any) -> Device:
    """The one among those given that runs the module's kernels."""
    devices = list(map(Device, given if isinstance(given, list | tuple) else [given]))
    for device in devices:
        device.require_present()
    for device in devices:
        if device.type == module.device.type:
            return device
    raise InvalidValueError(
        f"the executable was built for {module.device.type}, and cannot run on {given}",
        hint=f"give {module.device.type}(), or build it for that device",
    )

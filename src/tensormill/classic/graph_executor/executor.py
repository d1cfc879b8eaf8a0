"""TVM's stateful face of a built graph. A run is one call of its native host function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensormill.base.errors import InvalidValueError, UnsupportedError, did_you_mean
from tensormill.classic.graph_executor.graph import Graph
from tensormill.classic.graph_executor.inputs import Inputs, checked_index, in_place
from tensormill.classic.param_dict import load_param_dict
from tensormill.runtime.container import ShapeTuple
from tensormill.runtime.devices import Device
from tensormill.runtime.gpu.arrays import address_of, is_writable
from tensormill.runtime.graph_abi import Passing
from tensormill.runtime.graph_calls import GraphProgram
from tensormill.runtime.module import MissingFunction, Module
from tensormill.runtime.ndarray import Tensor, empty
from tensormill.runtime.timing import Timer, clock_for, make_timer
from tensormill.runtime.vm import own_device
from tensormill.runtime.watching import Clock

_FUNCTIONS = (
    "set_input", "set_input_zero_copy", "set_output_zero_copy", "run", "get_input", "get_output",
    "get_num_inputs", "get_num_outputs", "get_input_index", "get_input_info", "get_output_index",
    "get_output_info", "load_params", "share_params", "run_from_inputs",
)  # fmt: skip


class GraphExecutor:
    """What `lib["default"](device)` gives. Each thread needs one of its own."""

    type_key = "GraphExecutor"

    def __init__(self, lib: Module, devices: Device | Sequence[Device]) -> None:
        self.graph = Graph(lib)
        self.lib, self.device = lib, own_device(lib, devices)
        self.program = GraphProgram(lib, None, self.device)
        self.inputs = Inputs(self.graph, self.device)
        self._main = self.program.function("main")
        # As in TVM, each run overwrites the tensors that `get_output` gave for the one before.
        self._destinations = [
            empty(entry.shape, entry.dtype, self.device) if entry.is_static else None
            for entry in self.graph.outputs
        ]
        self._has_foreign_outputs = False
        self._outputs: list[Tensor] | None = None

    def __getitem__(self, name: str) -> Callable[..., Any]:
        if name not in _FUNCTIONS:
            hint = did_you_mean(str(name), _FUNCTIONS)
            raise MissingFunction(f"a graph executor has no function {name!r}", hint=hint)
        return getattr(self, name)

    def get_function(self, name: str, query_imports: bool = False) -> Callable[..., Any]:
        return self[name]

    def set_input(self, key: int | str, value: Any) -> None:
        self.inputs.set(key, value)

    def set_input_zero_copy(self, key: int | str, value: Any) -> None:
        self.inputs.borrow(key, value)

    def set_output_zero_copy(self, key: int | str, value: Any) -> None:
        index = self._output_index(key)
        destination = in_place(value, self.graph.outputs[index], self.device, f"output {index}")
        if not is_writable(destination.memory):
            raise InvalidValueError(f"the tensor for output {index} is read-only")
        if self._main.result_leaves[index]["as"] != Passing.TENSOR:
            raise UnsupportedError(f"a run allocates output {index}", hint="use get_output")
        self._destinations[index], self._outputs = destination, None
        self._has_foreign_outputs = True

    def get_input(self, key: int | str) -> Tensor:
        return self.inputs.get(key)

    def get_output(self, key: int | str, out: Tensor | None = None) -> Tensor:
        index = self._output_index(key)
        if self._outputs is None:
            raise InvalidValueError("the graph has no outputs yet", hint="call run first")
        return self._outputs[index] if out is None else self._outputs[index].copyto(out)

    def get_num_inputs(self) -> int:
        """As in TVM, the constants count."""
        return len(self.graph.arguments)

    def get_num_outputs(self) -> int:
        return len(self.graph.outputs)

    def get_input_index(self, name: str) -> int:
        return _position(name, self.graph.arguments)

    def get_output_index(self, name: str) -> int:
        return _position(name, self._output_names())

    def get_input_info(self) -> dict[str, dict[str, Any]]:
        return _info({name: self.graph.argument(name) for name in self.graph.inputs})

    def get_output_info(self) -> dict[str, dict[str, Any]]:
        return _info(dict(zip(self._output_names(), self.graph.outputs)))

    def _output_names(self) -> list[str]:
        heads = self.graph.json["heads"]
        return [f"{self.graph.nodes[node]['name']}:{at}" for at, (node, *_) in enumerate(heads)]

    def _output_index(self, key: int | str) -> int:
        names = self._output_names() if isinstance(key, str) else []
        index = names.index(key) if isinstance(key, str) and key in names else key
        return checked_index(index, len(self.graph.outputs), "output")

    def load_params(self, params_bytes: bytes) -> None:
        for name, value in load_param_dict(params_bytes).items():
            self.set_input(name, value)

    def share_params(self, other: GraphExecutor, params_bytes: bytes) -> None:
        """Read the inputs that `params_bytes` names from the tensors of `other`."""
        for name, value in load_param_dict(params_bytes).items():
            is_input = other.inputs.name_of(name) in other.graph.inputs
            if is_input and not other.inputs.is_set(name):
                raise InvalidValueError(f"the other executor has no value for {name!r} to share")
            self.inputs.borrow(name, other.get_input(name) if is_input else value)

    def run(self) -> None:
        self.inputs.require_set()
        self.call()

    def call(self, clock: Clock | None = None) -> None:
        """A run in which the inputs that are not set are zeros. It then leaves no outputs."""
        self._outputs, names = None, self.graph.inputs
        given = [self.inputs.get(name) for name in names]
        self._require_apart(given)
        arguments = [
            Tensor(each.memory.copy()) if passing["is_written"] else each
            for each, passing in zip(given, self._main.leaves)
        ]
        results = self._main.call_flat(arguments, self._destinations, clock)
        if all(map(self.inputs.is_set, names)):
            self._outputs = [x if isinstance(x, Tensor) else Tensor(x.array()) for x in results]

    def _require_apart(self, inputs: Sequence[Tensor]) -> None:
        """Kernels take their results to be distinct from all else, which zero copies may break."""
        if not (self.inputs.borrowed or self._has_foreign_outputs):
            return
        written = [(f"output {at}", x) for at, x in enumerate(self._destinations) if x is not None]
        others = [(f"the input {name!r}", x) for name, x in zip(self.graph.inputs, inputs)]
        for label, output in written:
            for other, each in others:
                if _overlap(output, each):
                    raise InvalidValueError(
                        f"{label} shares its memory with {other}", hint="set_input makes a copy"
                    )
            others.append((label, output))

    def run_from_inputs(self, device_type: int, device_id: int, *pairs: Any) -> list[Tensor]:
        """Set the inputs that `pairs` names, run, and copy the outputs to the CPU."""
        for name, value in zip(pairs[::2], pairs[1::2], strict=True):
            self.set_input(name, value)
        self.run()
        return [output.copyto(Device("cpu")) for output in self._outputs or ()]

    def time_evaluator(self, func_name: str, dev: Device, *args: Any, **options: Any) -> Timer:
        """See `Module.time_evaluator`. To be timed, "run" needs no inputs of known shape."""
        function = self.call if func_name == "run" else self[func_name]
        clock = clock_for(self.device, dev) if func_name == "run" else Device("cpu")
        return make_timer(function, clock, *args, **options)


def _position(name: str, names: Iterable[str]) -> int:
    return next((at for at, each in enumerate(names) if each == name), -1)


def _info(entries: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {
        "shape": {name: ShapeTuple(entry.shape) for name, entry in entries.items()},
        "dtype": {name: str(entry.dtype) for name, entry in entries.items()},
    }


def _overlap(a: Tensor, b: Tensor) -> bool:
    (start, size), (other, other_size) = ((address_of(x.memory), x.memory.nbytes) for x in (a, b))
    return max(start, other) < min(start + size, other + other_size)

"""`contrib.graph_executor`, which was once `graph_runtime`. It does not import the compiler."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tensormill.base.errors import InvalidTypeError, UnsupportedError
from tensormill.base.surface import publish
from tensormill.classic.graph_executor.executor import GraphExecutor
from tensormill.classic.graph_executor.factory import executor_for
from tensormill.runtime import BenchmarkResult, Device, Tensor


def create(graph_json_str: str, libmod: Any, device: Any = None, *, ctx: Any = None) -> GraphModule:
    """An executor for the graph and the library of one build. `ctx` is the older name."""
    return GraphModule(executor_for(graph_json_str, libmod, device or ctx))


class GraphModule:
    """Set the inputs, run, and get the outputs. `module` is what `lib["default"](device)` gives.

    A parameter that went into the build may be set again, but only to the same values.
    """

    def __init__(self, module: GraphExecutor) -> None:
        if not isinstance(module, GraphExecutor):
            raise InvalidTypeError(
                f"a GraphModule wraps a graph executor, not a {type(module).__name__}",
                hint='make one with lib["default"](device)',
            )
        self.module = module

    def __getitem__(self, key: str) -> Callable[..., Any]:
        return self.module[key]

    def set_input(self, key: int | str | None = None, value: Any = None, **params: Any) -> None:
        """Copy values to the inputs, by position or by name."""
        for each in _pairs(key, value, params):
            self.module.set_input(*each)

    def set_input_zero_copy(self, key: Any = None, value: Any = None, **params: Any) -> None:
        """Let each run read these very tensors."""
        for each in _pairs(key, value, params):
            self.module.set_input_zero_copy(*each)

    def set_output_zero_copy(self, key: int | str, value: Any) -> None:
        self.module.set_output_zero_copy(key, value)

    def run(self, **input_dict: Any) -> None:
        self._set_all(input_dict)
        self.module.run()

    def _set_all(self, inputs: dict[str, Any]) -> None:
        """Unlike `set_input`, it lets an input be called "key" or "value"."""
        for each in inputs.items():
            self.module.set_input(*each)

    def get_input(self, index: int | str, out: Tensor | None = None) -> Tensor:
        held = self.module.get_input(index)
        return held if out is None else held.copyto(out)

    def get_output(self, index: int | str, out: Tensor | None = None) -> Tensor:
        """Without `out` it is the executor's own tensor, which the next run overwrites."""
        return self.module.get_output(index, out)

    def get_num_inputs(self) -> int:
        return self.module.get_num_inputs()

    def get_num_outputs(self) -> int:
        return self.module.get_num_outputs()

    def get_input_index(self, name: str) -> int:
        """-1 if there is no such input."""
        return self.module.get_input_index(name)

    def get_output_index(self, name: str) -> int:
        return self.module.get_output_index(name)

    def get_input_info(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The shapes and the dtypes, by name. An open dimension is -1."""
        info = self.module.get_input_info()
        return info["shape"], info["dtype"]

    def get_output_info(self) -> tuple[dict[str, Any], dict[str, Any]]:
        info = self.module.get_output_info()
        return info["shape"], info["dtype"]

    def load_params(self, params_bytes: bytes) -> None:
        self.module.load_params(params_bytes)

    def share_params(self, other: GraphModule, params_bytes: bytes) -> None:
        self.module.share_params(other.module, params_bytes)

    def debug_get_output(self, node: int | str, out: Tensor | None = None) -> Tensor:
        raise UnsupportedError(
            "a GraphModule keeps only its outputs",
            hint="contrib.debugger.debug_executor.create makes one that shows each node",
        )

    def benchmark(
        self,
        device: Device,
        func_name: str = "run",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        limit_zero_time_iterations: int = 100,
        end_to_end: bool = False,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        **kwargs: Any,
    ) -> BenchmarkResult:
        """`kwargs` are inputs. With `end_to_end`, copying them in and the outputs out counts."""
        timer = self.module.time_evaluator(
            "run_from_inputs" if end_to_end else func_name, device, number, repeat,
            min_repeat_ms or 0, limit_zero_time_iterations, cooldown_interval_ms,
            repeats_to_cooldown,
        )  # fmt: skip
        if end_to_end:
            pairs = (part for pair in kwargs.items() for part in pair)
            return timer(device.device_type, device.device_id, *pairs)
        self._set_all(kwargs)
        return timer()


def _pairs(key: Any, value: Any, named: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    if (key is None) != (value is None):
        raise InvalidTypeError("an input needs both its name, or its position, and a value")
    yield from [] if key is None else [(key, value)]
    yield from named.items()


__getattr__, __dir__ = publish(
    __name__, internal="BenchmarkResult Device Tensor GraphExecutor executor_for"
)

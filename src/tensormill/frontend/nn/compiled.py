"""What `Module.jit` gives: compiled methods that take and return ordinary arrays."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensormill import relax, runtime
from tensormill.base.errors import (
    InvalidTypeError,
    InvalidValueError,
    did_you_mean,
)
from tensormill.base.extras import import_extra
from tensormill.frontend.nn import spec as specs
from tensormill.frontend.nn.exporter import INITIALIZE_EFFECT, Exporter
from tensormill.frontend.nn.tensor import Parameter
from tensormill.runtime.abi import CPU
from tensormill.runtime.boxes import as_dense_tensor
from tensormill.runtime.feeds import from_python, is_python_data
from tensormill.runtime.gpu.arrays import is_writable
from tensormill.target import Target


def _to_numpy(tensor: runtime.Tensor) -> np.ndarray:
    return np.asarray(tensor) if tensor.device.type == "cpu" else tensor.numpy()


def _to_torch(tensor: runtime.Tensor) -> Any:
    return import_extra("torch", "out_format='torch', unlike 'numpy',").from_dlpack(tensor)


_CONVERTERS: dict[str, Callable[[runtime.Tensor], Any]] = {
    "torch": _to_torch,
    "numpy": _to_numpy,
    "tvm": lambda tensor: tensor,
}


class CompiledModule:
    """`compiled["forward"](*inputs)` runs a method. `effects` is the state between calls.

    The weights are constants of the code, so that they are packed. Once a parameter has been given
    other data, the next call compiles again, and the effects carry on.
    """

    def __init__(
        self,
        spec: specs.ModuleSpec,
        device: Any,
        pipeline: Any,
        out_format: str | None,
        debug: bool,
    ) -> None:
        if out_format not in (None, *_CONVERTERS):
            raise InvalidValueError(f"out_format is one of {list(_CONVERTERS)}, not {out_format!r}")
        self.spec = spec
        self._device = runtime.device(device)
        self._pipeline, self._out_format, self._debug = pipeline, out_format, debug
        has_effects = self._compile()
        self.effects: Sequence[Any] | None = self.vm[INITIALIZE_EFFECT]() if has_effects else None

    def _compile(self) -> bool:
        """Says whether there are effects."""
        exporter = Exporter(self.spec, self._debug, embeds_weights=True)
        if missing := [name for name, param in exporter.params if param.data is None]:
            raise InvalidValueError(
                f"these parameters have no data: {', '.join(missing)}",
                hint="give it with load_state_dict",
            )
        target = Target.from_device(self._device)
        executable = relax.build(exporter.build(), target, relax_pipeline=self._pipeline)
        self.vm = relax.VirtualMachine(executable, self._device)
        self._weights = [(param, param.data) for _, param in exporter.params]
        self._changes_seen = Parameter.changes
        return bool(exporter.effects)

    def _follow_weights(self) -> None:
        if self._changes_seen != Parameter.changes:
            if any(param.data is not data for param, data in self._weights):
                self._compile()
            self._changes_seen = Parameter.changes

    def __getitem__(self, method_name: str) -> Callable[..., Any]:
        methods = self.spec.methods
        if method_name not in methods:
            hint = did_you_mean(str(method_name), methods) or f"it has {list(methods)}"
            raise InvalidValueError(f"the spec has no method {method_name!r}", hint=hint)

        def call(*args: Any) -> Any:
            return self._run(method_name, methods[method_name], args)

        call.__name__ = method_name
        return call

    def _run(self, name: str, method: specs.MethodSpec, args: Sequence[Any]) -> Any:
        if len(args) != len(method.arg_specs):
            raise InvalidTypeError(f"{method.signature(name)} cannot take {len(args)} arguments")
        self._follow_weights()
        inputs = list(map(self._argument, method.arg_names, method.arg_specs, args))
        if method.effect_mode != "none":
            state = tuple(self.effects or ())
            inputs += [state] if method.effect_mode == "packed" else state
        result = self.vm[name](*inputs)
        if method.effect_mode != "none" and self.effects:
            result, self.effects = result
        first = _first_tensor(args)
        out_format = self._out_format or _format_of(first)
        is_given_there = first is not None and first.__dlpack_device__()[0] != CPU
        place = self._device if out_format == "tvm" or is_given_there else runtime.cpu()
        return _converted(result, _CONVERTERS[out_format], place)

    def _argument(self, name: str, spec: specs.Argument, value: Any) -> Any:
        match spec:
            case specs.Tensor() if isinstance(value, runtime.Tensor):
                return value
            case specs.Tensor() if hasattr(value, "__dlpack__"):
                plain = value.detach() if hasattr(value, "detach") else value
                return as_dense_tensor(plain, self._device.accelerator())
            case specs.Tensor(dtype=dtype) if is_python_data(value):
                return as_dense_tensor(from_python(value, str(dtype)), self._device.accelerator())
            case specs.Scalar() if isinstance(value, numbers.Integral):
                return int(value)
            case specs.Int() if isinstance(value, numbers.Integral):
                return runtime.ShapeTuple([int(value)])
            case specs.Tuple(elements=own) if isinstance(value, list | tuple):
                if len(value) == len(own):
                    fields = enumerate(zip(own, value))
                    return tuple(self._argument(f"{name}[{at}]", *field) for at, field in fields)
            case specs.Object():
                return value
        raise InvalidTypeError(
            f"the argument {name!r} must be {spec}, not a {type(value).__name__}"
        )


def _first_tensor(args: Sequence[Any]) -> Any:
    pending = list(args)
    while pending:
        value = pending.pop(0)
        if isinstance(value, list | tuple):
            pending[:0] = value
        elif hasattr(value, "__dlpack__"):
            return value
    return None


def _format_of(tensor: Any) -> str:
    """With no tensor, PyTorch's, if the program uses PyTorch."""
    if tensor is None:
        return "torch" if "torch" in sys.modules else "numpy"
    if isinstance(tensor, runtime.Tensor):
        return "tvm"
    return "torch" if hasattr(tensor, "detach") else "numpy"


def _converted(value: Any, convert: Callable[[runtime.Tensor], Any], place: runtime.Device) -> Any:
    if isinstance(value, list | tuple):
        return [_converted(field, convert, place) for field in value]
    if not isinstance(value, runtime.Tensor):
        return value
    # What is read-only belongs to the model, as the rows of a cache do.
    is_ours = is_writable(value.memory) and value.device.type == place.type
    return convert(value if is_ours else value.copyto(place))

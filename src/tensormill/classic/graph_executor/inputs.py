"""The inputs of a graph executor: which have been set, and what may be set."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.classic.graph_executor.graph import Entry, Graph, digest
from tensormill.runtime import allocation
from tensormill.runtime.devices import Device
from tensormill.runtime.feeds import as_input
from tensormill.runtime.gpu.arrays import Array
from tensormill.runtime.ndarray import Tensor, from_dlpack, tensor
from tensormill.runtime.tensor_spec import TensorSpec


class _Slot(Tensor):
    """The executor's own tensor for an input. Programs also fill it by way of `get_input`."""

    is_set = False

    def copyfrom(self, source_array: Any) -> Tensor:
        super().copyfrom(source_array)
        self.is_set = True
        return self


class Inputs:
    def __init__(self, graph: Graph, device: Device) -> None:
        self._graph, self._device = graph, device
        self._own: dict[str, _Slot] = {}
        self.borrowed: dict[str, Tensor] = {}

    def name_of(self, key: int | str) -> str:
        graph = self._graph
        if not isinstance(key, str):
            return list(graph.arguments)[checked_index(key, len(graph.arguments), "input")]
        if key not in graph.arguments and key not in graph.folded:
            listing = f"its inputs are {', '.join(map(repr, graph.inputs)) or 'none'}"
            hint = did_you_mean(key, [*graph.inputs, *graph.folded]) or listing
            raise InvalidValueError(f"the graph has no input {key!r}", hint=hint)
        return key

    def set(self, key: int | str, value: Any) -> None:
        if (name := self.name_of(key)) not in self._graph.inputs:
            self._require_unchanged(name, value)
            return
        array = converted(value, name, (entry := self._graph.argument(name)).dtype)
        _require_fit(array, entry, f"the input {name!r}")
        self._slot(name, array.shape).copyfrom(array)
        self.borrowed.pop(name, None)

    def borrow(self, key: int | str, value: Any) -> None:
        """Runs read `value` itself."""
        if (name := self.name_of(key)) not in self._graph.inputs:
            self._require_unchanged(name, value)
            return
        label = f"the input {name!r}"
        self.borrowed[name] = in_place(value, self._graph.argument(name), self._device, label)

    def get(self, key: int | str) -> Tensor:
        name, graph = self.name_of(key), self._graph
        if name in graph.constants:
            return graph.constants[name]
        if name not in graph.inputs:
            raise InvalidValueError(
                f"the parameter {name!r} was folded into the build, and is gone",
                hint="get_params gives the constants that were made of it",
            )
        if name in self.borrowed or name in self._own:
            return self.borrowed.get(name) or self._own[name]
        if not (entry := graph.argument(name)).is_static:
            raise InvalidValueError(f"the input {name!r} is {entry}, and has not been set")
        slot = self._slot(name, entry.shape)
        slot.memory[...] = np.zeros(entry.shape, entry.dtype.numpy)
        return slot

    def is_set(self, name: str) -> bool:
        return name in self.borrowed or (name in self._own and self._own[name].is_set)

    def require_set(self) -> None:
        if unset := [name for name in self._graph.inputs if not self.is_set(name)]:
            raise InvalidValueError(
                f"the graph cannot run, since nothing has set {', '.join(map(repr, unset))}",
                hint="call set_input; weights may also go to relay.build, in `params`",
            )

    def _slot(self, name: str, shape: tuple[int, ...]) -> _Slot:
        if name not in self._own or self._own[name].shape != shape:
            dtype = self._graph.argument(name).dtype.numpy
            self._own[name] = _Slot(allocation.empty_on(self._device.accelerator(), shape, dtype))
        return self._own[name]

    def _require_unchanged(self, name: str, value: Any) -> None:
        """The build has packed, scaled or inlined a parameter, so no other value can replace it."""
        if (own := self._graph.constants.get(name)) is not None:
            dtype, wanted = str(own.dtype), digest(np.asarray(own))
        else:
            dtype, wanted = self._graph.folded[name]
        if digest(np.asarray(converted(value, name, DataType(dtype)))) != wanted:
            raise InvalidValueError(
                f"{name!r} was folded into the build, and cannot take other values",
                hint="build again with these, or leave it out of `params` so that it is an input",
            )


def converted(value: Any, name: str, dtype: DataType) -> Array:
    """As in TVM, NumPy's floats take the width of `dtype`. So do its integers, if they fit."""
    array = as_input(value, TensorSpec(name, str(dtype), ()))
    if (given := DataType(array.dtype)) is dtype:
        return array
    if isinstance(value, np.ndarray | np.generic):
        if given.is_float and dtype.is_float:
            return array.astype(dtype.numpy)
        if given.is_integer and dtype.is_integer:
            if np.array_equal(narrowed := array.astype(dtype.numpy), array):
                return narrowed
            raise InvalidValueError(f"the input {name!r} is {dtype}, which cannot hold its values")
    raise InvalidTypeError(
        f"the input {name!r} must have dtype {dtype}, not {given}", hint="convert it with astype"
    )


def in_place(value: Any, entry: Entry, device: Device, label: str) -> Tensor:
    """`value` as a tensor that generated code can use without a copy."""
    given = value if isinstance(value, Tensor) else from_dlpack(value)
    _require_fit(given.memory, entry, label)
    if given.device != device or not allocation.is_dense(given.memory):
        raise InvalidValueError(f"without a copy, {label} must be a dense tensor on {device}")
    return given


def checked_index(index: Any, count: int, what: str) -> int:
    if not isinstance(index, numbers.Integral) or not 0 <= int(index) < count:
        raise InvalidValueError(f"the graph has {count} {what}s, and no {what} {index!r}")
    return int(index)


def copied(result: Tensor, out: Any) -> Tensor:
    """`result` in `out`, or in a tensor of its own."""
    return tensor(result, result.device) if out is None else result.copyto(out)


def _require_fit(array: Array, entry: Entry, label: str) -> None:
    if (dtype := DataType(array.dtype)) is not entry.dtype or not entry.admits(array.shape):
        raise InvalidValueError(f"{label} must be {entry}, not {Entry(array.shape, dtype)}")

"""Running a model so that its results lie where the caller wants them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensormill.base.errors import (
    InvalidValueError,
)
from tensormill.runtime import allocation
from tensormill.runtime.feeds import is_on_gpu, require_supported
from tensormill.runtime.gpu.arrays import is_writable
from tensormill.runtime.graph_calls import GraphFunction
from tensormill.runtime.ndarray import Tensor, memory_of
from tensormill.runtime.tensor_spec import TensorSpec
from tensormill.runtime.watching import Clock


def run_on_cpu(
    main: GraphFunction,
    arguments: Sequence[Any],
    specs: Sequence[TensorSpec],
    out: Mapping[str, Any],
    clock: Clock | None,
) -> list[Any]:
    """`specs` has an entry for each result. It goes straight to its array in `out`, if it can."""
    in_use, destinations = list(arguments), {}
    for spec in specs:
        if spec.name in out:
            destinations[spec.name] = _destination(out[spec.name], spec, in_use)
            in_use.append(destinations[spec.name])
    into = [destinations.get(spec.name) for spec in specs] if out else []
    results = []
    for result in main.call_flat(arguments, into, clock):
        if isinstance(result, Tensor):  # from a box, so it may be an input or another output
            result = np.asarray(result)
            is_shared = any(np.may_share_memory(result, other) for other in in_use)
            in_use.append(result := result.copy() if is_shared else result)
        results.append(result.array() if type(result) is allocation.Result else result)
    return results


def run_on_gpu(
    main: GraphFunction,
    arguments: Sequence[Any],
    specs: Sequence[TensorSpec],
    out: Mapping[str, Any],
    clock: Clock | None,
) -> list[Any]:
    """Each result is copied to the CPU, unless `out` wants it on a GPU."""
    for spec in (spec for spec in specs if spec.name in out):
        if spec.tensor_count > 1 or not is_on_gpu(out[spec.name]):
            _require_destination(out[spec.name], spec)
        elif not is_writable(memory_of(out[spec.name])):
            raise InvalidValueError(f"out[{spec.name!r}] is read-only")
    results = main.call_flat(arguments, (), clock)
    arrays = [x.memory if isinstance(x, Tensor) else x.array() for x in results]
    return [x if is_on_gpu(out.get(spec.name)) else np.array(x) for spec, x in zip(specs, arrays)]


def filled(out: Mapping[str, Any], outputs: Mapping[str, Any]) -> dict[str, Any]:
    """The outputs, with those that `out` names in its arrays."""
    for name, given in out.items():
        array = memory_of(given) if is_on_gpu(given) else given
        if (result := outputs[name]) is not array:
            if (result.shape, result.dtype.name) != (array.shape, array.dtype.name):
                raise InvalidValueError(f"out[{name!r}] must be {result.dtype} {result.shape}")
            array[...] = result
    return {**outputs, **out}


def _require_destination(array: Any, spec: TensorSpec) -> None:
    if spec.tensor_count > 1:
        raise InvalidValueError(f"out takes only tensors, and not {spec}")
    if not isinstance(array, np.ndarray) or not array.flags.writeable:
        raise InvalidValueError(f"out[{spec.name!r}] must be a writable NumPy array")
    require_supported(array, spec)


def _destination(array: np.ndarray, spec: TensorSpec, in_use: Sequence[np.ndarray]) -> np.ndarray:
    """Where to compute an output that is wanted in `array`."""
    _require_destination(array, spec)
    if allocation.is_dense(array) and not any(
        np.may_share_memory(array, other) for other in in_use
    ):
        return array
    return np.empty(array.shape, array.dtype.newbyteorder("="))

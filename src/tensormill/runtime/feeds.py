"""What a model is given: its inputs by name, checked and made into arrays."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.base.errors import (
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
    did_you_mean,
)
from tensormill.base.text import printable
from tensormill.runtime.ndarray import memory_of
from tensormill.runtime.tensor_spec import ANY_RANK, TensorSpec

_HOST_MEMORY = (1, 3, 11)  # DLPack's numbers for the CPU's, plain and pinned


def made_up_inputs(
    inputs: Sequence[TensorSpec],
    shapes: Mapping[str, tuple[int, ...]],
    sizes: Mapping[str, int] | None = None,
) -> dict[str, Any]:
    """Random floats, and ones for integers. An open dimension is 1, unless it is given."""
    specs, given = {spec.name: spec for spec in inputs}, sizes or {}
    sizes = dict(given)
    require_open(sizes, open_dimensions(inputs))
    for name, shape in shapes.items():
        if name not in specs:
            raise InvalidValueError(
                f"a shape is given for {name!r}, which is not an input",
                hint=did_you_mean(name, specs),
            )
        for dim, size in zip(_named_shape(specs[name]), shape):
            if isinstance(dim, str) and given.get(dim, size) != size:
                raise InvalidValueError(
                    f"{dim!r} is given the size {given[dim]}, and {size} by the shape of {name!r}"
                )
            if isinstance(dim, str):
                sizes[dim] = size
    random = np.random.default_rng(0)
    feeds: dict[str, Any] = {}
    for name, spec in specs.items():
        if spec.shape == ANY_RANK and name not in shapes:
            raise InvalidValueError(f"the rank of {name!r} is open", hint="give its shape")
        usual = (dim if isinstance(dim, int) else sizes.get(dim, 1) for dim in _named_shape(spec))
        shape = shapes.get(name, tuple(usual))
        try:
            values = random.standard_normal(shape) if "float" in spec.dtype else np.ones(shape)
        except (ValueError, MemoryError):
            raise InvalidValueError(f"{name!r} cannot be made up in the shape {shape}") from None
        feeds[name] = np.asarray(values, spec.dtype)
        if spec.is_sequence:
            feeds[name] = [feeds[name]]
    return feeds


def open_dimensions(inputs: Sequence[TensorSpec]) -> list[str]:
    shapes = (_named_shape(spec) for spec in inputs if spec.shape != ANY_RANK)
    return list(dict.fromkeys(n for shape in shapes for n in shape if isinstance(n, str)))


def _named_shape(spec: TensorSpec) -> list[int | str]:
    """A dimension that has no name gets the one that a compiled model shows."""
    return [f"{spec.name}_dim{at}" if n == "?" else n for at, n in enumerate(spec.shape)]


def require_sizes_or_feeds(sizes: object, feeds: object) -> None:
    if not (isinstance(feeds, Mapping | None) or callable(feeds)):
        raise InvalidTypeError("feeds must be a dict from input name to array")
    if not isinstance(sizes, Mapping | None):
        raise InvalidTypeError("sizes must be a dict from the name of a dimension to its size")
    if sizes and feeds is not None:
        raise InvalidValueError("give either sizes or feeds, which have sizes of their own")


def require_open(names: Iterable[str], dimensions: Sequence[str]) -> None:
    for name in names:
        if name not in dimensions:
            listing = ", ".join(dict.fromkeys(dimensions))
            hint = f"the open ones are {listing}" if dimensions else "none is open"
            raise InvalidValueError(
                f"{name!r} is not an open dimension of the model",
                hint=did_you_mean(str(name), dimensions) or hint,
            )


def require_inputs(feeds: Mapping[str, Any], specs: Sequence[TensorSpec]) -> None:
    require_known(feeds, specs, "input")
    if missing := [str(spec) for spec in specs if spec.name not in feeds and not spec.is_optional]:
        raise InvalidValueError(f"missing input: {printable('; '.join(missing))}")


def require_known(given: Mapping[str, Any], specs: Sequence[TensorSpec], what: str) -> None:
    names = [spec.name for spec in specs]
    listing = f"the {what}s are {', '.join(map(repr, names)) or 'none'}"
    if not isinstance(given, Mapping):
        raise InvalidTypeError(
            f"expected a dict from {what} name to array, not a {type(given).__name__}", hint=listing
        )
    for name in given:
        if name not in names:
            hint = did_you_mean(str(name), names) or listing
            raise InvalidValueError(f"unknown {what} {name!r}", hint=hint)


def is_on_gpu(value: Any) -> bool:
    is_foreign = type(value) is not np.ndarray and hasattr(value, "__dlpack_device__")
    return is_foreign and value.__dlpack_device__()[0] not in _HOST_MEMORY


def as_input(value: Any, spec: TensorSpec) -> Any:
    is_used_there = is_on_gpu(value) and not spec.is_sequence
    return memory_of(value) if is_used_there else as_array(value, spec)


def as_array(value: Any, spec: TensorSpec) -> np.ndarray:
    if (spec.dtype == "bfloat16" and hasattr(value, "__dlpack__")) or is_on_gpu(value):
        value = memory_of(value)  # PyTorch gives NumPy no such array
    try:
        array = _with_width(value, spec.dtype) if is_python_data(value) else np.asarray(value)
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise InvalidValueError(
            f"input {spec.name!r} is not an array of {spec.dtype}: {error}"
        ) from error
    require_supported(array, spec)
    return array


def is_python_data(value: Any) -> bool:
    return type(value) in (list, tuple, range, int, float, bool)


def from_python(value: Any, dtype: str) -> np.ndarray:
    try:
        return _with_width(value, dtype)
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise InvalidValueError(f"the value is not an array of {dtype}: {error}") from error


def _with_width(value: Any, dtype: str) -> np.ndarray:
    """Python's numbers have no width of their own, so they take that of `dtype`, if they fit."""
    array = np.asarray(value)
    kinds = "iuf" if "float" in dtype else "iu" if "int" in dtype else ""
    if dtype == "uint64" and array.dtype.kind == "f":  # NumPy's choice for 1 beside 2**63
        numbers = np.asarray(value, object)
        if all(type(number) is int for number in numbers.flat):
            return np.asarray(value, dtype)
    if array.size and array.dtype.kind not in kinds:
        return array
    return np.asarray(array.tolist(), dtype).reshape(array.shape)


def require_supported(array: np.ndarray, spec: TensorSpec) -> None:
    """Generated code checks the dtype, but only one that it has a number for can be passed."""
    try:
        DataType(array.dtype)
    except UnsupportedError:
        raise InvalidTypeError(
            f"{spec.name!r} must have dtype {spec.dtype}, not {array.dtype}"
        ) from None

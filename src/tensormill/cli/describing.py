"""Models and arrays in a report: as lines, and as records for JSON."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensormill.runtime.model import Model


def signature_lines(model: Model, indent: str = "") -> Iterator[str]:
    for label, specs in (("input ", model.inputs), ("output", model.outputs)):
        yield from (f"{indent}{label} {spec}" for spec in specs)


def signature_record(model: Model) -> dict[str, object]:
    return {"inputs": model.inputs, "outputs": model.outputs}


def tensors_in(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A sequence gives each of its tensors under its name, and an empty optional gives none."""
    for name, value in values.items():
        items = value if isinstance(value, list) else [] if value is None else [value]
        yield from ((name, item) for item in items)


def array_line(name: str, array: Any) -> str:
    return f"{name}: {array.dtype}{list(array.shape)}"


def array_lines(values: Mapping[str, Any]) -> list[str]:
    return [array_line(name, array) for name, array in tensors_in(values)]


def array_record(name: str, array: Any) -> dict[str, object]:
    return {"name": name, "dtype": str(array.dtype), "shape": array.shape}


def array_records(values: Mapping[str, Any]) -> list[dict[str, object]]:
    return [array_record(name, array) for name, array in tensors_in(values)]

"""The part of a module that runs on a GPU. It is source, which the driver compiles."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from tensormill.runtime.gpu.driver import DeviceKernel, source_of

_LANGUAGES = {"cuda": "cu", "rocm": "hip", "opencl": "cl", "metal": "metal"}


@dataclass(frozen=True)
class DeviceCode:
    kind: str  # of the device
    kernels: tuple[DeviceKernel, ...]

    @property
    def language(self) -> str:
        """The suffix of a file for `source`."""
        return _LANGUAGES.get(self.kind, "wgsl")

    @property
    def source(self) -> str:
        return source_of(replace(each, parts=each.shown or each.parts) for each in self.kernels)

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **kernels_to_json(self.kernels)}

    @staticmethod
    def from_json(data: Mapping[str, Any] | None) -> DeviceCode | None:
        return None if data is None else DeviceCode(data["kind"], kernels_from_json(data))


def kernels_to_json(kernels: Iterable[DeviceKernel]) -> dict[str, Any]:
    """Each piece of source stands once, and the kernels give its number."""
    numbers: dict[str, int] = {}

    def numbered(parts: Iterable[str]) -> list[int]:
        return [numbers.setdefault(part, len(numbers)) for part in parts]

    rows = [{**vars(k), "parts": numbered(k.parts), "shown": numbered(k.shown)} for k in kernels]
    return {"kernels": rows, "parts": list(numbers)}


def kernels_from_json(data: Mapping[str, Any]) -> tuple[DeviceKernel, ...]:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    def kernel(row: Mapping[str, Any]) -> DeviceKernel:
        texts = {key: [data["parts"][at] for at in row[key]] for key in ("parts", "shown")}
        given = {**row, **texts}
        return DeviceKernel(*(frozen(given[field.name]) for field in fields(DeviceKernel)))

    return tuple(map(kernel, data["kernels"]))

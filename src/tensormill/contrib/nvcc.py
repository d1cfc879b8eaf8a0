"""TVM's questions about an NVIDIA architecture. Kernels are compiled by NVRTC, not by nvcc."""

from __future__ import annotations

import re

from tensormill.base.errors import InvalidValueError
from tensormill.runtime import cuda
from tensormill.target import Target

__all__ = [
    "get_target_compute_version", "have_bf16", "have_fp16", "have_int8", "have_tensorcore",
    "parse_compute_version",
]  # fmt: skip


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)\.(\d+)(\.\w+)?", str(compute_version))):
        raise InvalidValueError(f'a compute version is like "8.0", not {compute_version!r}')
    return int(match[1]), int(match[2])


def get_target_compute_version(target: Target | None = None) -> str:
    """That of `target`, or of the current one, or else of the first device."""
    chosen = target or Target.current()
    if chosen is None or chosen.gpu is None or not chosen.gpu.compute_capability:
        return cuda().compute_version
    major, minor = divmod(chosen.gpu.compute_capability, 10)
    return f"{major}.{minor}"


def have_fp16(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (5, 3)


def have_int8(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (6, 1)


def have_bf16(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (8, 0)


def have_tensorcore(compute_version: str | None = None, target: Target | None = None) -> bool:
    if compute_version is None and target is None and not cuda().exist:
        return False
    return parse_compute_version(compute_version or get_target_compute_version(target)) >= (7, 0)

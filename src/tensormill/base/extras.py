"""The packages that only some features need. Each comes with an extra of `pyproject.toml`."""

from __future__ import annotations

import importlib.util
import sys
from typing import Any

from tensormill.base.errors import TVMError, UnsupportedError

EXTRA_OF_PACKAGE = {
    "cuda": "cuda",
    "distributed": "cluster",
    "huggingface_hub": "hub",
    "jinja2": "llm",
    "pygraphviz": "explain",
    "pyopencl": "opencl",
    "rapidfuzz": "explain",
    "safetensors": "llm",
    "tokenizers": "llm",
    "torch": "torch",
    "wgpu": "vulkan",
    "xgboost": "tune",
    "ziglang": "link",
}


class MissingExtra(UnsupportedError, ModuleNotFoundError):
    """A feature needs a package that is not installed, or that does not load."""


def install_command(package: str) -> str:
    return f"pip install 'tensormill[{EXTRA_OF_PACKAGE[package]}]'"


def is_installed(package: str) -> bool:
    return sys.modules.get(package) is not None or importlib.util.find_spec(package) is not None


def require_extra(package: str, purpose: str) -> None:
    """Fail early, without the cost of an import."""
    if not is_installed(package):
        raise MissingExtra(f"{purpose} needs the package {package}", hint=install_command(package))


def import_extra(module: str, purpose: str, failure: type[TVMError] = MissingExtra) -> Any:
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except (ImportError, OSError, RuntimeError) as error:  # the last two, from a native library
        raise failure(
            f"{purpose} needs the package {package} ({error})", hint=install_command(package)
        ) from None

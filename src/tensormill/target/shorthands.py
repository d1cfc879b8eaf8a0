"""TVM's functions that name a GPU. `options` are more words of the target's description."""

from __future__ import annotations

from functools import partial

from tensormill.target.boards import Options
from tensormill.target.target import Target


def _described(start: str, model: str = "unknown", options: Options = None) -> Target:
    more = [options] if isinstance(options, str) else options or ()
    return Target(" ".join([start, f"-model={model}", *more]))


def cuda(model: str = "unknown", arch: str | None = None, options: Options = None) -> Target:
    return _described(f"cuda -arch={arch}" if arch else "cuda", model, options)


rocm = partial(_described, "rocm")
adreno = partial(_described, "opencl -device=adreno")
bifrost = partial(_described, "opencl -device=bifrost")
intel_graphics = partial(_described, "opencl -device=intel_graphics")
mali = partial(_described, "opencl -device=mali")
create = Target  # its older name

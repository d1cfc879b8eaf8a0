"""Made-up weights, chosen by the end of each parameter's name."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensormill.base.errors import InvalidValueError
from tensormill.classic.relay import transform
from tensormill.classic.relay.ty import is_dynamic
from tensormill.ir import IRModule
from tensormill.runtime import Tensor, tensor

__all__ = ["Constant", "Initializer", "Xavier", "create_workload"]

Workload = tuple[IRModule, dict[str, Tensor]]
_NEUTRAL = {"bias": 0, "beta": 0, "mean": 0, "gamma": 1, "var": 1}


class Initializer:
    """Fills an array. A subclass says in `_init_weight` what a weight gets."""

    def __call__(self, desc: str, arr: np.ndarray) -> None:
        ending = next((each for each in ("weight", *_NEUTRAL) if desc.endswith(each)), "default")
        if (fill := getattr(self, f"_init_{ending}", None)) is not None:
            fill(desc, arr)
        elif ending in _NEUTRAL:
            arr[...] = _NEUTRAL[ending]
        else:
            raise InvalidValueError(
                f"{type(self).__name__} has no values for {desc!r}",
                hint=f"name the input data, and end the others in weight, {', '.join(_NEUTRAL)}",
            )


class Xavier(Initializer):
    """Weights scaled by the square root of `magnitude` over the fan "in", "out", or their "avg"."""

    def __init__(
        self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3
    ) -> None:
        if rnd_type not in ("uniform", "gaussian") or factor_type not in ("avg", "in", "out"):
            raise InvalidValueError("rnd_type is uniform or gaussian; factor_type avg, in or out")
        self.rnd_type, self.factor_type, self.magnitude = rnd_type, factor_type, magnitude

    def _init_weight(self, name: str, arr: np.ndarray) -> None:
        if arr.ndim < 2:
            raise InvalidValueError(f"the weight {name!r} needs two dimensions to have a fan")
        outputs, inputs, *window = arr.shape
        channels = {"in": inputs, "out": outputs, "avg": (inputs + outputs) / 2}[self.factor_type]
        fan = math.prod(window) * (1 if "depthwise" in name else channels)
        scale = math.sqrt(self.magnitude / fan)
        if self.rnd_type == "uniform":
            arr[...] = np.random.uniform(-scale, scale, arr.shape)
        else:
            arr[...] = np.random.normal(0, scale, arr.shape)


class Constant(Initializer):
    """Weights that are all equal, and add up to 1."""

    def _init_weight(self, name: str, arr: np.ndarray) -> None:
        arr[...] = 1 / arr.size


def create_workload(
    net: Any, initializer: Callable[[str, np.ndarray], None] | None = None, seed: int = 0
) -> Workload:
    """The typed module, and values for its parameters but `data`. As in TVM, it seeds NumPy."""
    mod, fill = transform.InferType()(IRModule.from_expr(net)), initializer or Xavier()
    np.random.seed(seed)
    params = {}
    for param in mod["main"].params:
        if param.name_hint != "data" and not is_dynamic(kind := param.checked_type):
            fill(param.name_hint, array := np.zeros(kind.concrete_shape, str(kind.dtype)))
            params[param.name_hint] = tensor(array)
    return mod, params

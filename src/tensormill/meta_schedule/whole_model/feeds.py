"""The inputs that a model is tuned on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tensormill.base.errors import InvalidValueError
from tensormill.meta_schedule.arg_info import Sizes
from tensormill.meta_schedule.utils import require_count
from tensormill.runtime.feeds import made_up_inputs, open_dimensions, require_open
from tensormill.runtime.tensor_spec import TensorSpec


def require_sizes(dimensions: Iterable[str], sizes: Sizes) -> None:
    names = list(dict.fromkeys(dimensions))
    require_open(sizes, names)
    for name, size in sizes.items():
        require_count(f"the size of {name!r}", size)
    if missing := [name for name in names if name not in sizes]:
        given, flags = dict.fromkeys(missing, 1), " ".join(f"--size {x}=1" for x in missing)
        raise InvalidValueError(
            f"the dimension {missing[0]!r} is open, and a model is timed at one size",
            hint=f"name the size to tune at, as in sizes={given} or {flags}, or give inputs; "
            "the tuned model still takes every size",
        )


def inputs_to_tune_on(inputs: Sequence[TensorSpec], sizes: Sizes) -> dict[str, Any]:
    """Made-up ones. A size of 1 would do for a profile, but here it would choose the schedules."""
    require_sizes(open_dimensions(inputs), sizes)
    return made_up_inputs(inputs, {}, sizes)

"""What the importers share: the model's own names, and weights that travel with a function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tensormill import relax, runtime
from tensormill.base.errors import InvalidValueError
from tensormill.ir import IRModule

# The attribute that lists the data of a function's last parameters. Ours are constants, which print
# and compare like the rest of the IR. Tensors, as in TVM, will do too.
PARAMS = "params"


class SourceTensor(NamedTuple):
    """What a name of the source model became."""

    value: Any  # an expression, or the importer's own form of a sequence or a complex tensor
    node: str = ""  # that which makes it, as its span says; an input or a weight has none
    reads: Sequence[str] = ()  # the names of that node's operands


# A name has several entries if two branches use it, or if the body of a loop is converted again.
SourceNames = dict[str, list[SourceTensor]]


def detach_params(mod: IRModule) -> tuple[IRModule, dict[str, list[runtime.Tensor]]]:
    """The module without the weights that an importer attached, and those of each function."""
    detached, weights = mod.clone(), {}
    for name in mod:
        if (attached := mod[name].attrs.get(PARAMS)) is None:
            continue
        if not isinstance(attached, list | tuple) or not all(
            isinstance(each, runtime.Tensor | relax.Constant) for each in attached
        ):
            raise InvalidValueError(f"the attribute {PARAMS!r} of {name!r} is no list of tensors")
        detached[name] = mod[name].without_attr(PARAMS)
        weights[name] = [
            runtime.tensor(each.array) if isinstance(each, relax.Constant) else each
            for each in attached
        ]
    return detached, weights

"""The leaves of a graph, and the way from `R.name` to the operators."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensormill import runtime
from tensormill.base.aliases import MissingName
from tensormill.base.errors import InvalidValueError, did_you_mean
from tensormill.ir import Node, Op
from tensormill.relax import expr as e
from tensormill.relax import op
from tensormill.relax.operator import operator_functions
from tensormill.relax.struct_info import ShapeExpr


def Call(
    callee: str,
    args: Sequence[Any],
    attrs: Mapping[str, Any] | Node | None = None,
    sinfo_args: Sequence[Any] = (),
) -> e.Call:
    """A call of the operator named `callee`, with nothing converted or filled in."""
    operator = Op.get(callee)
    if isinstance(attrs, Mapping):
        if not operator.has_attr(e.DEFINITION):
            raise InvalidValueError(f"{callee} has no attributes")
        attrs = operator.get_attr(e.DEFINITION)(**attrs)
    return e.Call(operator, tuple(args), attrs, tuple(sinfo_args))


VALUES: dict[str, Any] = {
    "Call": Call,
    "ExternFunc": e.ExternFunc,
    "ShapeExpr": ShapeExpr,
    "TupleGetItem": e.TupleGetItem,
    "const": e.const,
    "dtype": e.DataTypeImm,
    "prim_value": e.PrimValue,
    "shape": ShapeExpr,
    "str": e.StringImm,
    "tuple": lambda *fields: e.Tuple(fields),
    "cpu": runtime.cpu,
    "device": runtime.device,
}


@dataclass(frozen=True)
class _Family:
    """The operators whose names start with `prefix`, for a family that a user has begun."""

    prefix: str

    def __getattr__(self, name: str) -> Any:
        return _family(f"{self.prefix}{name}.") or operator_functions(self.prefix)[0](name)


def _family(prefix: str) -> _Family | None:
    return _Family(prefix) if any(x.startswith(prefix) for x in Op.list_op_names()) else None


def find(name: str, also: Iterable[str] = ()) -> Any:
    """What `R.name` means. `also` has more names to suggest if it means nothing."""
    found = VALUES.get(name) or getattr(op, name, None) or _family(f"relax.{name}.")
    if found and not name.startswith("_"):
        return found
    raise MissingName(f"R has no {name!r}", hint=did_you_mean(name, [*names(), *also]))


def names() -> list[str]:
    operators = (name for name in dir(op) if callable(getattr(op, name)))
    return [*VALUES, *operators, "image", "memory", "nn", "vision"]

"""The arguments of a step as a trace keeps them: free of any one function's variables.

An expression or an index map becomes a `Term`, which can be evaluated on another schedule, printed
as Python, or written as JSON.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np

from tensormill import tir
from tensormill.base.errors import InvalidValueError
from tensormill.base.stored import require_type
from tensormill.schedule.handles import BlockRV, Handle, LoopRV, Sample, map_items
from tensormill.tir import PrimFunc, Var, op
from tensormill.tir.index_map import IndexMap
from tensormill.tir.stmt import walk_statements


@dataclass(frozen=True)
class Term:
    kind: str
    operands: tuple[Any, ...]


# For each kind of term: how it prints, and what builds it.
_OPERATIONS: dict[str, tuple[str, Callable[..., Any]]] = {
    "Add": ("({} + {})", op.add),
    "Sub": ("({} - {})", op.subtract),
    "Mul": ("({} * {})", op.multiply),
    "FloorDiv": ("({} // {})", op.floordiv),
    "FloorMod": ("({} % {})", op.floormod),
    "Mod": ("tir.truncmod({}, {})", op.truncmod),
    "Min": ("tir.min({}, {})", op.min),
    "Max": ("tir.max({}, {})", op.max),
    "Cast": ("{}.astype({})", op.cast),
    "const": ("tir.const({}, {})", op.const),
    "float": ("float({})", float),
}
_Operand = Term | Sample | float
_OPERANDS: dict[str, Any] = {
    **dict.fromkeys(_OPERATIONS, tuple[_Operand, _Operand]),
    **dict.fromkeys(("Cast", "const"), tuple[_Operand, str]),
    **dict.fromkeys(("index", "params", "shape_vars"), tuple[int]),
    "float": tuple[Literal["inf", "-inf", "nan"]],
    "lambda": tuple[Annotated[int, range(65).__contains__, "a rank"], Any],
}


def handles_in(value: Any) -> list[Handle]:
    found: list[Any] = []
    map_items(value, found.append, (Handle, Term))
    return [h for v in found for h in (handles_in(v.operands) if isinstance(v, Term) else [v])]


class Observed:
    """A user's index map, which remembers what it was asked and what it answered."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.call: tuple[Sequence[Var], Any] | None = None

    def __call__(self, *indices: Any, **named: Any) -> Any:
        results = self.function(*indices, **named)
        self.call = (*indices, *named.values()), results
        return results


def record(value: Any, func: PrimFunc, samples: Mapping[Var, Any], arguments: Any = ()) -> Any:
    """`value`, an argument of a step on `func`, with terms in place of its expressions."""

    def part(inner: Any) -> Any:
        return record(inner, func, samples, arguments)

    match value:
        case list() | tuple() | dict():
            return map_items(value, part, object)
        case Observed(call=None):
            return value.function
        case Observed(call=(indices, results)) | IndexMap(indices, results):
            return Term("lambda", (len(indices), record(results, func, samples, indices)))
        case tir.Buffer():
            return value.name
        case np.generic():
            return part(value.item())
        case float() if not math.isfinite(value):
            return Term("float", (str(value),))
        case tir.IntImm() | tir.FloatImm():
            return Term("const", (part(value.value), str(value.dtype)))
        case tir.Cast():
            return Term("Cast", (part(value.value), str(value.dtype)))
        case tir.BinaryOp() if type(value).__name__ in _OPERATIONS:
            a, b = value.a, value.b  # beside an expression, a bare number takes its dtype
            sides = (x.value if isinstance(x, tir.IntImm) else part(x) for x in (a, b))
            return Term(type(value).__name__, tuple(sides))
        case Var() if value in samples:
            return Sample(value)
        case Var():
            places = {"index": arguments, "params": func.params, "shape_vars": func.shape_vars}
            for kind, variables in places.items():
                for at, var in enumerate(variables):
                    if var is value:
                        return Term(kind, (at,))
            # The map of `transform_block_layout` may name the block's axes, for its parameters.
            for block in walk_statements(func.body, tir.Block) if arguments else ():
                for at, axis in enumerate(block.iter_vars):
                    if axis.var is value:
                        return Term("index", (at,))
    return value


def evaluate(value: Any, sch: Any, handles: Mapping[Handle, Any], indices: Any = ()) -> Any:
    """What `record` was given, for a step on `sch` whose handles are `handles`."""

    def evaluate_item(item: Handle | Term) -> Any:
        if isinstance(item, Handle):
            if item not in handles:
                raise InvalidValueError("the trace uses a handle that none of its steps gave here")
            return handles[item]
        match item:
            case Term("lambda", (count, results)):
                return _taking(count, lambda *given: evaluate(results, sch, handles, given))
            case Term("index" | "params" | "shape_vars", (at,)):
                variables = indices if item.kind == "index" else getattr(sch.func, item.kind)
                if at not in range(len(variables)):
                    raise InvalidValueError(f"the trace needs {item.kind}[{at}], which is missing")
                return variables[at]
        return _OPERATIONS[item.kind][1](*evaluate(item.operands, sch, handles, indices))

    return map_items(value, evaluate_item, (Handle, Term))


def _taking(count: int, function: Any) -> Any:
    kind = inspect.Parameter.POSITIONAL_ONLY
    function.__signature__ = inspect.Signature(
        [inspect.Parameter(f"i{n}", kind) for n in range(count)]
    )
    return function


class _Code(str):
    def __repr__(self) -> str:
        return str(self)


def python_text(value: Any, names: Mapping[Handle, str]) -> str:
    """Python that gives the value, where `sch` is the schedule and `tir` is imported."""

    def code(item: Handle | Term) -> str:
        match item:
            case Handle():
                return names.get(item, "_")
            case Term("lambda", (count, results)):
                indices = ", ".join(f"i{at}" for at in range(count))
                return f"lambda {indices}: {python_text(results, names)}"
            case Term("index", (at,)):
                return f"i{at}"
            case Term("params" | "shape_vars", (at,)):
                return f"sch.func.{item.kind}[{at}]"
        return _OPERATIONS[item.kind][0].format(*(python_text(x, names) for x in item.operands))

    return repr(map_items(value, lambda item: _Code(code(item)), (Handle, Term)))


def to_json(value: Any, names: Mapping[Handle, str]) -> Any:
    """Whatever JSON has no form for becomes an object with one key, which says what it is."""
    match value:
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [to_json(item, names) for item in value]
        case tuple():
            return {"tuple": to_json(list(value), names)}
        case dict():
            return {"dict": to_json([list(pair) for pair in value.items()], names)}
        case Handle():
            return {"handle": names.get(value, "_")}
        case Term():
            return {value.kind: to_json(list(value.operands), names)}
    raise InvalidValueError(f"a trace cannot hold {value!r} in JSON")


def from_json(value: Any) -> Any:
    if isinstance(value, list):
        return [from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    match kind:
        case "tuple":
            return tuple(from_json(content))
        case "dict":
            return dict(from_json(content))
        case "handle":
            return named_handle(content)
    if kind not in _OPERANDS:
        raise InvalidValueError(f"{kind!r} is not a kind of value")
    require_type(operands := from_json(content), _OPERANDS[kind], kind)
    return Term(kind, tuple(operands))


def named_handle(name: str) -> Handle:
    return {kind.prefix: kind for kind in (LoopRV, BlockRV, Sample)}[name[0]](name)

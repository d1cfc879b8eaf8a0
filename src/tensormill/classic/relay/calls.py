"""One call of a Relay operator, as Relax."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tensormill import relax, tir
from tensormill.base.errors import (
    DiagnosticError,
    InvalidTypeError,
    InvalidValueError,
    TVMError,
    UnsupportedError,
)
from tensormill.classic.relay.attrs import Attrs
from tensormill.classic.relay.dimensions import Dimensions
from tensormill.classic.relay.expr import Call
from tensormill.classic.relay.op.op import has_own_compute, own_compute
from tensormill.classic.relay.op.table import TO_RELAX, WEIGHTS
from tensormill.classic.relay.ty import Type, fits

_RELAX_SUBJECT = re.compile(r"^\w+( of [^:]*)?: ")


@contextmanager
def naming(call: Call, types: Any) -> Iterator[None]:
    """Begin each error with the operator and `types()`, and point at the line of the call."""
    try:
        yield
    except TVMError as error:
        shown = ", ".join("?" if each is None else str(each) for each in types())
        reason = _RELAX_SUBJECT.sub("", error.message)
        message = f"{call.op.name}({shown}) is ill-typed: {reason}"
        hint = error.hint and error.filled(error.hint)
        raise DiagnosticError(message, at=call.span, hint=hint) from None
    except (TypeError, ValueError, LookupError) as error:  # an attribute of the wrong kind
        message = f"{call.op.name} cannot take {call.attrs or 'these arguments'}: {error}"
        raise DiagnosticError(message, at=call.span) from error


def attributes_of(call: Call) -> dict[str, Any]:
    """With the defaults of those that a call made by hand leaves out."""
    defaults, given = getattr(call.op, "defaults", {}), call.attrs.entries if call.attrs else {}
    if getattr(call.op, "num_inputs", -1) not in (-1, len(call.args)):
        raise InvalidTypeError(f"it takes {call.op.num_inputs} arguments, not {len(call.args)}")
    if not call.op.has_attr(TO_RELAX):
        return dict(given)
    entries = {**defaults, **given}
    for key, value in entries.items():
        if key not in defaults or value is inspect.Parameter.empty:
            raise InvalidTypeError(f"{key!r} is {'missing' if key in defaults else 'no attribute'}")
    return entries


def require_tensors(call: Call, operands: Sequence[Any]) -> None:
    takes_tuple = getattr(call.op, "takes_tuple", False)
    for position, operand in enumerate(operands):
        if operand is None:
            continue
        info = operand.struct_info
        infos = getattr(info, "fields", None) or [None] if takes_tuple else [info]
        if not all(isinstance(x, relax.TensorStructInfo) and x.is_known for x in infos):
            wanted = "a tuple of tensors" if takes_tuple else "a tensor"
            raise InvalidTypeError(f"argument {position} must be {wanted}")


def weight_shapes(call: Call, operands: Sequence[Any]) -> list[Any]:
    """For each operand but the first: the extents that the attributes call for, or None."""
    infos: list[Any] = [getattr(operand, "struct_info", None) for operand in operands]
    shapes = [list(x.shape) if getattr(x, "shape", None) is not None else None for x in infos]
    if not call.op.get_attr(WEIGHTS) or not shapes or shapes[0] is None:
        return []
    wanted = call.op.get_attr(WEIGHTS)(Attrs(attributes_of(call)), *shapes)
    for position, (extents, given) in enumerate(zip(wanted, shapes[1:]), 1):
        if extents is None or given is None:
            continue
        sizes = [None if x is None else tir.op.const_int(tir.op.convert(x)) for x in extents]
        pairs = ({size, tir.op.const_int(extent)} - {None} for size, extent in zip(sizes, given))
        if len(sizes) != len(given) or any(len(pair) > 1 for pair in pairs):
            shape = ", ".join("?" if size is None else str(size) for size in sizes)
            raise InvalidValueError(f"argument {position} must have the shape ({shape})")
    return wanted


def translated(call: Call, operands: Sequence[Any], dimensions: Dimensions, runs: bool) -> Any:
    """Unless it `runs`, an operator needs only a type relation."""
    op, entries = call.op, attributes_of(call)
    if op.has_attr(TO_RELAX):
        usual = op.get_attr(TO_RELAX)(*operands, **entries)
        if not has_own_compute(op):
            return usual
        stated = dimensions.type_of(usual.struct_info)
    else:
        stated = _related(call, operands, dimensions)
    if has_own_compute(op):
        result = own_compute(op, call.attrs, operands, stated)
        if stated is not None and not fits(stated, found := dimensions.type_of(result.struct_info)):
            raise InvalidValueError(f"its compute gives {found}, where the type is {stated}")
        return result
    if runs or stated is None:
        hint = "give it one with relay.op.register_compute"
        raise UnsupportedError("the operator has no compute", hint=hint)
    return relax.Var("result", dimensions.struct_info(stated))


def _related(call: Call, operands: Sequence[Any], dimensions: Dimensions) -> Type | None:
    relation = call.op.get_attr("type_relation")
    types = [dimensions.type_of(operand.struct_info) for operand in operands]
    if callable(relation):
        if (result := relation(types, call.attrs)) is None:
            raise InvalidValueError("its type relation gives no type")
        return result
    if relation in ("Identity", "IdentityRel"):
        return types[0]
    if relation in ("Broadcast", "BroadcastRel"):
        return dimensions.type_of(relax.op.add(*operands).struct_info)
    return None

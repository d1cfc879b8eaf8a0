"""Whether a node's fields are as annotated. Constructors trust that, and so text is checked."""

from __future__ import annotations

import functools
import sys
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, get_type_hints

from tensormill.base.errors import InvalidTypeError, located
from tensormill.base.stored import require_type
from tensormill.ir.module import GlobalVar
from tensormill.ir.nodes import Holds, Node
from tensormill.ir.rewriting import children_first
from tensormill.ir.span import Span


def require_fields(kind: Any, fields: Mapping[str, Any]) -> None:
    """`fields` are some or all of those for a node of the class `kind`."""
    types = _field_types(kind)
    for field in kind.node_fields:
        is_loose = kind._has_loose_data and field.holds is Holds.DATA
        if (value := fields.get(field.name, field.default)) is not field.default and not is_loose:
            require_type(value, types[field.name], f"{kind.type_key}.{field.name}")


def require_names(root: Node) -> None:
    """Every name, scope and key of an annotation, in `root` and below it, is a string."""
    for each in children_first(root):
        if not isinstance(each.span, Span | None):  # it is the last parameter of a constructor
            raise InvalidTypeError(f"a {type(each).__name__} is given one argument too many")
        kind: Any = type(each)
        if names := _fields_with_names(kind):
            with located(each.span):
                require_fields(kind, {name: getattr(each, name) for name in names})


@functools.cache
def _fields_with_names(kind: Any) -> list[str]:
    types = _field_types(kind)
    return [each.name for each in kind.node_fields if types[each.name] in (str, Mapping[str, Any])]


@functools.cache
def _field_types(kind: Any) -> dict[str, Any]:
    expr = getattr(sys.modules.get(kind.__module__), "Expr", None)
    try:  # a function's name may stand for an expression
        names = {"Expr": expr | GlobalVar} if isinstance(expr, type) else None
        return get_type_hints(kind, localns=names)
    except NameError:  # a user's class, whose annotations name something local
        return defaultdict(lambda: Any)

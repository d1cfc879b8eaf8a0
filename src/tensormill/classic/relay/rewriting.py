"""Rewriting a graph of any depth."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.classic.relay.analysis import bound_vars, free_vars
from tensormill.classic.relay.expr import Constant, Expr, Function, Let, Var
from tensormill.classic.relay.scopes import Placement, parts
from tensormill.classic.relay.ty import fits
from tensormill.ir.rewriting import children_first
from tensormill.relax import const

# It gets an expression whose parts are rewritten, and the original. None keeps the first.
Rule = Callable[[Any, Any], Any]
_GROUP_ATTRS = ("Primitive", "Composite", "Compiler", "PartitionedFromPattern")


def rewritten(
    root: Any,
    rule: Rule | None = None,
    done: dict[Any, Any] | None = None,
    is_closed: Callable[[Any], bool] = lambda expr: False,
) -> Any:
    """Apply `rule` to each expression, parts first. What does not change stays the same object.

    `done` gets what each has become. Neither its keys nor what `is_closed` are looked into.
    """
    done = {} if done is None else done
    for old in children_first(root, lambda x: () if x in done or is_closed(x) else parts(x)):
        if old not in done and not is_closed(old):
            new = old.map_children(lambda part: done.get(part, part))
            changed = rule(new, old) if rule else None
            done[old] = new if changed is None else Expr.coerce(changed)
    return done.get(root, root)


def is_group(expr: Any) -> bool:
    """Whether `expr` is a function that fusion or a pattern made, which passes leave as it is."""
    return isinstance(expr, Function) and not expr.attrs.keys().isdisjoint(_GROUP_ATTRS)


def outlined(result: Expr, inputs: Sequence[Any], name: str, attrs: Mapping[str, Any]) -> Function:
    """The part of a graph between `inputs` and `result`, as a function. `name` takes a number."""
    params = tuple(
        Var(name.format(at), getattr(each, "_checked_type_", None))
        for at, each in enumerate(inputs)
    )
    return Function(params, rewritten(result, done=dict(zip(inputs, params))), attrs=attrs)


def inlined(func: Function, args: Sequence[Expr]) -> Expr:
    """The body of `func` for these arguments, with new variables in place of those it defines."""
    fresh = {var: var.replace() for var in bound_vars(func.body)}
    return rewritten(func.body, done=fresh | dict(zip(func.params, args)))


def without_lets(func: Function, is_inlined: Callable[[Let], bool]) -> Function:
    """Put the value of each `Let` that `is_inlined` in the places of its variable."""
    placement = Placement(func)
    done: dict[Any, Any] = {}
    dropped = {var for var, let in placement.lets.items() if is_inlined(let)}
    for old in placement.order:
        if old in dropped:
            done[old] = done[placement.lets[old].value]
        elif isinstance(old, Let) and old.var in dropped:
            done[old] = done[old.body]
        else:
            done[old] = old.map_children(lambda part: done.get(part, part))
    return done[func]


def bind(expr: Any, binds: Mapping[Var, Any]) -> Any:
    if not all(isinstance(key, Var) for key in binds):
        hint = "relay.build_module.bind_params_by_name takes names"
        raise InvalidTypeError("bind takes a dict from relay.Var to expression", hint=hint)
    values = {key: Expr.coerce(value) for key, value in binds.items()}
    if not isinstance(expr := Expr.coerce(expr), Function):
        return rewritten(expr, done=values)
    body = rewritten(expr.body, done=dict(values))
    params = [param for param in expr.params if param not in values]
    known = {*params, *free_vars(expr)}
    return expr.replace(params=params + [x for x in free_vars(body) if x not in known], body=body)


def bind_params_by_name(func: Function, params: Mapping[str, Any]) -> Function:
    """`func` with constants in place of the parameters that `params` names; it may name others."""
    binds: dict[Var, Constant] = {}
    for param in func.params:
        if (name := param.name_hint) not in params:
            continue
        if any(name == other.name_hint for other in binds):
            raise InvalidValueError(f"the function has two parameters named {name!r}", at=func.span)
        value = params[name]
        binds[param] = value if isinstance(value, Constant) else Constant(const(value).array)
        wanted, given = param.type_annotation, binds[param].checked_type
        if wanted is not None and not fits(wanted, given):
            raise InvalidValueError(f"the parameter {name!r} is {wanted}, but its value is {given}")
    return bind(func, binds)

"""What `lower` and `build` take, as a module of TensorIR functions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Protocol, runtime_checkable

from tensormill.base.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tensormill.ir import IRModule
from tensormill.tir import PrimFunc


@runtime_checkable
class Computation(Protocol):
    """It becomes a function once its arguments are named. In a build, the target is current."""

    def as_prim_func(self, args: Any, binds: Any = None) -> PrimFunc: ...


def as_module(source: object, args: Any, binds: Any, name: str | None) -> IRModule:
    """`name` is for a function that has none. A list of functions and modules is joined."""
    if isinstance(source, Computation):
        source, name = source.as_prim_func(args, binds), name or "main"
    elif args is not None or binds is not None:
        raise UnsupportedError(
            "a TensorIR function lists its own arguments",
            hint="give no `args` or `binds`; those are for a schedule from te.create_schedule",
        )
    if isinstance(source, PrimFunc):
        is_named = not name or "global_symbol" in source.attrs
        return IRModule.from_expr(source if is_named else source.with_attr("global_symbol", name))
    if isinstance(source, list | tuple):
        return _joined(as_module(each, None, None, None) for each in source)
    if not isinstance(source, IRModule):
        raise InvalidTypeError(
            f"expected an IRModule or a PrimFunc, not a {type(source).__name__}",
            hint="use a schedule's `.mod`, or te.create_prim_func of tensors",
        )
    return source


def _joined(modules: Iterable[IRModule]) -> IRModule:
    whole = IRModule()
    for mod in modules:
        for name in mod:
            if name in whole:
                raise InvalidValueError(
                    f"two functions are called {name!r}", hint="give each its own `name=` in lower"
                )
            whole[name] = mod[name]
    return whole


def only_entry(by_target: Mapping[Any, object]) -> tuple[Any, object]:
    """The target and the functions of `{target: functions}`."""
    if len(by_target) != 1:
        raise UnsupportedError(
            f"a build is for one target, not {len(by_target)}",
            hint="build for each, and join the modules with import_module",
        )
    return next(iter(by_target.items()))

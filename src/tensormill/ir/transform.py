"""Passes, and ways to make and chain them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from tensormill.base.errors import InvalidTypeError, InvalidValueError, did_you_mean
from tensormill.ir.module import BaseFunc, IRModule
from tensormill.ir.pass_context import PassContext, PassInfo

__all__ = ["ModulePass", "Pass", "PassContext", "PassInfo", "PrintIR", "Sequential", "module_pass"]

F = TypeVar("F", bound=BaseFunc)

# The latest pass of each name, for the passes that require it.
_by_name: dict[str, Pass] = {}


class Pass:
    """A named function from a module to a new module."""

    def __init__(
        self,
        name: str,
        transform: Callable[[IRModule], IRModule],
        opt_level: int = 0,
        required: Iterable[str] | None = None,
    ) -> None:
        self.info = PassInfo(opt_level, name, tuple(required or ()))
        self._transform = transform
        _by_name[name] = self

    def __call__(self, mod: IRModule) -> IRModule:
        name = self.info.name
        if not isinstance(mod, IRModule):
            raise InvalidTypeError(
                f"the pass {name} takes an IRModule, not a {type(mod).__name__}",
                hint="IRModule.from_expr(func) makes one of a function",
            )
        context = PassContext.current()
        if name not in context.required_pass and False in context.notify(
            "should_run", mod, self.info
        ):
            return mod
        context.notify("run_before_pass", mod, self.info)
        mod = self._transform(mod)
        if not isinstance(mod, IRModule):
            raise InvalidTypeError(f"the pass {name} must return an IRModule, not {mod!r}")
        context.notify("run_after_pass", mod, self.info)
        return mod

    def __repr__(self) -> str:
        return f"<pass {self.info.name} at level {self.info.opt_level}>"


class Sequential(Pass):
    """Run, in order, those of `passes` that the context enables, each after those it requires."""

    def __init__(
        self,
        passes: Iterable[Pass] | None = None,
        opt_level: int = 0,
        name: str = "sequential",
        required: Iterable[str] | None = None,
        traceable: bool = False,
    ) -> None:
        super().__init__(name, self._run, opt_level, required)
        self.passes = tuple(passes or ())
        for each in self.passes:
            require_pass(each)

    def _run(self, mod: IRModule) -> IRModule:
        context = PassContext.current()
        for each in self.passes:
            if context.enables(each.info):
                for name in each.info.required:
                    mod = _required(name, each)(mod)
                mod = each(mod)
        return mod


def require_pass(candidate: object) -> None:
    if not isinstance(candidate, Pass):
        hint = "call it, to make the pass" if callable(candidate) else None
        raise InvalidTypeError(f"{candidate!r} is not a pass", hint=hint)


def _required(name: str, user: Pass) -> Pass:
    if name not in _by_name:
        raise InvalidValueError(
            f"the pass {user.info.name} requires {name!r}, and no such pass has been made",
            hint=did_you_mean(name, _by_name),
        )
    return _by_name[name]


def each_function(kind: type[F], name: str, change: Callable[[F], F], opt_level: int = 0) -> Pass:
    """A pass that applies `change` to each function of class `kind`."""
    return Pass(name, lambda mod: map_functions(mod, kind, change), opt_level)


def map_functions(mod: IRModule, kind: type[F], change: Callable[[F], F]) -> IRModule:
    result = mod.clone()
    for name, func in mod.functions_of(kind).items():
        result[name] = change(func)
    return result


def pass_decorator(method: str, run: Callable[[Any, IRModule], IRModule]) -> Callable[..., Any]:
    """A decorator that makes a pass of a function, or a class of passes of a class with `method`.

    `run(function, mod)` applies the user's function or method to a module.
    """

    def decorator(
        pass_func: Any = None,
        opt_level: int | None = None,
        name: str | None = None,
        required: Iterable[str] | None = None,
        traceable: bool = False,
    ) -> Any:
        if not isinstance(opt_level, int):
            raise InvalidTypeError("a pass needs an opt_level, such as opt_level=0")
        if pass_func is None:
            return functools.partial(decorator, opt_level=opt_level, name=name, required=required)
        title, level = name or pass_func.__name__, opt_level
        if not inspect.isclass(pass_func):
            return Pass(title, functools.partial(run, pass_func), opt_level, required)
        if not hasattr(pass_func, method):
            raise InvalidTypeError(f"to be a pass, the class {title} needs a method {method}")

        class UserPass(Pass):
            def __init__(self, *args: Any, **options: Any) -> None:
                self._instance = pass_func(*args, **options)
                step = functools.partial(run, getattr(self._instance, method))
                super().__init__(title, step, level, required)

            def __getattr__(self, attribute: str) -> Any:
                return getattr(vars(self).get("_instance"), attribute)

        UserPass.__name__, UserPass.__doc__ = pass_func.__name__, pass_func.__doc__
        return UserPass

    return decorator


# The user's pass gets a copy, which it may change.
module_pass = pass_decorator(
    "transform_module", lambda step, mod: step(mod.clone(), PassContext.current())
)
ModulePass = Pass


def PrintIR(header: str = "", show_meta_data: bool = False) -> Pass:
    """Print the module, and leave it as it is."""

    def show(mod: IRModule) -> IRModule:
        print(f"# {header}\n{mod.script()}" if header else mod.script())
        return mod

    return Pass("PrintIR", show)

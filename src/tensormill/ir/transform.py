"""Passes, and the context that decides which of them run and who watches."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextvars import ContextVar, Token
from dataclasses import dataclass
from typing import Protocol, TypeVar

from tensormill.ir.module import BaseFunc, IRModule

F = TypeVar("F", bound=BaseFunc)


@dataclass(frozen=True)
class PassInfo:
    name: str
    opt_level: int = 0


class PassInstrument(Protocol):
    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None: ...

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None: ...


class PassContext:
    """The options of the passes that run inside its `with` block."""

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[PassInstrument] | None = None,
    ) -> None:
        self.opt_level = opt_level
        self.required_pass = frozenset(required_pass or ())
        self.disabled_pass = frozenset(disabled_pass or ())
        self.instruments = tuple(instruments or ())
        self._tokens: list[Token[PassContext | None]] = []

    @staticmethod
    def current() -> PassContext:
        return _current.get() or PassContext()

    def enables(self, info: PassInfo) -> bool:
        if info.name in self.disabled_pass:
            return False
        return info.name in self.required_pass or info.opt_level <= self.opt_level

    @property
    def options(self) -> tuple[int, list[str], list[str]]:
        """All that can change the result of a pipeline, as arguments for a context like this."""
        return self.opt_level, sorted(self.required_pass), sorted(self.disabled_pass)

    def __enter__(self) -> PassContext:
        self._tokens.append(_current.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._tokens.pop())


_current: ContextVar[PassContext | None] = ContextVar("pass context", default=None)


class Pass:
    """A named function from a module to a new module."""

    def __init__(
        self, name: str, transform: Callable[[IRModule], IRModule], opt_level: int = 0
    ) -> None:
        self.info = PassInfo(name, opt_level)
        self._transform = transform

    def __call__(self, mod: IRModule) -> IRModule:
        instruments = PassContext.current().instruments
        for instrument in instruments:
            instrument.run_before_pass(mod, self.info)
        mod = self._transform(mod)
        for instrument in instruments:
            instrument.run_after_pass(mod, self.info)
        return mod


class Sequential(Pass):
    """Run, in order, those of `passes` that the current context enables."""

    def __init__(
        self, passes: Iterable[Pass], opt_level: int = 0, name: str = "sequential"
    ) -> None:
        super().__init__(name, self._run, opt_level)
        self.passes = tuple(passes)

    def _run(self, mod: IRModule) -> IRModule:
        context = PassContext.current()
        for each in self.passes:
            if context.enables(each.info):
                mod = each(mod)
        return mod


def each_function(kind: type[F], name: str, change: Callable[[F], F], opt_level: int = 0) -> Pass:
    """A pass that applies `change` to each function of class `kind`."""

    def transform(mod: IRModule) -> IRModule:
        result = mod.clone()
        for func_name, func in mod.functions_of(kind).items():
            result[func_name] = change(func)
        return result

    return Pass(name, transform, opt_level)


class PassTimer:
    """An instrument that adds up the seconds spent in each pass, nested passes included."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        self.seconds[info.name] -= time.perf_counter()

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        self.seconds[info.name] += time.perf_counter()

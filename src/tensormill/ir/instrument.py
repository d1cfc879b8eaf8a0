"""Instruments: objects in a `PassContext` that watch its passes, and may stop them."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Container
from typing import TypeVar

from tensormill.base.errors import InvalidTypeError, InvalidValueError
from tensormill.ir.module import IRModule
from tensormill.ir.pass_context import PassContext, PassInfo

C = TypeVar("C", bound=type)


class PassInstrument:
    """The methods that an instrument may have."""

    def enter_pass_ctx(self) -> None:
        """Its context starts."""

    def exit_pass_ctx(self) -> None:
        """Its context ends."""

    def should_run(self, mod: IRModule, info: PassInfo) -> bool:
        """False skips the pass, unless the context requires it."""
        return True

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        """A pass is about to get `mod`."""

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        """A pass has returned `mod`."""


def pass_instrument(pi_cls: C) -> C:
    """Check that a class is an instrument."""
    events = [name for name in vars(PassInstrument) if not name.startswith("_")]
    if not any(hasattr(pi_cls, event) for event in events):
        raise InvalidTypeError(f"an instrument needs one of the methods {', '.join(events)}")
    return pi_cls


class PassTimingInstrument(PassInstrument):
    """Adds up the `seconds` spent in each pass, nested passes included."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        self.seconds[info.name] -= time.perf_counter()

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        self.seconds[info.name] += time.perf_counter()

    def render(self: PassTimingInstrument | None = None) -> str:
        """A line for each pass. Called on the class, it reports the current context's timer."""
        timers = [self] if self else PassContext.current().instruments
        for timer in timers:
            if isinstance(timer, PassTimingInstrument):
                return "\n".join(
                    f"{name}: {took * 1e6:.0f}us" for name, took in timer.seconds.items()
                )
        raise InvalidValueError("the current PassContext has no PassTimingInstrument")


class PassPrintingInstrument(PassInstrument):
    """Prints the module before and after the passes that are named; None names them all."""

    def __init__(
        self,
        print_before_pass_names: Container[str] | None,
        print_after_pass_names: Container[str] | None,
    ) -> None:
        self._names = {"Before": print_before_pass_names, "After": print_after_pass_names}

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        self._show("Before", mod, info)

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        self._show("After", mod, info)

    def _show(self, moment: str, mod: IRModule, info: PassInfo) -> None:
        names = self._names[moment]
        if names is None or info.name in names:
            print(f"# {moment} {info.name}\n{mod.script()}")


def PrintBeforeAll() -> PassInstrument:
    return PassPrintingInstrument(None, ())


def PrintAfterAll() -> PassInstrument:
    return PassPrintingInstrument((), None)

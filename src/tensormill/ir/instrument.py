"""Instruments: objects in a `PassContext` that watch its passes, and may stop them."""

from __future__ import annotations

import re
import time
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensormill.base.errors import FileError, InvalidTypeError, InvalidValueError
from tensormill.base.files import PathLike, writing
from tensormill.ir.module import IRModule
from tensormill.ir.pass_context import PassContext, PassInfo

__all__ = [
    "DumpIR", "PassInstrument", "PassPrintingInstrument", "PassTimingInstrument", "PrintAfterAll",
    "PrintBeforeAll", "pass_instrument",
]  # fmt: skip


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

    # TVM has none of the rest. Their arguments belong to higher layers, and so have no types here.

    def run_after_schedule(self, before: Any, schedule: Any, author: object) -> None:
        """`author`, a default rule or a tuning record, has made a Schedule of a PrimFunc."""

    def run_after_memory_plan(self, body: Any, zones: Sequence[Any]) -> None:
        """The tensors of a host function have their places; see `relax.memory.Zone`."""

    def run_before_kernels(self, symbols: Mapping[str, str]) -> None:
        """A graph's kernels are about to be compiled. Equal ones share a symbol."""


def pass_instrument(pi_cls: Any = None) -> Any:
    """Check that a class is an instrument. It decorates with or without parentheses."""
    if pi_cls is None:
        return pass_instrument
    if not isinstance(pi_cls, type):
        raise InvalidTypeError(f"an instrument is a class, not a {type(pi_cls).__name__}")
    events = [name for name in vars(PassInstrument) if not name.startswith("_")]
    if not any(hasattr(pi_cls, event) for event in events):
        raise InvalidTypeError(f"an instrument needs one of the methods {', '.join(events)}")
    return pi_cls


@dataclass
class _Timing:
    seconds: float = 0.0
    inner: dict[str, _Timing] = field(default_factory=dict)

    def lines(self, depth: int, total: float) -> Iterator[str]:
        around = self.seconds or total
        for name, timing in self.inner.items():
            own = max(timing.seconds - sum(each.seconds for each in timing.inner.values()), 0)
            times = f"{timing.seconds * 1e6:.0f}us [{own * 1e6:.0f}us]"
            shares = f"({timing.seconds / total:.2%}; {timing.seconds / around:.2%})"
            yield "\t" * depth + f"{name}: {times} {shares}"
            yield from timing.lines(depth + 1, total)


class PassTimingInstrument(PassInstrument):
    """Adds up the `seconds` spent in each pass, nested passes included."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._root = _Timing()
        self._running: list[tuple[str, _Timing, float]] = []

    def exit_pass_ctx(self) -> None:
        if not PassContext.current().instruments.count(self):
            self._running.clear()  # of passes that have failed

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        outer = self._running[-1][1] if self._running else self._root
        timing = outer.inner.setdefault(info.name, _Timing())
        self._running.append((info.name, timing, time.perf_counter()))

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        while self._running:  # an inner pass that has failed ends here too
            name, timing, start = self._running.pop()
            timing.seconds += (took := time.perf_counter() - start)
            self.seconds[name] += took
            if name == info.name:
                return

    def render(self: PassTimingInstrument | None = None) -> str:
        """A line for each pass, under the one that ran it: `time [own time] (of all; of that one)`.

        Called on the class, it reports the current context's timer.
        """
        for timer in [self] if self else PassContext.current().instruments:
            if isinstance(timer, PassTimingInstrument):
                total = sum(each.seconds for each in timer._root.inner.values())
                return "\n".join(timer._root.lines(0, total or 1.0))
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


class PrintBeforeAll(PassPrintingInstrument):
    def __init__(self) -> None:
        super().__init__(None, ())


class PrintAfterAll(PassPrintingInstrument):
    def __init__(self) -> None:
        super().__init__((), None)


class DumpIR(PassInstrument):
    """Writes the module after each pass to a numbered file. `refresh` deletes earlier ones."""

    def __init__(self, dump_dir: PathLike, refresh: bool = False) -> None:
        self.dump_dir, self.counter = Path(dump_dir), 0
        try:
            self.dump_dir.mkdir(parents=True, exist_ok=True)
            for path in self.dump_dir.iterdir() if refresh else ():
                if re.fullmatch(r"\d{3,}_.*\.py", path.name):
                    path.unlink()
        except OSError as error:
            raise FileError(f"cannot use the folder {dump_dir}: {error.strerror}") from error

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        name = re.sub(r"[^\w.-]", "_", info.name, flags=re.ASCII)[:200]
        with writing(self.dump_dir / f"{self.counter:03d}_{name}.py") as file:
            file.write(mod.script().encode())
        self.counter += 1

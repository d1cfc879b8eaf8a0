"""What the debugger reports."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tensormill.base.surface import internal
from tensormill.debug.closeness import Difference

_EXPLANATIONS = {
    "code": "its code differs from its TensorIR: look at schedules, lowering and the back end",
    "graph": "its code follows its TensorIR, which differs from the model: look at graph passes",
    "unknown": "its result differs from the model's",
}


@internal("__init__")
@dataclass(frozen=True)
class Departure:
    """The first kernel whose result is wrong."""

    kernel: str | None  # None if a wrong output comes from no kernel
    site: int | None  # its place in `Model.kernels`
    nodes: tuple[str, ...]
    cause: Literal["code", "graph", "unknown"]
    tensor: str | None  # the model's name for what is wrong
    difference: Difference | None  # None if even the shape is wrong

    def lines(self) -> list[str]:
        subject = f"kernel {self.kernel!r} (call {self.site})" if self.kernel else "an output"
        lines = [f"{subject} departs from the reference"]
        lines += [f"  nodes: {', '.join(self.nodes)}"] if self.nodes else []
        lines += [f"  {_EXPLANATIONS[self.cause]}"] if self.kernel else []
        place = f"in {self.tensor!r}, " if self.tensor else ""
        return [*lines, f"  {place}{self.difference or 'the shape or the dtype differs'}"]

    def __str__(self) -> str:
        return "\n".join(self.lines())


@internal("__init__")
@dataclass(frozen=True)
class NonFinite:
    """Where a NaN or an infinity begins."""

    kind: Literal["NaN", "infinity"]
    node: str
    kernel: str | None  # None if the node was folded away
    site: int | None
    tensor: str | None  # the model's name for the node's result
    source: str | None  # the weight or the input that holds it already, if one does
    reaches_output: bool

    def lines(self) -> list[str]:
        lines = [f"{self.kind} first appears in {self.node or 'an output'}"]
        lines += [f"  kernel: {self.kernel!r} (call {self.site})"] if self.kernel else []
        lines += [f"  tensor: {self.tensor!r}"] if self.tensor else []
        lines += [f"  it comes from {self.source!r}"] if self.source else []
        return lines + ["  it reaches no output"] * (not self.reaches_output)

    def __str__(self) -> str:
        return "\n".join(self.lines())


@internal("__init__")
@dataclass(frozen=True)
class Verification:
    """It is true if no kernel departs, and no NaN or infinity reaches an output but a mask's."""

    departure: Departure | None
    nonfinite: NonFinite | None
    doubt: Departure | None  # a kernel that differs from the model, and changes no output
    calls: int  # of kernels
    checked_calls: int  # against their own TensorIR
    matched_calls: int  # to a tensor of the model

    def __bool__(self) -> bool:
        return not (self.departure or (self.nonfinite and self.nonfinite.reaches_output))

    def lines(self) -> list[str]:
        agreement = (
            f"the model agrees with the reference: of {self.calls:,} kernel calls, "
            f"{self.checked_calls:,} were compared with their TensorIR "
            f"and {self.matched_calls:,} with a tensor of the model"
        )
        lines = self.departure.lines() if self.departure else [agreement]
        if self.doubt:
            lines += [f"but {self.doubt.lines()[0]}, to no effect on these outputs"]
            lines += self.doubt.lines()[1:]
        return lines + (self.nonfinite.lines() if self.nonfinite else [])

    def __str__(self) -> str:
        return "\n".join(self.lines())

"""What a fuzzer is, and how one of its cases is named and tried."""

import importlib
import itertools
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

Case = TypeVar("Case")

# Each is a module of this package, with an instance called FUZZER.
NAMES = ("graphs", "schedules", "expressions", "files")


class Wrong(Exception):
    """The compiler departed from the oracle. `kind` is what all cases of one fault share."""

    def __init__(self, kind: str, detail: str = "") -> None:
        super().__init__(f"{kind}: {detail}" if detail else kind)
        self.kind = kind


class Fuzzer(ABC, Generic[Case]):
    campaign_size: int
    hang_seconds: float = 120

    @abstractmethod
    def generate(self, seed: int) -> Case:
        """The case for `seed`, which is the same in every process."""

    @abstractmethod
    def check(self, case: Case) -> str:
        """Try `case`, and name what came of it for the counts. Any exception is a fault."""

    @abstractmethod
    def smaller(self, case: Case) -> Iterable[Case]:
        """Simpler cases, the boldest first, in an order that never changes."""

    @abstractmethod
    def show(self, case: Case) -> str:
        """Text from which a reader could write the case down as a test."""


def find_fuzzer(name: str) -> Fuzzer:
    """One of `NAMES`, or any module that has a `FUZZER`."""
    return importlib.import_module(f"fuzz.{name}" if name in NAMES else name).FUZZER


@dataclass(frozen=True)
class Address:
    """A seed, and the choices among smaller cases that lead on from it: `17/3/0`."""

    seed: int
    choices: tuple[int, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Address":
        seed, *choices = map(int, text.split("/"))
        return cls(seed, tuple(choices))

    def __str__(self) -> str:
        return "/".join(map(str, (self.seed, *self.choices)))

    def then(self, choice: int) -> "Address":
        return Address(self.seed, (*self.choices, choice))

    def case(self, fuzzer: Fuzzer[Case]) -> Case | None:
        case: Case | None = fuzzer.generate(self.seed)
        for choice in self.choices:
            if case is not None:
                case = next(itertools.islice(fuzzer.smaller(case), choice, None), None)
        return case


@dataclass(frozen=True)
class Outcome:
    """`label` is a fuzzer's word for a sound case, or the kind of a fault."""

    label: str
    is_fault: bool = False
    detail: str = ""


def attempt(fuzzer: Fuzzer, address: Address) -> Outcome | None:
    """What comes of a case in this process, or None if there is no such case."""
    try:
        case = address.case(fuzzer)
        return None if case is None else Outcome(fuzzer.check(case))
    except Wrong as wrong:
        return Outcome(wrong.kind, True, str(wrong))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        kind = f"{type(error).__name__} in {frame.name} of {Path(frame.filename).name}"
        return Outcome(kind, True, "".join(traceback.format_exception(error, limit=-8)))

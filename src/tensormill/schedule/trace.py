"""The record of the steps that a schedule took, which can be replayed on another."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tensormill.base.errors import InvalidValueError, TVMError, did_you_mean
from tensormill.base.stored import require_type
from tensormill.base.surface import internal
from tensormill.schedule import recorded
from tensormill.schedule.handles import Handle, Sample
from tensormill.schedule.recorded import handles_in

_POSTPROC = "enter_postproc"
_PLAIN_STEPS = {"work_on": tuple[str], _POSTPROC: tuple[()]}  # primitives check their own arguments


class InstructionKind(str):
    """The name of a `Schedule` method."""

    @staticmethod
    def get(name: str) -> InstructionKind:
        """The kind whose `name` this is."""
        words = "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name)
        return InstructionKind("rfactor" if name == "RFactor" else words.lstrip("_"))

    @property
    def name(self) -> str:
        return "RFactor" if self == "rfactor" else self.title().replace("_", "")

    @property
    def is_pure(self) -> bool:
        """Whether the step leaves the function as it is."""
        return self.startswith(("get_", "sample_"))


@internal("args options result")
@dataclass(frozen=True, eq=False)
class Instruction:
    """`result = sch.kind(*args, **options)`, with values as `schedule.recorded` keeps them."""

    kind: InstructionKind
    args: tuple[Any, ...]
    options: Mapping[str, Any]
    result: Any

    @property
    def inputs(self) -> list[Any]:
        return _as_given(handles_in((self.args, self.options)))

    @property
    def outputs(self) -> list[Any]:
        return _as_given(handles_in(self.result))


def _as_given(handles: Iterable[Handle]) -> list[Any]:
    return [each.key if isinstance(each, Sample) else each for each in handles]


class Trace:
    """Instructions, and what each that samples has decided."""

    def __init__(
        self, insts: Iterable[Instruction] = (), decisions: Mapping[Instruction, Any] | None = None
    ) -> None:
        self.insts = list(insts)
        self.decisions = (
            {i: decisions[i] for i in self.insts if i in decisions} if decisions else {}
        )

    def get_decision(self, inst: Instruction) -> Any:
        return self.decisions.get(inst)

    def append(self, inst: Instruction, decision: Any = None) -> None:
        self.insts.append(inst)
        if decision is not None:
            self.decisions[inst] = decision

    def pop(self) -> Instruction | None:
        if not self.insts:
            return None
        self.decisions.pop(self.insts[-1], None)
        return self.insts.pop()

    def _steps(self, remove_postproc: bool) -> list[Instruction]:
        kinds: list[str] = [inst.kind for inst in self.insts]
        return self.insts[
            : kinds.index(_POSTPROC) if remove_postproc and _POSTPROC in kinds else None
        ]

    def with_decision(
        self, inst: Instruction, decision: Any, remove_postproc: bool = False
    ) -> Trace:
        """A copy in which `inst` decides otherwise."""
        if inst not in self.insts or not inst.kind.startswith("sample_"):
            raise InvalidValueError("only a sampling instruction of this trace takes a decision")
        return Trace(self._steps(remove_postproc), {**self.decisions, inst: decision})

    def simplified(self, remove_postproc: bool = False) -> Trace:
        """A copy without the queries and samples whose results nothing uses."""
        kept = []
        needed: set[Handle] = set()
        for inst in reversed(self._steps(remove_postproc)):
            results = set(handles_in(inst.result))
            if not inst.kind.is_pure or results & needed:
                kept.append(inst)
                needed = needed - results | set(handles_in((inst.args, inst.options)))
        return Trace(reversed(kept), self.decisions)

    def apply_to_schedule(
        self,
        sch: Any,
        remove_postproc: bool = False,
        decision_provider: Callable[[Instruction, list[Any], list[Any], Any], Any] | None = None,
    ) -> None:
        """Take the same steps on `sch`, a schedule of an equal function.

        `decision_provider(inst, inputs, attrs, decision)` may replace each decision.
        """
        handles: dict[Handle, Any] = {}
        for inst in self._steps(remove_postproc):
            if inst.kind not in sch.STEPS:
                hint = did_you_mean(inst.kind, sch.STEPS)
                raise InvalidValueError(f"{inst.kind!r} is not a step of a schedule", hint=hint)
            args, options = recorded.evaluate((inst.args, inst.options), sch, handles)
            if inst.kind.startswith("sample_"):
                options["decision"] = self.decisions.get(inst)
                if decision_provider is not None:
                    given = [*args, *(v for key, v in options.items() if key != "decision")]
                    inputs = [value for value in given if isinstance(value, Handle)]
                    attrs = [value for value in given if not isinstance(value, Handle)]
                    options["decision"] = decision_provider(
                        inst, inputs, attrs, options["decision"]
                    )
            result = getattr(sch, inst.kind)(*args, **options)
            results = result if isinstance(result, list) else [] if result is None else [result]
            olds = handles_in(inst.result)
            if len(olds) != len(results):
                raise InvalidValueError(
                    f"the trace does not fit this function: {inst.kind} gave {len(results)} "
                    f"results, and not {len(olds)}"
                )
            handles.update(zip(olds, results))

    def _names(self) -> dict[Handle, str]:
        handles = dict.fromkeys(h for inst in self.insts for h in handles_in(inst.result))
        return {handle: f"{handle.prefix}{number}" for number, handle in enumerate(handles)}

    def as_python(self, remove_postproc: bool = False) -> list[str]:
        """One line for each step. They run where `sch` is a schedule and `tir` is imported."""
        names, lines = self._names(), []
        for inst in self._steps(remove_postproc):
            decided = {"decision": self.decisions[inst]} if inst in self.decisions else {}
            options = {**inst.options, **decided}
            words = [recorded.python_text(arg, names) for arg in inst.args]
            words += [f"{key}={recorded.python_text(v, names)}" for key, v in options.items()]
            targets = f"{recorded.python_text(inst.result, names)} = " if inst.result else ""
            lines.append(f"{targets}sch.{inst.kind}({', '.join(words)})")
        return lines

    def as_json(self, remove_postproc: bool = False) -> list[Any]:
        """`[instructions, decisions]`, of values that `json.dumps` takes."""
        names, steps = self._names(), self._steps(remove_postproc)
        insts = [
            [
                inst.kind.name,
                recorded.to_json(list(inst.args), names),
                {key: recorded.to_json(value, names) for key, value in inst.options.items()},
                recorded.to_json(inst.result, names),
            ]
            for inst in steps
        ]
        return [
            insts,
            [[at, self.decisions[i]] for at, i in enumerate(steps) if i in self.decisions],
        ]

    @staticmethod
    def from_json(json_obj: Any) -> Trace:
        try:
            steps, decisions = json_obj
            insts = [
                Instruction(
                    InstructionKind.get(name),
                    tuple(recorded.from_json(args)),
                    {key: recorded.from_json(value) for key, value in options.items()},
                    recorded.from_json(result),
                )
                for name, args, options, result in steps
            ]
            for inst in (each for each in insts if each.kind in _PLAIN_STEPS):
                given = [*inst.args, *inst.options.items()]
                require_type(given, _PLAIN_STEPS[inst.kind], inst.kind)
            return Trace(insts, {insts[at]: decision for at, decision in decisions})
        except (TVMError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise InvalidValueError(f"this is not the JSON of a trace: {error}") from None

    @staticmethod
    def apply_json_to_schedule(json_obj: Any, sch: Any) -> None:
        Trace.from_json(json_obj).apply_to_schedule(sch)

    def show(self, style: str | None = None, black_format: bool = False) -> None:
        print(self)

    def __str__(self) -> str:
        return "\n".join(self.as_python())

    __repr__ = __str__

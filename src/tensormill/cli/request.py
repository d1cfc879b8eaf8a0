"""What the shared flags ask for: a model, how to compile it, and what to run it on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensormill.base.memo import cached_property
from tensormill.base.text import printable
from tensormill.cli.failures import UsageError
from tensormill.cli.output import progress_bar

if TYPE_CHECKING:
    from tensormill.cli.array_files import GivenInputs
    from tensormill.llm import LanguageModel
    from tensormill.runtime.model import Model
    from tensormill.runtime.tensor_spec import TensorSpec


@dataclass
class ModelRequest:
    name: str
    target: str | None = None
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)
    exact: bool = False
    quantize: str | None = None
    tuning: Path | None = None
    threads: int | None = None
    input_files: Sequence[str] = ()
    sizes: Mapping[str, int] | None = None  # None in a command that makes up no inputs

    def __post_init__(self) -> None:
        if self.input_files and self.sizes:
            raise UsageError("give either --size or --input, which has sizes of its own")
        self.given: GivenInputs | None = None
        if self.input_files:  # a fault in these comes before the wait for the compiler
            from tensormill.cli.array_files import read_inputs

            self.given = read_inputs(self.input_files)
        if "" in self.shapes:
            self.shapes = {self._only_input(): self.shapes[""]}

    def _only_input(self) -> str:
        """The input that a --shape without a name is for."""
        names = []
        if self.is_compiled:
            from tensormill.runtime.model import read_model

            names = [spec.name for spec in read_model(self.path, None).inputs]
        elif not self.name.lower().endswith(".pt2"):
            from tensormill.api.onnx_models import open_onnx
            from tensormill.frontend.onnx.signature import declared_inputs

            graph = open_onnx(self.name).model.graph
            names = [each.name for each in declared_inputs(graph, {}, self.constants)[0]]
        if len(names) != 1 or len(self.shapes) > 1:
            listing = f"; the inputs are {', '.join(map(repr, names))}" if names else ""
            raise UsageError(
                "cannot tell which input a --shape is for",
                hint=f"write --shape NAME=1x3x224x224{listing}",
            )
        return names[0]

    @cached_property
    def path(self) -> Path:
        from tensormill.api.locate import locate

        return locate(self.name)[0]

    @cached_property
    def is_compiled(self) -> bool:
        from tensormill.base.files import reading
        from tensormill.runtime.mill_file import MAGIC

        with reading(self.path) as file:
            return file.read(len(MAGIC)) == MAGIC or self.name.lower().endswith(".mill")

    @property
    def makes_up_inputs(self) -> bool:
        return self.sizes is not None and self.given is None

    @property
    def compile_arguments(self) -> dict[str, Any]:
        """The keywords of `compile_model`."""
        names = "shapes", "constants", "exact", "quantize", "tuning", "threads"
        return {"target": self.target or "llvm", **{name: getattr(self, name) for name in names}}

    def require_source(self, purpose: str) -> None:
        """For a command that needs the graph. `purpose` is a verb, such as "tune"."""
        if self.is_compiled:
            raise UsageError(
                f"{self.name} is compiled already", hint=f"{purpose} the model's own file"
            )

    def require_flags_apply(self) -> None:
        flags = {
            "--target": self.target,
            "--shape": self.shapes and not self.makes_up_inputs,
            "--constant": self.constants,
            "--exact": self.exact,
            "--quantize": self.quantize,
            "--tuning": self.tuning,
        }
        if self.is_compiled:
            refuse_flags(flags, f"{self.name} is compiled already")

    def open(self, to_run: bool = True) -> Model:
        """Compile the model, or load it. Unless it is `to_run`, it may be for another machine."""
        if not self.is_compiled:
            with progress_bar("optimising the graph") as progress:
                from tensormill.api.compile import compile_model

                return compile_model(self.name, **self.compile_arguments, progress=progress)
        from tensormill.runtime.model import load_model, read_model

        self.require_flags_apply()
        return (load_model if to_run else read_model)(self.path, self.threads)

    def open_language_model(self) -> LanguageModel:
        from tensormill.llm import load_llm

        flags = {
            "--shape": self.shapes,
            "--constant": self.constants,
            "--exact": self.exact,
            "--tuning": self.tuning,
        }
        refuse_flags(flags, f"{self.name} is taken for a language model")
        with progress_bar("opening the model") as progress:
            return load_llm(
                self.name,
                self.target,
                quantize=self.quantize,
                threads=self.threads,
                progress=progress,
            )

    def feeds(self, specs: Sequence[TensorSpec]) -> dict[str, Any]:
        """The inputs of a model that takes `specs`: those of --input, or else made-up ones."""
        from tensormill.runtime.feeds import made_up_inputs

        if self.makes_up_inputs:
            return made_up_inputs(specs, self.shapes, self.sizes)
        if self.given is not None:
            return self.given.feeds(specs)
        if needed := [printable(str(spec)) for spec in specs if not spec.is_optional]:
            raise UsageError(
                f"the model needs {'; '.join(needed)}",
                hint="give --input FILE.npz, or --input NAME=FILE.npy for each",
            )
        return {}


def refuse_flags(flags: Mapping[str, object], reason: str) -> None:
    """A flag that would change nothing is an error. `flags` has the value of each such flag."""
    if given := [flag for flag, value in flags.items() if value]:
        raise UsageError(f"{reason}, so {' and '.join(given)} cannot apply")

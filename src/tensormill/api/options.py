"""The options of `compile_model`, which the tuner, the debugger and the report take too."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from tensormill.base.errors import FileError, InvalidTypeError, did_you_mean
from tensormill.base.files import PathLike
from tensormill.base.host import thread_count
from tensormill.base.shapes import read_shapes
from tensormill.driver.pipeline import EXACT_PASSES, INEXACT_PASSES
from tensormill.frontend.onnx.signature import Shapes
from tensormill.ir import IRModule
from tensormill.ir.transform import PassContext
from tensormill.relax.transform import QuantizeWeights
from tensormill.schedule.database import Database, open_database
from tensormill.target import Target


class CompileOptions:
    """They are checked here, before any slow work. `compile_model` says what each means."""

    def __init__(
        self,
        target: str | Target = "llvm",
        shapes: Shapes | None = None,
        threads: int | None = None,
        *,
        example_inputs: Any = None,
        dynamic_shapes: Any = None,
        constants: Mapping[str, Any] | None = None,
        exact: bool = False,
        quantize: str | None = None,
        tuning: PathLike | Database | None = None,
        **unknown: Any,
    ) -> None:
        for name in unknown:
            known = [*inspect.getfullargspec(CompileOptions).kwonlyargs, "feeds", "sizes"]
            hint = "give the arrays as `feeds`" if name == "inputs" else did_you_mean(name, known)
            raise InvalidTypeError(f"there is no option {name!r}", hint=hint)
        self.target, self.threads = Target(target), thread_count(threads)
        self.shapes = read_shapes(_by_input("shapes", shapes, "shape"))
        self.constants = _by_input("constants", constants, "array")
        self.example_inputs, self.dynamic_shapes = example_inputs, dynamic_shapes
        self.quantize, self._exact, self._tuning = quantize, exact, tuning
        self._quantizer = None if quantize is None else QuantizeWeights(quantize)

    @property
    def traces(self) -> bool:
        """Whether any is for `torch.export`."""
        return self.example_inputs is not None or self.dynamic_shapes is not None

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Inside, passes see `exact` and `tuning`."""
        context = PassContext.current()
        with (
            context.without(INEXACT_PASSES, EXACT_PASSES) if self._exact else nullcontext(),
            nullcontext() if self._tuning is None else database_at(self._tuning),
        ):
            yield

    def quantized(self, mod: IRModule) -> IRModule:
        return mod if self._quantizer is None else self._quantizer(mod)


def _by_input(name: str, option: Mapping[str, Any] | None, entry: str) -> dict[str, Any]:
    if not isinstance(option, Mapping | None):
        raise InvalidTypeError(f"{name} must be a dict from input name to {entry}")
    return dict(option or {})


def database_at(tuning: PathLike | Database, create: bool = False) -> Database:
    if isinstance(tuning, Database):
        return tuning
    if not isinstance(tuning, str | os.PathLike):
        raise InvalidTypeError(f"tuning is a path or a Database, not a {type(tuning).__name__}")
    if not create and not os.path.exists(tuning):
        raise FileError(
            f"there is no tuning database at {os.fspath(tuning)}",
            hint="`tensormill tune` and tune_model make one",
        )
    return open_database(tuning, create)

"""A model that cannot be compiled until something is known of its inputs."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal, NoReturn

import numpy as np

from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.base.files import PathLike
from tensormill.base.forking import Lock
from tensormill.frontend.onnx.needs import Need, NeedsInputs, how_to_fix
from tensormill.runtime.devices import Device
from tensormill.runtime.feeds import as_array, require_inputs
from tensormill.runtime.model import Model
from tensormill.runtime.model_profile import Profile
from tensormill.runtime.tensor_spec import ANY_RANK, TensorSpec

_MOST_VARIANTS = 32  # the one that has gone unused for longest is dropped

Sizes = dict[str, list[int | None]]
Compile = Callable[[Sizes, dict[str, np.ndarray]], Model]  # given more shapes and constants


class SpecializingModel(Model):
    """It compiles a variant for each value of what `needs` lists, when a run first brings it."""

    def __init__(
        self,
        compile_variant: Compile,
        needs: Sequence[Need],
        inputs: Sequence[TensorSpec],
        outputs: Sequence[TensorSpec],
        threads: int,
        device: Device,
    ) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.kernels = []  # of the variant that ran last
        self.needs = tuple(needs)
        self._compile, self._threads, self._device = compile_variant, threads, device
        self._variants: OrderedDict[Hashable, Model] = OrderedDict()
        self._table_lock, self._compile_lock = Lock(), Lock()

    @property
    def threads(self) -> int:
        return self._threads

    @property
    def device(self) -> Device:
        return self._device

    def get_source(self) -> str:
        raise UnsupportedError(
            f"the model has no one source, since its code depends on {self.dependence}",
            hint=how_to_fix(self.needs) + " to compile_model",
        )

    def run(self, feeds: Mapping[str, Any], out: Any = None) -> dict[str, Any]:
        variant, rest = self._variant(feeds)
        return variant.run(rest, out)

    def kernel_times(self, feeds: Mapping[str, Any]) -> list[int]:
        variant, rest = self._variant(feeds)
        return variant.kernel_times(rest)

    def profile(
        self,
        feeds: Mapping[str, Any] | None = None,
        seconds: float = 1.0,
        *,
        sizes: Mapping[str, int] | None = None,
    ) -> Profile:
        variant, rest = self._variant(self._given_or_made_up(feeds, sizes))
        return variant.profile(rest, seconds)

    def set_instrument(self, instrument: object) -> None:
        self._refuse("instrumented")

    def save(self, path: PathLike) -> None:
        self._refuse("saved")

    def export_library(self, path: PathLike, **options: Any) -> NoReturn:
        self._refuse("exported")

    def __reduce__(self) -> NoReturn:
        self._refuse("pickled")

    def _refuse(self, done: str) -> NoReturn:
        raise UnsupportedError(
            f"the model cannot be {done}, since its code depends on {self.dependence}",
            hint=how_to_fix(self.needs) + " to compile_model, or --constant and --shape",
        )

    @property
    def dependence(self) -> str:
        return " and ".join(map(str, self.needs))

    def _variant(self, feeds: Mapping[str, Any]) -> tuple[Model, dict[str, Any]]:
        require_inputs(feeds, self.inputs)
        variant = self._find(self._settings(feeds)[0])
        if variant is None:  # a run whose variant is ready never waits for a compile
            with self._compile_lock:
                variant = self._compiled(feeds)
        self.kernels = variant.kernels
        return variant, {x.name: feeds[x.name] for x in variant.inputs if x.name in feeds}

    def _find(self, key: Hashable) -> Model | None:
        with self._table_lock:
            if key in self._variants:
                self._variants.move_to_end(key)
            return self._variants.get(key)

    def _compiled(self, feeds: Mapping[str, Any]) -> Model:
        while True:
            key, shapes, constants = self._settings(feeds)
            try:
                variant = self._find(key) or self._compile(shapes, constants)
                break
            except NeedsInputs as error:  # the importer has come further
                if not (more := [need for need in error.needs if need not in self.needs]):
                    raise
                self.needs += tuple(more)
        with self._table_lock:
            self._variants[key] = variant
            if len(self._variants) > _MOST_VARIANTS:
                self._variants.popitem(last=False)
        return variant

    def _settings(self, feeds: Mapping[str, Any]) -> tuple[Hashable, Sizes, dict[str, np.ndarray]]:
        """What `feeds` say of each need: as a key, as shapes and as constants."""
        shapes, constants = settings_for(self.needs, self.inputs, feeds)
        values = ((name, x.dtype, x.shape, x.tobytes()) for name, x in constants.items())
        return (*((name, *sizes) for name, sizes in shapes.items()), *values), shapes, constants


def settings_for(
    needs: Sequence[Need], inputs: Sequence[TensorSpec], feeds: Mapping[str, Any]
) -> tuple[Sizes, dict[str, np.ndarray]]:
    specs = {spec.name: spec for spec in inputs}
    shapes: Sizes = {}
    constants = {}
    for name, aspect in needs:
        array = _sample(specs[name], feeds.get(name), aspect)
        if aspect == "value":
            constants[name] = array.copy()
            continue
        sizes = shapes.setdefault(name, [None] * array.ndim)
        if isinstance(aspect, int) and aspect < array.ndim:
            sizes[aspect] = array.shape[aspect]
    return shapes, constants


def _sample(spec: TensorSpec, value: Any, aspect: Literal["value", "rank"] | int) -> np.ndarray:
    """The tensor, or the first of a sequence. Where there is none, a vector stands in."""
    if spec.is_sequence:
        value = value[0] if isinstance(value, list | tuple) and value else None
    if value is None and spec.tensor_count > 1:
        return np.zeros(0)
    array = as_array(value, spec)
    if aspect != "rank" and spec.shape != ANY_RANK and array.ndim != len(spec.shape):
        raise InvalidValueError(f"{spec.name!r} must have rank {len(spec.shape)}, not {array.ndim}")
    return array

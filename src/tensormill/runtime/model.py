"""A compiled model: named inputs in, named outputs out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from tensormill.base.dtype import DataType
from tensormill.base.errors import (
    FileError,
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
    did_you_mean,
    located,
)
from tensormill.base.files import PathLike
from tensormill.base.host import evict_llvm
from tensormill.runtime import mill_file, tensors
from tensormill.runtime.abi import ABI_VERSION
from tensormill.runtime.containers import ANY_RANK, put_together, regrouped, taken_apart
from tensormill.runtime.containers import TensorSpec as TensorSpec
from tensormill.runtime.devices import Device
from tensormill.runtime.gpu.arrays import Array, is_writable
from tensormill.runtime.graph_abi import Tally
from tensormill.runtime.graph_calls import GraphFunction
from tensormill.runtime.module import Module
from tensormill.runtime.native_code import NativeCode
from tensormill.runtime.ndarray import Tensor, memory_of
from tensormill.runtime.peaks import measure_peaks
from tensormill.runtime.profile import Profile
from tensormill.runtime.watching import Clock

_HOST_MEMORY = (1, 3, 11)  # DLPack's numbers for the CPU's, plain and pinned


class Model:
    """What `compile_model` and `load_model` return. Several threads may run it at once."""

    def __init__(
        self, module: Module, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
    ) -> None:
        self.inputs = list(inputs)
        self.outputs = list(outputs)
        self.kernels = list(module.code.graphs["sites"])  # the kernel of each call, in order
        self._module = module
        self._results = [spec for spec in outputs for _ in range(spec.tensor_count)]

    def with_containers(
        self, inputs: Mapping[str, TensorSpec], outputs: Mapping[str, TensorSpec]
    ) -> Model:
        """The model that takes and gives these sequences and optionals, and not their tensors."""
        return Model(self._module, regrouped(self.inputs, inputs), regrouped(self.outputs, outputs))

    @property
    def threads(self) -> int:
        return self._module.threads

    @property
    def device(self) -> Device:
        return self._module.device

    def get_source(self) -> str:
        """That of the kernels, for a GPU."""
        if self._module.code.device is None:
            raise UnsupportedError(
                "a model for a CPU keeps only the object code of its kernels",
                hint="build a kernel by itself to see its source",
            )
        return self._module.code.device.source

    def run(
        self, feeds: Mapping[str, Any], out: Mapping[str, np.ndarray] | None = None
    ) -> dict[str, Any]:
        """Compute the outputs, in the graph's order. Those named in `out` go into its arrays.

        A model for a GPU copies NumPy's arrays in and out. Tensors that are on it stay there, in
        `feeds` and in `out`.
        """
        return self._run(feeds, {} if out is None else out, None)

    def kernel_times(self, feeds: Mapping[str, Any]) -> list[int]:
        """Run once, and give the nanoseconds that each call in `kernels` has taken."""
        clock = Clock(self.kernels)
        self._run(feeds, {}, clock)
        return clock.table[:, Tally.NANOSECONDS].tolist()

    def profile(self, feeds: Mapping[str, Any] | None = None, seconds: float = 1.0) -> Profile:
        """Run for about `seconds`, and time each kernel. Without `feeds`, inputs are made up."""
        code = self._module.code
        code.require_runnable()
        run = partial(self._run, made_up_inputs(self, {}) if feeds is None else feeds, {})
        peaks = None if code.device else measure_peaks(code.support, self.threads)
        nodes = code.graphs["origins"]
        return Profile.measure(run, self.kernels, nodes, seconds, self.threads, peaks)

    def _run(
        self, feeds: Mapping[str, Any], out: Mapping[str, np.ndarray], clock: Clock | None
    ) -> dict[str, Any]:
        require_inputs(feeds, self.inputs)
        _require_known(out, self.outputs, "output")
        main, accelerator = self._module.graphs["main"], self._module.graphs.accelerator
        given = (
            x for spec in self.inputs for x in taken_apart(spec, feeds.get(spec.name), _as_input)
        )
        arguments = [
            tensors.placed(array.copy() if passing["is_written"] else array, accelerator)
            for array, passing in zip(given, main.leaves)
        ]
        if accelerator is not None:
            return self._with_results(_run_on_gpu(main, arguments, self._results, out, clock), out)
        in_use, destinations = list(arguments), {}
        for spec in self.outputs:
            if spec.name in out:
                destinations[spec.name] = _destination(out[spec.name], spec, in_use)
                in_use.append(destinations[spec.name])
        into = [destinations.get(spec.name) for spec in self._results] if out else []
        results = []
        for result in main.call_flat(arguments, into, clock):
            if isinstance(result, Tensor):  # from a box, so it may be an input or another output
                result = np.asarray(result)
                is_shared = any(np.may_share_memory(result, other) for other in in_use)
                in_use.append(result := result.copy() if is_shared else result)
            results.append(result.array() if type(result) is tensors.Result else result)
        return self._with_results(results, out)

    def _with_results(self, results: Sequence[Any], out: Mapping[str, Any]) -> dict[str, Any]:
        remaining = iter(results)
        outputs = {spec.name: put_together(spec, remaining) for spec in self.outputs}
        for name, given in out.items():
            array = memory_of(given) if _is_on_gpu(given) else given
            if (result := outputs[name]) is not array:
                if (result.shape, result.dtype.name) != (array.shape, array.dtype.name):
                    raise InvalidValueError(f"out[{name!r}] must be {result.dtype} {result.shape}")
                array[...] = result
        return {**outputs, **out}

    def save(self, path: PathLike) -> None:
        """Write a `.mill` file, which `load_model` opens without the compiler."""
        code = self._module.code
        manifest = {
            **code.manifest(),
            "inputs": [asdict(spec) for spec in self.inputs],
            "outputs": [asdict(spec) for spec in self.outputs],
        }
        mill_file.write(path, manifest, [self._module.constants, code.support, *code.objects])

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"<Model ({inputs}) -> ({outputs})>"


def load_model(path: PathLike, threads: int | None = None) -> Model:
    """Open a file that `Model.save` wrote. It is native code: trust it as you would a program."""
    model = read_model(path, threads)
    with located(path):
        model._module.graphs["main"]  # links the code, if this machine can run it
    evict_llvm()  # before the weights come in, so that it is no part of the peak
    return model


def read_model(path: PathLike, threads: int | None) -> Model:
    """`load_model`, for a model that may be meant for another machine."""
    manifest, sections = mill_file.read(path)
    if manifest.get("abi_version") != ABI_VERSION:
        raise FileError(f"{path} needs another release of tensormill", hint="upgrade tensormill")
    try:
        constants, support, *objects = sections
        images = tuple(image.tobytes() for image in objects)
        code = NativeCode.from_manifest(manifest, support.tobytes(), images)
        inputs, outputs = (
            [TensorSpec(**{**s, "shape": tuple(s["shape"])}) for s in manifest[side]]
            for side in ("inputs", "outputs")
        )
    except (ValueError, LookupError, TypeError) as error:
        raise mill_file.damaged(path, "its manifest is incomplete") from error
    return Model(Module(code, constants, threads), inputs, outputs)


def made_up_inputs(model: Model, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
    """Random floats, and ones for integers. An open dimension that `shapes` leaves open is 1."""
    specs = {spec.name: spec for spec in model.inputs}
    sizes: dict[int | str, int] = {}
    for name, shape in shapes.items():
        if name not in specs:
            raise InvalidValueError(
                f"a shape is given for {name!r}, which is not an input",
                hint=did_you_mean(name, specs),
            )
        sizes.update(
            (dim, size) for dim, size in zip(specs[name].shape, shape) if isinstance(dim, str)
        )
    random = np.random.default_rng(0)
    feeds: dict[str, Any] = {}
    for name, spec in specs.items():
        if spec.shape == ANY_RANK and name not in shapes:
            raise InvalidValueError(f"the rank of {name!r} is open", hint="give its shape")
        shape = shapes.get(
            name, tuple(dim if isinstance(dim, int) else sizes.get(dim, 1) for dim in spec.shape)
        )
        values = random.standard_normal(shape) if "float" in spec.dtype else np.ones(shape)
        feeds[name] = np.asarray(values, spec.dtype)
        if spec.is_sequence:
            feeds[name] = [feeds[name]]
    return feeds


def require_inputs(feeds: Mapping[str, Any], specs: Sequence[TensorSpec]) -> None:
    _require_known(feeds, specs, "input")
    if missing := [str(spec) for spec in specs if spec.name not in feeds and not spec.is_optional]:
        raise InvalidValueError(f"missing input: {'; '.join(missing)}")


def _require_known(given: Mapping[str, Any], specs: Sequence[TensorSpec], what: str) -> None:
    names = [spec.name for spec in specs]
    listing = f"the {what}s are {', '.join(map(repr, names)) or 'none'}"
    if not isinstance(given, Mapping):
        raise InvalidTypeError(
            f"expected a dict from {what} name to array, not a {type(given).__name__}", hint=listing
        )
    for name in given:
        if name not in names:
            hint = did_you_mean(str(name), names) or listing
            raise InvalidValueError(f"unknown {what} {name!r}", hint=hint)


def _is_on_gpu(value: Any) -> bool:
    is_foreign = type(value) is not np.ndarray and hasattr(value, "__dlpack_device__")
    return is_foreign and value.__dlpack_device__()[0] not in _HOST_MEMORY


def _as_input(value: Any, spec: TensorSpec) -> Any:
    is_used_there = _is_on_gpu(value) and not spec.is_sequence
    return memory_of(value) if is_used_there else as_array(value, spec)


def _run_on_gpu(
    main: GraphFunction,
    arguments: Sequence[Array],
    specs: Sequence[TensorSpec],
    out: Mapping[str, Any],
    clock: Clock | None,
) -> list[Array]:
    """Each result is copied to the CPU, unless `out` wants it on a GPU."""
    for spec in (spec for spec in specs if spec.name in out):
        if spec.tensor_count > 1 or not _is_on_gpu(out[spec.name]):
            _require_destination(out[spec.name], spec)
        elif not is_writable(memory_of(out[spec.name])):
            raise InvalidValueError(f"out[{spec.name!r}] is read-only")
    results = main.call_flat(arguments, (), clock)
    arrays = [x.memory if isinstance(x, Tensor) else x.array() for x in results]
    return [x if _is_on_gpu(out.get(spec.name)) else np.array(x) for spec, x in zip(specs, arrays)]


def as_array(value: Any, spec: TensorSpec) -> np.ndarray:
    if (spec.dtype == "bfloat16" and hasattr(value, "__dlpack__")) or _is_on_gpu(value):
        value = memory_of(value)  # PyTorch gives NumPy no such array
    try:
        array = np.asarray(value)
        # Python's numbers have no width of their own, so they take the input's.
        if type(value) in (list, tuple, int, float) and (
            array.size == 0
            or array.dtype.kind
            in ("iuf" if "float" in spec.dtype else "iu" if "int" in spec.dtype else "")
        ):
            array = np.asarray(array.tolist(), spec.dtype).reshape(array.shape)
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise InvalidValueError(
            f"input {spec.name!r} is not an array of {spec.dtype}: {error}"
        ) from error
    _require_supported(array, spec)
    return array


def _require_supported(array: np.ndarray, spec: TensorSpec) -> None:
    """Generated code checks the dtype, but only one that it has a number for can be passed."""
    try:
        DataType(array.dtype)
    except UnsupportedError:
        raise InvalidTypeError(
            f"{spec.name!r} must have dtype {spec.dtype}, not {array.dtype}"
        ) from None


def _require_destination(array: Any, spec: TensorSpec) -> None:
    if spec.tensor_count > 1:
        raise InvalidValueError(f"out takes only tensors, and not {spec}")
    if not isinstance(array, np.ndarray) or not array.flags.writeable:
        raise InvalidValueError(f"out[{spec.name!r}] must be a writable NumPy array")
    _require_supported(array, spec)


def _destination(array: np.ndarray, spec: TensorSpec, in_use: Sequence[np.ndarray]) -> np.ndarray:
    """Where to compute an output that is wanted in `array`."""
    _require_destination(array, spec)
    if tensors.is_dense(array) and not any(np.may_share_memory(array, other) for other in in_use):
        return array
    return np.empty(array.shape, array.dtype.newbyteorder("="))

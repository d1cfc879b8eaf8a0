"""A compiled model: named inputs in, named outputs out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tensormill.base.errors import (
    FileError,
    UnsupportedError,
    located,
)
from tensormill.base.files import PathLike
from tensormill.base.host import evict_llvm
from tensormill.base.memo import cached_property
from tensormill.base.memory import needing_memory, out_of_memory
from tensormill.base.surface import internal
from tensormill.base.text import printable
from tensormill.runtime import allocation, mill_file
from tensormill.runtime.devices import Device
from tensormill.runtime.feeds import (
    as_input,
    made_up_inputs,
    require_inputs,
    require_known,
    require_sizes_or_feeds,
)
from tensormill.runtime.graph_abi import Tally
from tensormill.runtime.graph_calls import GraphFunction, GraphProgram
from tensormill.runtime.manifest import model_interface, require_our_abi, require_sound
from tensormill.runtime.model_outputs import filled, run_on_cpu, run_on_gpu
from tensormill.runtime.model_profile import Profile, require_seconds
from tensormill.runtime.module import Module
from tensormill.runtime.native_code import NativeCode
from tensormill.runtime.peaks import measure_peaks
from tensormill.runtime.tensor_spec import TensorSpec as TensorSpec
from tensormill.runtime.tensor_spec import put_together, regrouped, taken_apart
from tensormill.runtime.watching import Clock, Instrument, checked_instrument

if TYPE_CHECKING:
    from tensormill.deploy.export import Exported

LANGUAGE_MODEL = "language_model"  # the key of the manifest that only such a model has


@internal("__init__ code constants with_containers")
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

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._module, self.inputs, self.outputs)

    @cached_property
    def _program(self) -> GraphProgram:
        return GraphProgram(self._module)

    @cached_property
    def _main(self) -> GraphFunction:
        return self._program.function("main")

    @property
    def threads(self) -> int:
        return self._module.threads

    @property
    def device(self) -> Device:
        return self._module.device

    @property
    def code(self) -> NativeCode:
        return self._module.code

    @property
    def constants(self) -> np.ndarray:
        """The packed weights, as bytes."""
        return self._module.constants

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
        try:
            return self._run(feeds, {} if out is None else out, None)
        except MemoryError as error:
            raise out_of_memory("run the model", error) from None

    def kernel_times(self, feeds: Mapping[str, Any]) -> list[int]:
        """Run once, and give the nanoseconds that each call in `kernels` has taken."""
        clock = Clock(self.kernels)
        self._run(feeds, {}, clock)
        return clock.table[:, Tally.NANOSECONDS].tolist()

    def set_instrument(self, instrument: Instrument | None) -> None:
        """Watch each call of a kernel, as `VirtualMachine.set_instrument` does."""
        self._program.instrument = checked_instrument(instrument)

    def profile(
        self,
        feeds: Mapping[str, Any] | None = None,
        seconds: float = 1.0,
        *,
        sizes: Mapping[str, int] | None = None,
    ) -> Profile:
        """Run for about `seconds`, and time each kernel.

        Without `feeds`, inputs are made up, whose open dimensions are 1 or as in `sizes`.
        """
        require_seconds(seconds)
        code = self._module.code
        code.require_runnable()
        run = partial(self._run, self._given_or_made_up(feeds, sizes), {})
        peaks = None if code.device else measure_peaks(code.support, self.threads)
        origins = code.graphs["origins"]
        return Profile.measure(run, self.kernels, origins, seconds, self.threads, peaks)

    def _given_or_made_up(
        self, feeds: Mapping[str, Any] | None, sizes: Mapping[str, int] | None
    ) -> Mapping[str, Any]:
        require_sizes_or_feeds(sizes, feeds)
        return made_up_inputs(self.inputs, {}, sizes) if feeds is None else feeds

    def _run(
        self, feeds: Mapping[str, Any], out: Mapping[str, np.ndarray], clock: Clock | None
    ) -> dict[str, Any]:
        require_inputs(feeds, self.inputs)
        require_known(out, self.outputs, "output")
        main, accelerator = self._main, self._program.accelerator
        given = (
            x for spec in self.inputs for x in taken_apart(spec, feeds.get(spec.name), as_input)
        )
        arguments = [
            allocation.placed(array.copy() if passing["is_written"] else array, accelerator)
            for array, passing in zip(given, main.leaves)
        ]
        run = run_on_cpu if accelerator is None else run_on_gpu
        results = iter(run(main, arguments, self._results, out, clock))
        return filled(out, {spec.name: put_together(spec, results) for spec in self.outputs})

    def save(self, path: PathLike) -> None:
        """Write a `.mill` file, which `load_model` opens without the compiler."""
        sides = {"inputs": self.inputs, "outputs": self.outputs}
        write_module(path, self._module, {key: list(map(asdict, x)) for key, x in sides.items()})

    def export_library(
        self, path: PathLike, *, prefix: str | None = None, cc: str | None = None
    ) -> Exported:
        """Write a `.so`, `.dylib`, `.a` or `.o` file that needs no Python, with its C header.

        The C names start with `prefix`, which is "net" for libnet.so. `cc` is the command that
        compiles and links. A failure leaves earlier files as they were.
        """
        from tensormill.deploy.export import export  # running a model needs none of it

        return export(self, path, prefix, cc)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return printable(f"<Model ({inputs}) -> ({outputs})>")


def load_model(path: PathLike, threads: int | None = None) -> Model:
    """Open a file that `Model.save` wrote. It is native code: trust it as you would a program."""
    model = read_model(path, threads)
    with located(path):
        model._main  # noqa: B018, links the code, if this machine can run it
    evict_llvm()  # before the weights come in, so that it is no part of the peak
    return model


def read_model(path: PathLike, threads: int | None) -> Model:
    """`load_model`, for a model that may be meant for another machine."""
    module, manifest = read_module(path, threads)
    if LANGUAGE_MODEL in manifest:
        raise FileError(
            f"{path} is a language model",
            hint="run it with `tensormill generate`, or open it with load_llm",
        )
    with mill_file.checking(path):
        inputs, outputs = model_interface(manifest)
    return Model(module, inputs, outputs)


@needing_memory("save the model")
def write_module(path: PathLike, module: Module, interface: Mapping[str, Any]) -> None:
    """Write a `.mill` file, whose manifest also has the keys of `interface`."""
    code = module.code
    manifest = {**code.manifest(), **interface}
    sections: list[Any] = [module.constants, code.support, *code.objects]
    mill_file.write(path, manifest, sections, is_read_whole=LANGUAGE_MODEL in interface)


@needing_memory("load the model")
def read_module(path: PathLike, threads: int | None) -> tuple[Module, dict[str, Any]]:
    """The code and the weights of a `.mill` file, and its manifest."""
    manifest, sections = mill_file.read(path)
    require_our_abi(manifest, path)
    with mill_file.checking(path):
        require_sound(manifest)
    if len(sections) < 3 or not manifest["graphs"]:
        raise mill_file.damaged(path, "it has no code")
    constants, support, *objects = sections
    images = tuple(image.tobytes() for image in objects)
    code = NativeCode.from_manifest(manifest, support.tobytes(), images)
    return Module(code, constants, threads), manifest

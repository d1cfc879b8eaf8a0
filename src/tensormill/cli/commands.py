"""The commands. Results go to stdout; progress and errors go to stderr."""

from __future__ import annotations

import shutil
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from tensormill.api.locate import locate
from tensormill.base.errors import InvalidValueError, TVMError
from tensormill.base.version import __version__
from tensormill.cli.arrays import parse_constants, parse_shapes, read_npz, write_npz
from tensormill.cli.common import (
    ConstantOptions,
    ModelName,
    OptionalInputs,
    Quantize,
    ShapeOptions,
    TargetName,
    Threads,
    Tuning,
    is_compiled,
    progress_bar,
    say,
)
from tensormill.cli.language_models import compile_language_model, generate
from tensormill.cli.tune import tune
from tensormill.llm.opening import is_language_model
from tensormill.runtime import Model, load_model
from tensormill.runtime.feeds import made_up_inputs
from tensormill.runtime.model import read_model

app = typer.Typer(
    help="Compile deep-learning models to fast native code.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

Seconds = Annotated[float, typer.Option("--seconds", min=0, help="How long to measure for.")]

_DEMO_TOLERANCE = 1e-4


def run_command() -> None:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _say_warning
            app(prog_name="tensormill")
    except (TVMError, MemoryError) as error:
        say(f"error: {error or 'out of memory'}", to=sys.stderr)
        sys.exit(1)


def _say_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    """Without the line of our source that Python would show."""
    say(f"warning: {message}", to=sys.stderr)


def _say_arrays(arrays: Mapping[str, np.ndarray], indent: str = "") -> None:
    for name, value in arrays.items():
        for array in value if isinstance(value, list) else [value]:
            say(f"{indent}{name}: {array.dtype}{list(array.shape)}")


def _say_signature(model: Model, indent: str = "") -> None:
    for label, specs in (("input ", model.inputs), ("output", model.outputs)):
        for spec in specs:
            say(f"{indent}{label} {spec}")


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"tensormill {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    pass


@app.command("compile")
def compile_command(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="An .onnx, .pt2 or .mill file, hf:OWNER/REPO/PATH, "
            "or a language model's Hugging Face name or folder.",
        ),
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            help="A .mill file, a library (.so, .dylib, .a, .o), or a folder for plain C.",
        ),
    ],
    target: TargetName = None,
    shape: ShapeOptions = None,
    constant: ConstantOptions = None,
    tuning: Tuning = None,
    quantize: Quantize = None,
    prefix: Annotated[
        str | None, typer.Option(help="How a library's C names start: net, for libnet.so.")
    ] = None,
    cc: Annotated[str | None, typer.Option(help="The C compiler that makes a library.")] = None,
) -> None:
    """Compile a model, and save it as a .mill file, or as a library with its C header."""
    is_library = output.suffix.lower() != ".mill"
    if is_language_model(model):
        others = {
            "shape": shape,
            "constant": constant,
            "tuning": tuning,
            "prefix": prefix,
            "cc": cc,
        }
        for name in filter(others.get, others):
            raise InvalidValueError(f"--{name} does not apply to a language model")
        if is_library:
            raise InvalidValueError(f"a language model is saved as a .mill file, not as {output}")
        compile_language_model(model, output, target, quantize)
        return
    if is_library and output.suffix and (target or "").partition(" ")[0] != "c":
        # This comes before the wait for the compiler.
        from tensormill.deploy.export import require_library_name

        require_library_name(output)
    if not is_library and (prefix or cc):
        raise InvalidValueError("--prefix and --cc apply to a library, and not to a .mill file")
    started = time.perf_counter()
    shapes = parse_shapes(shape or ())
    compiled = _open(model, target, shapes, constant, tuning, None, read_model, quantize)
    if is_library:
        say(str(compiled.export_library(output, prefix=prefix, cc=cc)))
    else:
        compiled.save(output)
        say(f"wrote {output} in {time.perf_counter() - started:.1f} s")
    _say_signature(compiled, indent="  ")


@app.command("inspect")
def inspect_command(
    model: ModelName,
    target: TargetName = None,
    shape: ShapeOptions = None,
    constant: ConstantOptions = None,
    tuning: Tuning = None,
) -> None:
    """Show a model's inputs, outputs, parameters and operators, and whether it compiles."""
    is_onnx = not (is_compiled(model) or model.lower().endswith(".pt2"))
    if is_onnx:
        from tensormill.api.onnx_models import open_onnx
        from tensormill.api.summary import summary

        say("\n".join(summary(open_onnx(model))))
    compiled = _open(model, target, parse_shapes(shape or ()), constant, tuning, None, read_model)
    if not is_onnx:
        _say_signature(compiled)
    if dependence := getattr(compiled, "dependence", None):
        say(f"it is compiled as it runs, since its code depends on {dependence}")
        say("give those with --constant and --shape to see whether all of it compiles")
    else:
        say(f"it compiles: {len(compiled.kernels):,} kernel calls")


@app.command()
def run(
    model: ModelName,
    inputs: Annotated[
        Path, typer.Option("--input", "-i", help="An .npz file with each input under its name.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The .npz file to write the outputs to.")
    ],
    target: TargetName = None,
    shape: ShapeOptions = None,
    constant: ConstantOptions = None,
    tuning: Tuning = None,
    threads: Threads = None,
) -> None:
    """Run a model once."""
    feeds = read_npz(inputs)
    outputs = _open(model, target, parse_shapes(shape or ()), constant, tuning, threads).run(feeds)
    write_npz(output, outputs)
    say(f"wrote {output}")
    _say_arrays(outputs, indent="  ")


@app.command()
def bench(
    model: ModelName,
    inputs: OptionalInputs = None,
    target: TargetName = None,
    shape: ShapeOptions = None,
    constant: ConstantOptions = None,
    tuning: Tuning = None,
    threads: Threads = None,
    seconds: Seconds = 2.0,
) -> None:
    """Time a model. Open dimensions are 1, unless --shape or --input gives them."""
    compiled, feeds = _open_with_feeds(model, inputs, target, shape, constant, tuning, threads)
    timing = _timing(compiled, feeds, seconds)
    _say_arrays(feeds)
    say(timing)


@app.command()
def profile(
    model: ModelName,
    inputs: OptionalInputs = None,
    target: TargetName = None,
    shape: ShapeOptions = None,
    constant: ConstantOptions = None,
    tuning: Tuning = None,
    threads: Threads = None,
    seconds: Seconds = 2.0,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, with a record for each call.")
    ] = False,
) -> None:
    """Show each kernel's time and speed, and the model's nodes that it came from."""
    compiled, feeds = _open_with_feeds(model, inputs, target, shape, constant, tuning, threads)
    measured = compiled.profile(feeds, seconds)
    if as_json:
        say(measured.json())
    else:
        _say_arrays(feeds)
        say(measured.table(width=shutil.get_terminal_size((140, 0)).columns))


app.command()(generate)
app.command()(tune)


@app.command()
def targets() -> None:
    """List the targets, whether each can run on this machine, and what to install if not."""
    from tensormill.cli.targets import describe_targets

    for line in describe_targets():
        say(line)


@app.command()
def demo() -> None:
    """Build a small network, compile it, check it against the reference, and time it."""
    from tensormill import relax
    from tensormill.cli.demo_network import IMAGE, demo_network
    from tensormill.frontend.onnx import from_onnx

    network = demo_network()
    say(f"a residual convolution block and multi-head attention: {len(network.graph.node)} nodes")
    started = time.perf_counter()
    model = _compile(network, None, {}, {}, None)
    say(f"compiled to {len(model.kernels)} kernels in {time.perf_counter() - started:.1f} s")
    image = np.random.default_rng(0).standard_normal((2, *IMAGE), dtype="float32")
    expected = relax.evaluate(from_onnx(network)["main"], image)
    error = np.linalg.norm(model.run({"image": image})["scores"] - expected) / np.linalg.norm(
        expected
    )
    if not error < _DEMO_TOLERANCE:
        raise TVMError(
            f"the result differs from the reference evaluation: relative error {error:.1e}"
        )
    say(f"matches the reference evaluation: relative error {error:.1e}")
    say(f"batch {len(image)}: {_timing(model, {'image': image}, seconds=0.5)}")


def _open(
    name: str,
    target: str | None,
    shapes: Mapping[str, tuple[int, ...]],
    constant: list[str] | None,
    tuning: Path | None,
    threads: int | None,
    load: Callable[[Path, int | None], Model] = load_model,
    quantize: str | None = None,
) -> Model:
    if not is_compiled(name):
        constants = parse_constants(constant or ())
        return _compile(name, target, shapes, constants, threads, tuning, quantize)
    if target or shapes or constant:
        raise InvalidValueError(
            f"{name} is compiled already, so --target, --shape and --constant cannot apply"
        )
    if tuning or quantize:
        option = "--tuning" if tuning else "--quantize"
        raise InvalidValueError(f"{name} is compiled already, so {option} cannot apply")
    return load(locate(name)[0], threads)


def _open_with_feeds(
    name: str,
    inputs: Path | None,
    target: str | None,
    shape: list[str] | None,
    constant: list[str] | None,
    tuning: Path | None,
    threads: int | None,
) -> tuple[Model, dict[str, np.ndarray]]:
    shapes, given = parse_shapes(shape or ()), inputs and read_npz(inputs)
    model = _open(name, target, {} if is_compiled(name) else shapes, constant, tuning, threads)
    return model, made_up_inputs(model.inputs, shapes) if inputs is None else given or {}


def _compile(
    model: Any,
    target: str | None,
    shapes: Mapping[str, tuple[int, ...]],
    constants: Mapping[str, Any],
    threads: int | None,
    tuning: Path | None = None,
    quantize: str | None = None,
) -> Model:
    from tensormill.api.compile import compile_model

    with progress_bar("optimising the graph") as progress:
        return compile_model(
            model,
            target or "llvm",
            shapes,
            threads,
            constants=constants,
            tuning=tuning,
            quantize=quantize,
            progress=progress,
        )


def _timing(model: Model, feeds: Mapping[str, np.ndarray], seconds: float) -> str:
    model.run(feeds)  # the first run loads the code and takes its memory
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        started = time.perf_counter()
        model.run(feeds)
        times.append((time.perf_counter() - started) * 1e3)
    place = f"threads: {model.threads}" if model.device.type == "cpu" else f"on {model.device}"
    return (
        f"median {statistics.median(times):.3f} ms, best {min(times):.3f} ms "
        f"({len(times)} runs, {place})"
    )

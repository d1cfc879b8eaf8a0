"""What is measured on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import tensormill as tm
from benchmarks import gpus
from benchmarks.engines import OURS
from benchmarks.models import CASES, Exported, Published, network
from benchmarks.race import TOLERANCE, Race, race, require_agreement, started
from benchmarks.report import milliseconds, print_header, print_row, ratio
from benchmarks.worker import Loader, Worker, run_once

if TYPE_CHECKING:
    from benchmarks.sections import Settings

_ROUNDED = 5e-3  # the tolerance for operands or results of 11 bits

Networks = Mapping[str, tuple[Published | Exported, Callable[[], Any]]]
_minilm = network("pretrained", "BertModel", "sentence-transformers/all-MiniLM-L6-v2")
# Each model, and the same as a network of PyTorch.
NETWORKS: Networks = {
    "minilm": (CASES["minilm"], _minilm),
    **{name: (case, case.network) for name, case in CASES.items() if isinstance(case, Exported)},
}


def opencl(settings: Settings, size: int = 1024) -> None:
    device_name, matmul = _device_name("opencl"), gpus.Matmul(size, "float32")
    loaders = {
        OURS: partial(matmul.default, "opencl"),
        "one thread for each output": partial(matmul.thread_for_each_output, "opencl"),
    }
    if gpus.clblast_library():
        loaders["CLBlast"] = partial(matmul.clblast, device_name)
    _print_matmul(device_name, matmul, _race_matmul(matmul, loaders, settings, TOLERANCE))
    if "CLBlast" not in loaders:
        print("\nCLBlast is not installed.")


def cuda(settings: Settings) -> None:
    chosen = {name: NETWORKS[name] for name in settings.chosen(["minilm", "resnet18"])}
    against_pytorch(settings, "cuda", "cuda", gpus.Matmul(4096, "float16", calls=10), chosen)


def against_pytorch(
    settings: Settings, kind: str, their_device: str, matmul: gpus.Matmul, networks: Networks
) -> None:
    device_name = _device_name(kind)
    with Worker(partial(gpus.require_pytorch_device, their_device)):
        pair = {
            OURS: partial(matmul.default, kind),
            "PyTorch": partial(matmul.pytorch, their_device),
        }
    _print_matmul(device_name, matmul, _race_matmul(matmul, pair, settings, _ROUNDED))
    columns = "model", OURS, "PyTorch eager", "in", "speed", "error"
    print_header(f"Models in float32 on {device_name}, from NumPy to NumPy", *columns)
    for name, (case, build) in networks.items():
        feeds = case.feeds()
        ours = partial(gpus.compiled_model, case.path(), feeds, kind)
        for precision, tolerance in {"float32": TOLERANCE, "TF32": _ROUNDED}.items():
            theirs = partial(gpus.eager_model, build, feeds, their_device, precision == "TF32")
            with started({OURS: ours, "PyTorch": theirs}, settings.folder / "cache") as workers:
                result = race(workers, feeds, settings.rounds, settings.seconds, tolerance)
            times = (milliseconds(result.median(engine)) for engine in workers)
            print_row(name, *times, precision, ratio(result.speed()), f"{result.error:.1e}")


def _device_name(kind: str) -> str:
    device = tm.device(kind)
    try:
        device.require_present()
    except tm.TVMError as error:
        raise SystemExit(f"there is no {kind} device to measure: {error}") from None
    return device.device_name


def _race_matmul(
    matmul: gpus.Matmul, loaders: dict[str, Loader], settings: Settings, tolerance: float
) -> Race:
    with started(loaders, settings.folder / "cache") as workers:
        result = race(workers, {}, settings.rounds, settings.seconds, tolerance)
        _, outputs = workers[OURS].call(run_once, {})
    require_agreement({OURS: outputs, "NumPy": [matmul.expected()]}, "NumPy", tolerance)
    return result


def _print_matmul(device_name: str, matmul: gpus.Matmul, result: Race) -> None:
    title = f"A {matmul.size}³ {matmul.dtype} matmul on {device_name}"
    print_header(title, "engine", "time", "GFLOP/s", "our speed against it")
    for engine in result.times:
        seconds = result.median(engine) / matmul.calls
        speed = "" if engine == OURS else ratio(result.speed(engine))
        print_row(engine, milliseconds(seconds), f"{2e-9 * matmul.size**3 / seconds:,.1f}", speed)

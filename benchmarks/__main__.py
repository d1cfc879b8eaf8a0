"""Times models and kernels against their peers, checks the outputs, and prints tables."""

from __future__ import annotations

import argparse
import shutil
import tempfile
from importlib import metadata
from pathlib import Path

from benchmarks.models import CASES
from benchmarks.sections import DEFAULT, SECTIONS, Settings
from benchmarks.tasks import TASKS
from tensormill.base.host import host_cpu, usable_cores

LEAST_ROUNDS = 7
_MODELS = [*CASES, *TASKS]
_PEERS = "onnxruntime", "openvino", "torch", "numpy"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = (
        f"sections ({', '.join(SECTIONS)}; by default those up to {[*DEFAULT][-1]}), and models to "
        f"take the place of the sections' own ({', '.join(_MODELS)})"
    )
    parser.add_argument("names", nargs="*", help=names)
    parser.add_argument("--rounds", type=int, default=LEAST_ROUNDS)
    parser.add_argument("--seconds", type=float, default=0.25, help="for each engine in a round")
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the section `models`")
    parser.add_argument("--tvm", metavar="PYTHON", help="an interpreter with apache-tvm and onnx")
    parser.add_argument(
        "--tvm-records",
        type=Path,
        metavar="FOLDER",
        help="keep TVM's searches, to use again",
    )
    return parser


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    if unknown := set(options.names) - {*SECTIONS, *_MODELS}:
        parser.error(f"unknown benchmark: {', '.join(sorted(unknown))}")
    if options.rounds < LEAST_ROUNDS or options.seconds <= 0 or options.threads < 1:
        parser.error(f"a ratio needs a thread, and at least {LEAST_ROUNDS} rounds of some seconds")
    options.models = [name for name in options.names if name in _MODELS]
    named = [name for name in options.names if name in SECTIONS]
    implied = "tasks" if set(options.models) <= set(TASKS) else "models"
    options.sections = named or ([implied] if options.models else list(DEFAULT))
    if options.models and any(
        (name in TASKS) != (section == "tasks")
        for name in options.models
        for section in options.sections
    ):
        parser.error(f"the section `tasks` takes {', '.join(TASKS)}, and no other section does")
    with_tvm = [name for name in options.sections if name in ("tvm", "tune-kernels")]
    if options.tvm and not with_tvm:
        options.sections += (with_tvm := ["tvm"])
    if with_tvm and not shutil.which(options.tvm or ""):
        parser.error(f"the section `{with_tvm[0]}` needs --tvm with the path of an interpreter")
    if options.chart and not ("models" in options.sections and options.chart.parent.is_dir()):
        parser.error("--chart needs the section `models`, and a folder that exists")
    return options


def main() -> None:
    options = parse()
    installed = (each for name in _PEERS for each in metadata.distributions(name=name))
    versions = (f"{each.name} {each.version}" for each in installed)
    print(f"{host_cpu().name}, {options.threads} threads, {', '.join(versions)}")
    with tempfile.TemporaryDirectory() as folder:
        timing = options.threads, options.rounds, options.seconds
        peer = options.tvm, options.tvm_records
        settings = Settings(options.models, *timing, Path(folder), options.chart, *peer)
        for section in options.sections:
            SECTIONS[section](settings)


if __name__ == "__main__":
    main()

"""What became of each kernel: its schedule, its lowering and its code."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from tensormill.base.surface import internal
from tensormill.codegen import backend_for
from tensormill.dlight import ScheduleRule
from tensormill.driver.generators import generator_for
from tensormill.explain.passes import PassLog, PassRecord, script_of
from tensormill.explain.recording import Build, KernelBuild, Scheduling
from tensormill.ir import IRModule, walk
from tensormill.ir.printer import identifier
from tensormill.runtime.gpu.device_code import DeviceCode
from tensormill.target import Target
from tensormill.tir import Block, PrimFunc

_LANGUAGES = {
    "ll": "LLVM IR", "c": "C", "cu": "CUDA", "hip": "HIP", "cl": "OpenCL", "metal": "Metal",
    "wgsl": "WGSL",
}  # fmt: skip
_PROGRAM = """\
from tensormill import tir
from tensormill.script import tir as T


{before}


sch = tir.Schedule({name})
{steps}"""


@internal("__init__ passes program")
@dataclass
class KernelReport:
    """One piece of code, which all the kernels in `names` share. Its texts are TVMScript."""

    names: list[str]
    before: str = ""  # scheduling
    after: str = ""
    steps: str = ""  # the calls of `sch` that lead from the one to the other
    author: str = ""  # what chose them
    note: str = ""  # on what the build did to `after`, if it is not what was compiled
    code: dict[str, str] = field(default_factory=dict)  # by language
    passes: list[PassRecord] = field(default_factory=list)

    @property
    def program(self) -> str:
        """Python that stands alone, and leaves the scheduled kernel in `sch`."""
        return _PROGRAM.format(before=self.before, name=_title(self.names), steps=self.steps)


def kernel_reports(build: Build, names: Iterable[str], target: Target) -> list[KernelReport]:
    """For these kernels, in the order of their first calls."""
    sharing: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        sharing.setdefault(build.symbols.get(name, name), []).append(name)
    backend, built = backend_for(target), [build.kernels[symbol] for symbol in sharing]
    reports = [
        KernelReport(group, code=_source(kernel.runs[-1].result, target))
        for group, kernel in zip(sharing.values(), built)
    ]
    # LLVM works outside Python's lock, so it makes the assembly while the passes are printed.
    with ThreadPoolExecutor(1) as pool:
        texts = [each.code["LLVM IR"] for each in reports if "LLVM IR" in each.code]
        assemblies = pool.map(lambda text: backend.assembly(text, target), texts)
        for report, symbol, kernel in zip(reports, sharing, built):
            log = PassLog({symbol: _title(report.names)})
            for run in [("the kernel as fused", 0.0, kernel.given), *kernel.runs]:
                log.add(*run)
            report.passes = log.records
            _tell_of_schedule(report, symbol, kernel, build.schedulings)
        for report, assembly in zip(reports, assemblies):
            report.code["Assembly"] = assembly
    return reports


def _title(names: Sequence[str]) -> str:
    """A name for the function that leaves `sch` and `tir` free."""
    name = identifier(names[0])
    return f"{name}_kernel" if name in ("sch", "tir") else name


def _source(lowered: IRModule, target: Target) -> dict[str, str]:
    backend = backend_for(target)
    if generator_for(target):  # a user's function, which gives a module and no text
        return {}
    if target.gpu is not None:
        device = DeviceCode(target.kind.name, backend.device_kernels(lowered, target))
        return {_LANGUAGES[device.language]: device.source}
    language = _LANGUAGES.get(backend.language, backend.language)
    return {language: backend.module_text(lowered, target)}


def _tell_of_schedule(
    report: KernelReport, symbol: str, kernel: KernelBuild, schedulings: Sequence[Scheduling]
) -> None:
    given, compiled, title = (
        kernel.given[symbol],
        kernel.runs[0].result[symbol],
        _title(report.names),
    )
    report.before, report.after = (each.functions[title] for each in report.passes[:2])
    if (found := _scheduling_of(compiled, schedulings)) is None:
        report.author = "No rule has taken this kernel, so its loops stay as they were written."
        return
    report.steps = "".join(f"{line}\n" for line in found.schedule.trace.simplified().as_python())
    is_rule = isinstance(found.author, ScheduleRule)
    author = f"the rule {type(found.author).__name__}" if is_rule else "a tuning record"
    report.author = f"Scheduled by {author}."
    if found.before is not given:  # it came with its schedule
        report.before = script_of(found.before, title)
    if found.schedule.func.body is not compiled.body:
        report.after = script_of(found.schedule.func, title)
        report.note = (
            "A graph pass has changed the kernel since, as when it writes into a concatenation. "
            "Its passes start from the final form."
        )


def _scheduling_of(func: PrimFunc, schedulings: Sequence[Scheduling]) -> Scheduling | None:
    """The one that made `func`, or else that made the blocks which a pass has rewritten since."""
    latest_first = schedulings[::-1]
    for each in latest_first:
        if each.schedule.func.body is func.body:
            return each
    blocks = _inner_blocks(func)
    relatives = (each for each in latest_first if _inner_blocks(each.schedule.func) == blocks)
    return next(relatives, None) if blocks else None


def _inner_blocks(func: PrimFunc) -> set[int]:
    return {block.uid for block in walk(func.body, Block) if block.iter_vars}

"""TVM's names for things that live elsewhere here, and the error for a name that we lack.

TVM keeps `Schedule` in `tir`, for one, while our `schedule` package stands on `tir`. Such names are
resolved on first use, from the tables below, so that they neither break the layers nor slow a
start. Paths are relative to the `tensormill` package.
"""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tensormill.base.errors import TVMError, did_you_mean
from tensormill.base.forking import import_in_turn

MODULES = {
    "_ffi": "base.registry",
    "auto_scheduler": "classic.auto_scheduler",
    "autotvm": "classic.autotvm",
    "classic.auto_scheduler.compute_dag": "classic.auto_scheduler.workload_registry",
    "classic.auto_scheduler.cost_model": "classic.auto_scheduler.search_policy",
    "classic.auto_scheduler.dispatcher": "classic.auto_scheduler.measure_record",
    "classic.auto_scheduler.relay_integration": "classic.auto_scheduler.task_scheduler",
    "classic.autotvm.env": "classic.autotvm.task.dispatcher",
    "container": "runtime.container",
    "error": "base.errors",
    "ir.base": "ir",
    "ir.container": "runtime.container",
    "instrument": "ir.instrument",
    "ir.expr": "ir",
    "te.hybrid": "classic.te_schedule.hybrid",
    "te.operation": "te",
    "te.schedule": "classic.te_schedule",
    "te.tensor_intrin": "classic.te_schedule.intrinsic",
    **{f"topi.{x}": "classic.topi_schedules.cpu" for x in ["arm_cpu", "generic", "x86"]},
    **{f"topi.{x}": "classic.topi_schedules.gpu" for x in ["cuda", "gpu", "rocm"]},
    "testing.utils": "testing",
    "tir.buffer": "tir",
    "tir.function": "tir",
    "meta_schedule.database": "schedule.database",
    "nd": "runtime.ndarray",
    "frontend.onnx.backend": "api.onnx_backend",
    "frontend.onnx.onnx_frontend": "frontend.onnx",
    "relax.analysis.analysis": "relax.analysis",
    **dict.fromkeys(
        (f"relax.backend.{x}" for x in ["cpu_generic", "cuda", "gpu_generic", "metal", "rocm"]),
        "relax.pipeline",
    ),
    "relax.base_py_module": "driver.py_module",
    "relax.frontend": "frontend",
    "relax.nn": "relax.op.nn",
    "relax.transform.transform": "relax.transform",
    **dict.fromkeys(
        (
            f"relax.op.{x}"
            for x in ["base", "binary", "datatype", "mask", "sampling", "set", "ternary", "unary"]
        ),
        "relax.op",
    ),
    "relax.vm_build": "driver.graphs",
    "relay": "classic.relay",
    **{f"classic.relay.{x}": f"classic.relay.op.{x}" for x in ["image", "nn"]},
    "classic.relay.annotation": "classic.relay.op.annotation",
    "classic.relay.function": "classic.relay.expr",
    "classic.relay.op.algorithm": "classic.relay.op.reduce",
    "classic.relay.op.nn.nn": "classic.relay.op.nn",
    "classic.relay.transform.transform": "classic.relay.transform",
    "classic.relay.vm": "classic.relay.backend.vm",
    "classic.relay.param_dict": "classic.param_dict",
    "classic.relay.backend.compile_engine": "classic.relay.backend.te_compiler",
    "classic.relay.backend.executor_factory": "classic.graph_executor.factory",
    **{f"classic.relay.frontend.{x}": "classic.relay.frontend" for x in ["onnx", "pytorch"]},
    **{f"contrib.{x}": f"classic.tools.{x}" for x in ["ndk", "relay_viz", "tar", "xcode"]},
    "driver.tvmc": "classic.tools.tvmc",
    "parser": "classic.tools.parser",
    **{f"contrib.{x}": "classic.graph_executor" for x in ["graph_executor", "graph_runtime"]},
    "contrib.util": "contrib.utils",
    "contrib.debugger": "classic.debugger",
    "classic.debugger.debug_runtime": "classic.debugger.debug_executor",
    "rpc": "classic.rpc",
    **{f"classic.rpc.{x}": "classic.rpc" for x in ["client", "proxy", "server", "tracker"]},
    "runtime.params": "classic.param_dict",
    "runtime.relax_vm": "runtime.vm",
    "runtime.packed_func": "base.registry",
    "script.parser.ir": "script.ir",
    "script.parser.relax": "script.relax",
    "script.parser.tir": "script.tir",
    "target.datatype": "lowering.datatype",
    "tir.schedule": "schedule",
    "tir.tensor_intrin": "schedule.intrinsics",
    "tir.transform": "lowering",
    "transform": "ir.transform",
}

# For each package, the names that it takes from each module.
NAMES: dict[str, dict[str, str]] = {
    "": {
        "api.compile": "compile_model",
        "api.tune": "tune_model",
        "base.dtype": "DataType",
        "base.errors": "TVMError",
        "base.registry": "get_global_func list_global_func_names register_func "
        "register_global_func remove_global_func",
        "classic.te_schedule": "create_schedule decl_tensor_intrin scan",
        "debug": "debug_model verify_model",
        "driver": "build compile lower",
        "explain": "draw_graph explain_model",
        "ir": "IRModule",
        "llm": "load_llm",
        "tir.conversion": "convert",
        "tir.op": "all any call_extern call_packed const decl_buffer exp if_then_else log sqrt",
        "te": "comm_reducer compute extern max min placeholder reduce_axis size_var sum "
        "thread_axis var",
        "runtime": "Model cl cpu cuda device ext_dev from_dlpack gpu hexagon load_model metal mtl "
        "opencl opengl rocm vpi vulkan webgpu",
    },
    "classic.relay": {
        "classic.param_dict": "load_param_dict save_param_dict",
        "classic.relay.backend.interpreter": "create_executor",
        "classic.relay.build_module": "build build_config optimize",
    },
    "classic.relay.testing": {"testing": "enabled_targets"},
    "classic.relay.transform": {"classic.relay.build_module": "build_config"},
    "classic.relay.build_module": {"classic.relay.backend.interpreter": "create_executor"},
    "ir": {
        "classic.relay": "Attrs FuncType IncompleteType RelayExpr TensorType TupleType Type",
        "classic.relay.attrs": "make_node",
        "lowering.packed_api": "CallingConv",
        "runtime.container": "Array Map",
        "tir.expr": "PrimExpr",
        "tir.ranges": "Range",
    },
    "llm": {
        "llm.decoder": "Decoder",
        "llm.opening": "open_model",
        "llm.language_model": "Conversation LanguageModel",
        "llm.options": "Options",
        "llm.stream": "Answer ContextLengthWarning Stream",
    },
    "lowering": {
        "classic.te_schedule": "StorageFlatten",
        "dlight.gpu.general": "DefaultGPUSchedule",
    },
    "meta_schedule": {
        "meta_schedule.builder": "Builder",
        "meta_schedule.candidate": "MeasureCandidate",
        "meta_schedule.cost_model": "CostModel",
        "meta_schedule.extracted_task": "ExtractedTask",
        "meta_schedule.feature_extractor": "FeatureExtractor",
        "meta_schedule.measure_callback": "MeasureCallback",
        "meta_schedule.mutator": "Mutator",
        "meta_schedule.postproc": "Postproc",
        "meta_schedule.profiler": "Profiler",
        "meta_schedule.runner": "Runner",
        "meta_schedule.schedule_rule": "ScheduleRule",
        "meta_schedule.search_strategy": "SearchStrategy",
        "meta_schedule.space_generator": "SpaceGenerator",
        "meta_schedule.task_scheduler": "TaskScheduler",
        "meta_schedule.tir_integration": "compile_tir tune_tir",
        "meta_schedule.tune": "tune_tasks",
        "meta_schedule.tune_context": "TuneContext",
        "meta_schedule.tuner": "TuningError",
        "meta_schedule.utils": "derived_object",
        "meta_schedule.whole_model.report": "KernelReport TuningReport",
        "schedule.database": "Database",
    },
    "relax": {
        "driver.py_module": "BasePyModule",
        "driver.graphs": "build",
        "runtime.module": "Executable",
        "runtime.vm": "VMExecutable VMInstrumentReturnKind VirtualMachine",
    },
    "relax.analysis": {
        "relax.host.usage": "estimate_memory_usage",
        "relax.transform.dead_code": "remove_all_unused",
        "relax.transform.views": "has_reshape_pattern",
    },
    "relax.backend": {"relax.transform.late_lowering": "DispatchSampling DispatchSortScan"},
    "relax.transform": {
        "meta_schedule.relax_passes": "MetaScheduleApplyDatabase MetaScheduleTuneIRMod "
        "MetaScheduleTuneTIR",
        "relax.host.usage": "StaticPlanBlockMemory",
    },
    "runtime": {
        "base.dtype": "DataType",
        "base.registry": "PackedFunc",
        "deploy.export": "Exported",
        "runtime.container": "String",
        "classic.graph_executor.factory": "factory_functions",
        "classic.param_dict": "load_param_dict load_param_dict_from_file save_param_dict "
        "save_param_dict_to_file",
        "tir.op": "const",
        "tir.conversion": "convert",
    },
    "target": {
        "classic.generic_func": "GenericFunc generic_func get_native_generic_func "
        "override_native_generic_func",
        "target.shorthands": "adreno bifrost create cuda intel_graphics mali rocm",
    },
    "target.codegen": {
        "driver.builder": "build_module",
        "tir.op": "llvm_get_intrinsic_name llvm_lookup_intrinsic_id",
    },
    "te": {
        "classic.te_schedule": "ScanOp Schedule Stage TensorIntrin create_schedule "
        "decl_tensor_intrin scan",
        "tir": "abs acos acosh add all any asin asinh atan atanh ceil const cos cosh div erf exp "
        "floor floordiv floormod fmod if_then_else indexdiv indexmod isfinite isinf isnan log "
        "log10 log2 max_value min_value multiply nearbyint popcount power round rsqrt sigmoid "
        "sin sinh sqrt subtract tan tanh trunc truncdiv truncmod",
    },
    "tir.analysis": {
        "lowering.gpu.limits": "verify_gpu_code",
        "lowering.gpu.verify_memory": "verify_memory",
    },
    "topi.utils": {"classic.topi_schedules": "traverse_inline"},
    "topi.transform": {
        "topi": "adv_index arange einsum flip gather gather_nd layout_transform matmul one_hot "
        "split strided_slice take tensordot where",
    },
    "tir": {
        "classic.relay.ty": "Any",
        "te.reduction": "CommReducer Reduce comm_reducer max min sum",
        "driver": "build",
        "schedule": "Schedule ScheduleError TensorIntrin",
        "tir.functor": "PyStmtExprMutator PyStmtExprVisitor",
        "tir.stmt": "stmt_list stmt_seq",
    },
}

_ROOT = "tensormill"


class MissingName(TVMError, AttributeError):
    """A module has no such name."""


class MissingModule(TVMError, ImportError):
    """A package has no such module or name."""


def lazy_names(package: str) -> Callable[[str], Any]:
    """Finds the aliases of a package, and its submodules that are not yet imported."""

    def resolve(name: str) -> Any:
        relative = package.removeprefix(_ROOT).lstrip(".")
        for home, names in NAMES.get(relative, {}).items():
            if name in names.split():
                return getattr(import_in_turn(f"{_ROOT}.{home}"), name)
        if not name.startswith("__") and name in _submodules(package):
            return import_in_turn(f"{package}.{name}")
        raise MissingName(f"{package} has no {name!r}", hint=_nearest(package, name))

    return resolve


def alias_names(package: str) -> set[str]:
    """The names and the modules that `package` takes from elsewhere."""
    names = NAMES.get(package.removeprefix(_ROOT).lstrip("."), {}).values()
    return {*" ".join(names).split(), *_aliased_modules(package)}


def _aliased_modules(package: str) -> set[str]:
    paths = (f"{_ROOT}.{alias}".rpartition(".") for alias in MODULES)
    return {name for parent, _, name in paths if parent == package}


def _submodules(package: str) -> set[str]:
    real = pkgutil.iter_modules(getattr(sys.modules[package], "__path__", []))
    return {info.name for info in real} | _aliased_modules(package)


def _nearest(package: str, name: str) -> str | None:
    return None if name.startswith("_") else did_you_mean(name, dir(sys.modules[package]))


class AliasFinder:
    """Makes `import name` give the very module that `rename(name)` names, if that is not None."""

    def __init__(self, rename: Callable[[str], str | None]) -> None:
        self._rename = rename

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        real = self._rename(name)
        return None if real is None else ModuleSpec(name, self, loader_state=real)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)


def _real_module(name: str) -> str | None:
    if not name.startswith(_ROOT):  # every import in the process comes by here
        return None
    for alias, real in MODULES.items():
        if f"{name}.".startswith(f"{_ROOT}.{alias}."):
            return f"{_ROOT}.{real}{name.removeprefix(f'{_ROOT}.{alias}')}"
    return None


def _refuse_unknown(name: str) -> None:
    package, _, last = name.rpartition(".")
    if name.startswith(f"{_ROOT}.") and not last.startswith("_"):
        raise MissingModule(f"{package} has no {last!r}", hint=_nearest(package, last))


def install() -> None:
    sys.meta_path.insert(0, AliasFinder(_real_module))
    sys.meta_path.append(AliasFinder(_refuse_unknown))  # asked only when no other finder answers

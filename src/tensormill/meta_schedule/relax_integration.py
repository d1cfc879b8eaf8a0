"""Tuning a Relax module, and building it with what was found.

The tasks are the kernels that a build makes of the module, whatever kernels it has now.
"""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from tensormill.base.errors import InvalidTypeError, InvalidValueError, TVMError, did_you_mean
from tensormill.base.files import PathLike
from tensormill.driver import graphs
from tensormill.driver.tuned import Consultation
from tensormill.driver.tuned_graph import fuse_graph
from tensormill.ir import GlobalVar, IRModule
from tensormill.meta_schedule.arg_info import Sizes
from tensormill.meta_schedule.budget import Budget
from tensormill.meta_schedule.extracted_task import ExtractedTask, tasks_in
from tensormill.meta_schedule.kernel_names import former_names, labelled
from tensormill.meta_schedule.tune import opened_database, tune_tasks
from tensormill.meta_schedule.tune_context import TuneContext
from tensormill.meta_schedule.utils import fork_seed
from tensormill.meta_schedule.whole_model import Bench, ModelTuner, Search
from tensormill.meta_schedule.whole_model.feeds import inputs_to_tune_on, require_sizes
from tensormill.relax import Function, transform
from tensormill.relax.expr import While, is_pure
from tensormill.relax.host import public_graphs
from tensormill.relax.mutator import all_bindings
from tensormill.runtime.vm import VMExecutable
from tensormill.schedule.database import Database, MemoryDatabase, TuningWarning
from tensormill.schedule.database.base import require_structural
from tensormill.target import Target

__all__ = ["compile_relax", "extract_tasks", "extracted_tasks_to_tune_contexts", "tune_relax"]

Params = Mapping[Any, Any] | None
_USUAL_SPACE = "post-order-apply"


def extract_tasks(
    mod: IRModule | Function,
    target: Any,
    params: Params = None,
    module_equality: str = "structural",
    *,
    sizes: Sizes | None = None,
) -> list[ExtractedTask]:
    """A task has the name of the module's own kernel that it comes from, if there is one.

    `sizes` has the values at which the graph's open dimensions are to be timed.
    """
    require_structural(module_equality)
    mod, target = _bound(mod, params), Target(target)
    with target, Consultation(Database.current() or MemoryDatabase()) as consultation:
        fused = fuse_graph(graphs.prepared(labelled(mod)), target)
    tasks = list(tasks_in(fused, consultation.asked, target, sizes or {}).values())
    names = former_names(mod, fused)
    for task in tasks:
        task.task_name = names.get(task.task_name, task.task_name)
    return tasks


def extracted_tasks_to_tune_contexts(
    extracted_tasks: Sequence[ExtractedTask],
    work_dir: PathLike | None,
    space: Any = _USUAL_SPACE,
    strategy: Any = "evolutionary",
    num_threads: int | str = "physical",
    seed: int | None = None,
) -> tuple[list[TuneContext], list[float]]:
    """The tasks and the weights for `tune_tasks`. No log is written to `work_dir`."""
    contexts = [
        TuneContext(
            task.dispatched[0],
            target=task.target,
            space_generator=space,
            search_strategy=strategy,
            task_name=task.task_name,
            rand_state=rand_state,
            num_threads=num_threads,
            call=task.call(),
        ).clone()
        for task, rand_state in zip(extracted_tasks, fork_seed(seed, len(extracted_tasks)))
    ]
    return contexts, [task.weight for task in extracted_tasks]


def tune_relax(
    mod: IRModule | Function,
    params: Params,
    target: Any,
    work_dir: PathLike | None,
    max_trials_global: int | None = None,
    max_trials_per_task: int | None = None,
    op_names: Sequence[str] | None = None,
    *,
    num_trials_per_iter: int = 64,
    builder: Any = "local",
    runner: Any = "local",
    database: Any = "json",
    cost_model: Any = "xgb",
    measure_callbacks: Any = "default",
    task_scheduler: Any = "gradient",
    space: Any = _USUAL_SPACE,
    strategy: Any = "evolutionary",
    seed: int | None = None,
    module_equality: str = "structural",
    sizes: Sizes | None = None,
    max_seconds: float | None = None,
    cluster: Any = None,
) -> Database:
    """As `tune_model` if `main` can run here on made-up tensors; or else kernel by kernel.

    With `op_names`, only the tasks whose names contain one of them are tuned.
    """
    budget = Budget(max_trials_global, max_trials_per_task, num_trials_per_iter, max_seconds)
    mod, target, sizes = _bound(mod, params), Target(target), sizes or {}
    opened = opened_database(database, work_dir, module_equality)
    dimensions = (x.name for name in public_graphs(mod) for x in mod[name].dimensions())
    require_sizes(dimensions, sizes)
    options: dict[str, Any] = {
        "max_trials_per_task": max_trials_per_task, "num_trials_per_iter": num_trials_per_iter,
        "builder": builder, "runner": runner, "cost_model": cost_model, "cluster": cluster,
        "measure_callbacks": measure_callbacks, "task_scheduler": task_scheduler,
    }  # fmt: skip
    if _is_local(runner) and (bench := _bench_for(mod, target, sizes)):
        names = former_names(mod, bench.untuned.fused)
        own = {name: names.get(name, name) for name in bench.untuned.model.kernels}
        wanted = _matching(own.values(), op_names)
        only = None if op_names is None else [name for name in own if own[name] in wanted]
        own_space = None if space == _USUAL_SPACE else space
        search = Search(max_trials_global, own_space, strategy, seed, only, options)
        ModelTuner(bench, opened, budget, search).run()
        return opened
    with opened:
        tasks = [x for x in extract_tasks(mod, target, sizes=sizes) if not x.open_dimensions]
    wanted = _matching([task.task_name for task in tasks], op_names)
    tasks = [task for task in tasks if task.task_name in wanted]
    if not tasks:
        warnings.warn("the module has no kernel that can be tuned", TuningWarning, stacklevel=2)
        return opened
    contexts, weights = extracted_tasks_to_tune_contexts(tasks, None, space, strategy, seed=seed)
    return tune_tasks(
        tasks=contexts,
        task_weights=weights,
        max_trials_global=max_trials_global,
        max_seconds=max(budget.seconds_left, 1e-3) if budget.is_timed else None,
        database=opened,
        **options,
    )


def compile_relax(
    database: Database, mod: IRModule, target: Any, params: Params, enable_warning: bool = False
) -> VMExecutable:
    """With `enable_warning`, each kernel that has no record gets a warning."""
    if not isinstance(database, Database):
        raise InvalidTypeError(f"expected a Database, not a {type(database).__name__}")
    mod = _bound(mod, params)
    with database:
        if enable_warning:
            warn_of_untuned(mod, Target(target), database)
        return graphs.build(mod, target)


def warn_of_untuned(mod: IRModule, target: Target, database: Database) -> None:
    for task in extract_tasks(mod, target):
        if database.query_tuning_record(task.mod, target, task.task_name) is None:
            text = f"the tuning database has no record of {task.task_name!r}"
            warnings.warn(text, TuningWarning, stacklevel=3)


def _bound(mod: IRModule | Function, params: Params) -> IRModule:
    mod = IRModule({"main": mod}) if isinstance(mod, Function) else mod
    if not isinstance(mod, IRModule):
        raise InvalidTypeError(f"expected an IRModule or a graph, not a {type(mod).__name__}")
    return transform.BindParams("main", params)(mod) if params else mod


def _matching(names: Collection[str], parts: Sequence[str] | None) -> set[str]:
    if isinstance(parts, str):
        raise InvalidTypeError(f"op_names is a list of names, as in [{parts!r}]")
    found = {name for name in names if parts is None or any(part in name for part in parts)}
    if parts and not found:
        hint = did_you_mean(parts[0], names) or f"the tasks are {', '.join(names)}"
        raise InvalidValueError(f"no task has one of {list(parts)} in its name", hint=hint)
    return found


def _is_local(runner: Any) -> bool:
    """A runner of the user's own says what is fast, wherever it measures."""
    from tensormill.meta_schedule.runner.local_runner import LocalRunner

    return runner == "local" or type(runner) is LocalRunner


def _bench_for(mod: IRModule, target: Target, sizes: Sizes) -> Bench | None:
    """Made-up inputs must do no harm, so the graph has no effects and is sure to end."""
    if public_graphs(mod) != ["main"] or target.has_static_arena:
        return None
    inlined = transform.InlinePrivateFunctions()(mod)
    for binding in all_bindings(inlined["main"]):
        value = binding.value
        calls_graph = isinstance(getattr(value, "op", None), GlobalVar)
        if calls_graph or isinstance(value, While | Function) or not is_pure(value):
            return None
    with suppress(TVMError):  # it takes more than tensors, or refuses these, or is not for here
        return Bench(
            labelled(mod), target, None, lambda model: inputs_to_tune_on(model.inputs, sizes)
        )
    return None

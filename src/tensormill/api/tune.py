"""`tune_model`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx

from tensormill.api.compile import imported_graph
from tensormill.api.options import CompileOptions, database_at
from tensormill.base.errors import InvalidValueError, UnsupportedError
from tensormill.base.files import PathLike
from tensormill.base.memory import needing_memory
from tensormill.frontend.onnx.signature import Shapes
from tensormill.meta_schedule.arg_info import Sizes
from tensormill.meta_schedule.budget import Budget
from tensormill.meta_schedule.utils import require_count
from tensormill.meta_schedule.whole_model import Bench, ModelTuner, Search, TuningReport
from tensormill.meta_schedule.whole_model.feeds import inputs_to_tune_on
from tensormill.runtime.feeds import as_array, require_inputs, require_sizes_or_feeds
from tensormill.runtime.model import Model
from tensormill.runtime.tensor_spec import TensorSpec, regrouped, taken_apart
from tensormill.schedule.database import Database
from tensormill.target import Target

Feeds = Mapping[str, Any]


@needing_memory("tune the model")
def tune_model(
    model: PathLike | onnx.ModelProto | Any,
    target: str | Target = "llvm",
    shapes: Shapes | None = None,
    threads: int | None = None,
    *,
    tuning: PathLike | Database,
    seconds: float | None = None,
    trials: int | None = None,
    sizes: Sizes | None = None,
    feeds: Feeds | Callable[[Sequence[TensorSpec]], Feeds] | None = None,
    cluster: Any = None,
    seed: int | None = None,
    progress: Callable[[TuningReport], object] | None = None,
    **options: Any,
) -> TuningReport:
    """Tune what `compile_model` makes of the same arguments, into the database `tuning`.

    `options` are that function's other keywords, such as `exact` and `quantize`.
    It goes on from what the database holds, until `seconds` or `trials` are spent. The model is
    timed on `feeds`, or else on made-up inputs, whose open dimensions have the values in `sizes`.
    `feeds` may also be a function that makes them from the model's list of inputs.
    `cluster` is a Dask client or its scheduler's address. After Ctrl-C, what has been found is
    checked and kept, and `progress` gets the last report before the interrupt is passed on.
    """
    budget = _budget(seconds, trials)
    chosen = CompileOptions(target, shapes, threads, **options)
    require_sizes_or_feeds(sizes, feeds)
    if chosen.target.has_static_arena:
        raise UnsupportedError(
            f"a model for `{chosen.target}` cannot be tuned, "
            "since no time on this machine holds for it"
        )

    def feeds_for(specs: Sequence[TensorSpec]) -> Mapping[str, Any]:
        given = feeds(specs) if callable(feeds) else feeds
        arrays = inputs_to_tune_on(specs, sizes or {}) if given is None else given
        require_inputs(arrays, specs)
        return arrays

    with chosen.in_force():
        graph, containers, given = imported_graph(model, chosen, feeds_for)
        database = database_at(tuning, create=True)

        def tensors_for(built: Model) -> dict[str, Any]:
            specs = regrouped(built.inputs, containers)
            parts = (x for spec in specs for x in taken_apart(spec, given.get(spec.name), as_array))
            return {spec.name: part for spec, part in zip(built.inputs, parts)}

        bench = Bench(chosen.quantized(graph), chosen.target, chosen.threads, tensors_for)
        search = Search(trials, seed=seed, options={"cluster": cluster})
        return ModelTuner(bench, database, budget, search, progress).run()


def _budget(seconds: float | None, trials: int | None) -> Budget:
    if seconds is None and trials is None:
        raise InvalidValueError("tuning needs a budget", hint="give seconds, or trials, or both")
    if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds < 1e9):
        raise InvalidValueError(f"seconds must be a positive number, not {seconds!r}")
    require_count("trials", 0 if trials is None else trials, least=0)
    return Budget(trials, max_seconds=seconds)

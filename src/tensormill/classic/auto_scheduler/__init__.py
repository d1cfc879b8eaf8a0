"""auto_scheduler: a search for the schedule of a tensor expression, with no template."""

from tensormill.base.surface import publish
from tensormill.classic.absent import absent
from tensormill.classic.auto_scheduler.measure import (
    LocalBuilder,
    LocalRPCMeasureContext,
    LocalRunner,
    MeasureErrorNo,
    MeasureInput,
    MeasureResult,
    PythonBasedMeasureCallback,
    RPCRunner,
    TuningOptions,
)
from tensormill.classic.auto_scheduler.measure_record import (
    ApplyHistoryBest,
    RecordReader,
    RecordToFile,
    load_best_record,
    load_records,
    save_records,
)
from tensormill.classic.auto_scheduler.search_policy import (
    PreloadMeasuredStates,
    RandomModel,
    SketchPolicy,
    XGBModel,
)
from tensormill.classic.auto_scheduler.search_task import (
    HardwareParams,
    LayoutRewriteOption,
    SearchTask,
)
from tensormill.classic.auto_scheduler.task_scheduler import TaskScheduler, extract_tasks
from tensormill.classic.auto_scheduler.workload_registry import (
    ComputeDAG,
    make_workload_key,
    register_workload,
)

_SEARCH_TASK = "make a SearchTask(func=..., args=..., target=...), and call its tune and apply_best"
auto_schedule = absent("auto_scheduler.auto_schedule", _SEARCH_TASK)
auto_task_tune = absent("auto_scheduler.auto_task_tune", _SEARCH_TASK)
create_task = absent("auto_scheduler.create_task", _SEARCH_TASK)
PreloadCustomSketchRule = absent(
    "auto_scheduler.PreloadCustomSketchRule",
    "give meta_schedule.tune_tir a schedule function or a PyScheduleRule as its space",
)

__getattr__, __dir__ = publish(
    __name__,
    modules="measure measure_record search_policy search_task task_scheduler workload_registry",
    internal="absent",
)

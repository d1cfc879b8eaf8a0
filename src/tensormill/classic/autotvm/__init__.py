"""AutoTVM: a schedule template with knobs, and tuners that try their values."""

from tensormill.base.surface import publish
from tensormill.classic.absent import absent
from tensormill.classic.autotvm import callback, measure, record, task, tuner
from tensormill.classic.autotvm.measure import (
    LocalBuilder,
    LocalRunner,
    MeasureErrorNo,
    MeasureInput,
    MeasureResult,
    RPCRunner,
    measure_option,
)
from tensormill.classic.autotvm.task import (
    ApplyConfig,
    ApplyHistoryBest,
    ConfigEntity,
    ConfigSpace,
    DispatchContext,
    FallbackContext,
    create,
    get_config,
    template,
)
from tensormill.classic.autotvm.task.dispatcher import GLOBAL_SCOPE

apply_history_best = apply_graph_best = ApplyHistoryBest

_OWN_TEMPLATE = "write the compute and its schedule in one @autotvm.template"
register_topi_compute = absent("autotvm.register_topi_compute", _OWN_TEMPLATE)
register_topi_schedule = absent("autotvm.register_topi_schedule", _OWN_TEMPLATE)

__getattr__, __dir__ = publish(
    __name__, modules="callback graph_tuner measure record task tophub tuner", internal="absent"
)

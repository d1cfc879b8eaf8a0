"""Tasks, their spaces of configurations, and which configuration a template gets."""

from tensormill.base.surface import publish
from tensormill.classic.autotvm.task.dispatcher import (
    ApplyConfig,
    ApplyHistoryBest,
    DispatchContext,
    FallbackContext,
)
from tensormill.classic.autotvm.task.relay_integration import (
    extract_from_multiple_program,
    extract_from_program,
)
from tensormill.classic.autotvm.task.space import ConfigEntity, ConfigSpace
from tensormill.classic.autotvm.task.task import Task, create, get_config, template
from tensormill.classic.tuning.arguments import deserialize_args, serialize_args

__getattr__, __dir__ = publish(__name__, modules="dispatcher relay_integration space task")

"""Auto-tuning: spaces of schedules, a search through them, and measurements to trust."""

from tensormill.base.surface import publish

__getattr__, __dir__ = publish(
    __name__,
    modules="arg_info builder cost_model extracted_task feature_extractor measure_callback "
    "mutator postproc profiler relax_integration runner schedule_rule search_strategy "
    "space_generator task_scheduler tir_integration tune tune_context utils",
)

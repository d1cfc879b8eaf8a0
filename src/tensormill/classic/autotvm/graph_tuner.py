"""The tuners of layouts, which are not needed: activations have one layout throughout."""

from tensormill.classic.absent import absent

__all__ = ["DPTuner", "PBQPTuner"]

_INSTEAD = "give the kernels' log to apply_history_best; tensormill.tune_model tunes a whole graph"
DPTuner = absent("autotvm.graph_tuner.DPTuner", _INSTEAD)
PBQPTuner = absent("autotvm.graph_tuner.PBQPTuner", _INSTEAD)

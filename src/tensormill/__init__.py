"""tensormill: a deep-learning compiler.

Names are imported when they are first used, so that running a saved model loads no compiler.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensormill.base import aliases
from tensormill.base.errors import TVMError
from tensormill.base.surface import publish
from tensormill.base.version import __version__

if TYPE_CHECKING:
    from tensormill.api.compile import compile_model
    from tensormill.api.tune import tune_model
    from tensormill.debug import debug_model, verify_model
    from tensormill.driver.builder import build
    from tensormill.driver.lowering import lower
    from tensormill.explain import draw_graph, explain_model
    from tensormill.ir import IRModule
    from tensormill.llm import load_llm
    from tensormill.runtime import Model, load_model

aliases.install()

__getattr__, __dir__ = publish(
    __name__,
    modules="arith codegen contrib debug dlight driver explain frontend ir llm meta_schedule "
    "relax runtime schedule script target te testing tir topi",
)

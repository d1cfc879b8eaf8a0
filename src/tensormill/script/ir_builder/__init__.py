"""Building IR from ordinary Python, with `with` blocks. The parser builds through this too."""

from tensormill.base.surface import publish
from tensormill.script.ir_builder.base import IRBuilder, IRBuilderFrame

__getattr__, __dir__ = publish(__name__, modules="base ir relax tir")

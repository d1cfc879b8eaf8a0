"""Building IR from ordinary Python, with `with` blocks. The parser builds through this too."""

from tensormill.base.aliases import lazy_names
from tensormill.script.ir_builder.base import IRBuilder, IRBuilderFrame

__getattr__ = lazy_names(__name__)

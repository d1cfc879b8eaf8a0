"""TVMScript: the IR written as Python. `tir` is the `T` of a script, and `ir` is its `I`."""

from tensormill.base.aliases import lazy_names
from tensormill.script import ir, tir
from tensormill.script.parser import from_source, ir_module

__getattr__ = lazy_names(__name__)

"""TVMScript: the IR written as Python. `tir`, `relax` and `ir` are a script's `T`, `R` and `I`."""

from tensormill.base.surface import publish
from tensormill.script import ir, tir
from tensormill.script.parser import from_source, ir_module

__getattr__, __dir__ = publish(__name__, modules="ir ir_builder parser relax tir")

"""The TVMScript parser: it walks Python's syntax tree, and drives the IRBuilder.

`core` knows scopes and errors, `evaluator` knows Python's expressions, and a `Dialect` is the table
of handlers that gives statements their meaning.
"""

from tensormill.base.surface import publish
from tensormill.script.parser.modules import from_source, ir_module

parse = from_source

__getattr__, __dir__ = publish(__name__)

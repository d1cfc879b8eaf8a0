"""`contrib.debugger`: a graph executor that shows the time and the output of each node."""

from tensormill.base.surface import publish

__getattr__, __dir__ = publish(__name__, modules="debug_executor debug_result")

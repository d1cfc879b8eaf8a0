"""`contrib.debugger`: a graph executor that shows the time and the output of each node."""

from tensormill.base.aliases import lazy_names

__getattr__ = lazy_names(__name__)

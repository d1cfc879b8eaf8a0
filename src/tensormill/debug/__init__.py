"""The debugger: a compiled model runs once, and the reference evaluation follows it."""

from tensormill.base.surface import publish
from tensormill.debug.findings import Departure, NonFinite, Verification
from tensormill.debug.run import DebugRun, debug_model, verify_model

__getattr__, __dir__ = publish(__name__)

"""The debugger: a compiled model runs once, and the reference evaluation follows it."""

from tensormill.debug.findings import Departure, NonFinite, Verification
from tensormill.debug.run import DebugRun, debug_model, verify_model

__all__ = ["DebugRun", "Departure", "NonFinite", "Verification", "debug_model", "verify_model"]

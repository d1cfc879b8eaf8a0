"""What outside code generators have in common: a registry of patterns, and the usual ones."""

from tensormill.base.surface import publish
from tensormill.relax.backend.pattern_registry import (
    get_pattern,
    get_patterns_with_prefix,
    register_patterns,
)

__getattr__, __dir__ = publish(__name__, modules="pattern_registry patterns utils")

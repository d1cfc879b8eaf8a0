"""Legalization. TVM's programs import `register_legalize` from `common`."""

from tensormill.base.surface import publish
from tensormill.relax.transform.legalize_ops.common import (
    LegalizeByDefinition,
    LegalizeOps,
    LegalizeRedefinedOps,
    register_legalize,
)

__getattr__, __dir__ = publish(
    __name__, modules="common", internal="LegalizeByDefinition LegalizeRedefinedOps"
)

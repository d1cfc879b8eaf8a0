"""Default schedules: rules that recognise a kernel's structure and call public primitives."""

from tensormill.base.surface import publish
from tensormill.dlight.banded import Banded
from tensormill.dlight.base import (
    ApplyDefaultSchedule,
    ScheduleRule,
    SlowKernelWarning,
    schedule_by_rules,
)
from tensormill.dlight.compact import Compact
from tensormill.dlight.contraction import Contraction, ContractionChain
from tensormill.dlight.grouped_product import GroupedProduct
from tensormill.dlight.row_wise import RowWise
from tensormill.dlight.transformed import TransformedProduct

CPU_RULES = (
    GroupedProduct(), Compact(), Banded(), ContractionChain(), TransformedProduct(), Contraction(),
    RowWise(),
)  # fmt: skip

__getattr__, __dir__ = publish(
    __name__,
    modules="base gpu",
    internal="Banded Compact ContractionChain GroupedProduct RowWise "
    "TransformedProduct schedule_by_rules",
)

"""Default schedules for GPUs."""

from tensormill.base.surface import publish
from tensormill.dlight.gpu.gemv import GEMV, LowBatchGEMV
from tensormill.dlight.gpu.general import Fallback, GeneralReduction, Reduction, RMSNorm, Transpose
from tensormill.dlight.gpu.matmul import Matmul

GPU_RULES = (GEMV(), Matmul(), GeneralReduction(), Transpose(), Fallback())

__getattr__, __dir__ = publish(__name__)

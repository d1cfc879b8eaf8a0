"""What a device is, and the tile sizes that follow from it."""

from tensormill.base.surface import publish
from tensormill.target.boards import arm_cpu, hexagon, micro, rasp, riscv_cpu, stm32
from tensormill.target.kinds import TargetKind, register_backend
from tensormill.target.target import Target, TargetLike

__getattr__, __dir__ = publish(__name__, modules="codegen target", internal="TargetLike")

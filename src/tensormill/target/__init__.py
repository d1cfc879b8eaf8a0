"""What a device is, and the tile sizes that follow from it."""

from tensormill.base.aliases import lazy_names
from tensormill.target.boards import arm_cpu, hexagon, micro, rasp, riscv_cpu, stm32
from tensormill.target.kinds import TargetKind, register_backend
from tensormill.target.target import Target, TargetLike

__getattr__ = lazy_names(__name__)

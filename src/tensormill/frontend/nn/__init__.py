"""Models written in PyTorch's manner, which export to Relax: TVM's `relax.frontend.nn`."""

from tensormill.base.surface import publish
from tensormill.frontend.nn import op, spec
from tensormill.frontend.nn.core import *  # noqa: F403
from tensormill.frontend.nn.modules import *  # noqa: F403
from tensormill.frontend.nn.op import *  # noqa: F403
from tensormill.frontend.nn.subroutine import SubroutineMixin
from tensormill.frontend.nn.visitor import Mutator

__getattr__, __dir__ = publish(__name__, modules="core modules op spec")

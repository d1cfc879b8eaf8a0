"""The operators of Relax. `Softmax(axis=1)(x)` is a call; see `relax.operator` to add one."""

from tensormill.relax.op import create, elementwise, index, manipulate, nn, statistical

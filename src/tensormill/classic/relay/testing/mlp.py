"""A perceptron with hidden layers of 128 and 64 units."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensormill.classic.relay.expr import Function
from tensormill.classic.relay.op import nn
from tensormill.classic.relay.testing import layers
from tensormill.classic.relay.testing.init import Workload, create_workload

__all__ = ["get_net", "get_workload"]


def get_net(
    batch_size: int,
    num_classes: int = 10,
    image_shape: Sequence[int] = (1, 28, 28),
    dtype: str = "float32",
) -> Function:
    net = nn.batch_flatten(layers.image_input(batch_size, image_shape, dtype))
    for name, units in (("fc1", 128), ("fc2", 64)):
        net = nn.relu(layers.dense_add_bias(net, units=units, name=name))
    return layers.classifier(layers.dense_add_bias(net, units=num_classes, name="fc3"))


def get_workload(batch_size: int, *args: Any, **options: Any) -> Workload:
    return create_workload(get_net(batch_size, *args, **options))

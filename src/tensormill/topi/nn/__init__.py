"""The layers of neural networks."""

from tensormill.base.aliases import lazy_names
from tensormill.topi.nn.convolution import conv
from tensormill.topi.nn.normalization import layer_norm, log_softmax, softmax
from tensormill.topi.nn.padding import pad
from tensormill.topi.nn.pooling import avg_pool, max_pool
from tensormill.topi.nn.window import Window

__getattr__ = lazy_names(__name__)

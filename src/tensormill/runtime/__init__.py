"""Loading and running generated code. Nothing here imports the compiler."""

from tensormill.base.aliases import lazy_names
from tensormill.runtime.model import Model, TensorSpec, load_model
from tensormill.runtime.module import Module

__getattr__ = lazy_names(__name__)

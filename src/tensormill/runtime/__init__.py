"""Loading and running generated code. Nothing here imports the compiler."""

from tensormill.runtime.model import Model, TensorSpec, load_model
from tensormill.runtime.module import Module

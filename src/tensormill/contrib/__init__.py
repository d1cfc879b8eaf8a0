"""Small tools that TVM's scripts import."""

from tensormill.base.surface import publish

__getattr__, __dir__ = publish(__name__, modules="cc clang download nvcc utils")

"""Small tools that TVM's scripts import."""

from tensormill.base.aliases import lazy_names

__getattr__ = lazy_names(__name__)

"""Helpers for the tests that TVM's users write."""

from tensormill.base.aliases import lazy_names

__getattr__ = lazy_names(__name__)

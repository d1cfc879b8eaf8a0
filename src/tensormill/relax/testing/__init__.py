"""Helpers with which TVM's examples build small graphs."""

from tensormill.base.surface import publish

__getattr__, __dir__ = publish(__name__, modules="nn")

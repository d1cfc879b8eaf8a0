"""From a module to loaded code: pipelines, the cache and parallel compilation."""

from tensormill.base.surface import publish
from tensormill.driver.builder import build, compile
from tensormill.driver.lowering import lower, lower_for_backend
from tensormill.driver.models import build_model
from tensormill.driver.pipeline import graph_pipeline

__getattr__, __dir__ = publish(__name__, internal="build_model lower_for_backend")

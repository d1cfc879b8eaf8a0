"""From a module to loaded code: pipelines, the cache and parallel compilation."""

from tensormill.base.aliases import lazy_names
from tensormill.driver.builder import build, compile
from tensormill.driver.graphs import build_model
from tensormill.driver.pipeline import graph_pipeline, lower, lower_for_backend

__getattr__ = lazy_names(__name__)

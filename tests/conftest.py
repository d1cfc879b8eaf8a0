import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """No test reads or fills the user's own compile cache."""
    os.environ["TENSORMILL_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("TENSORMILL_NUM_THREADS", None)

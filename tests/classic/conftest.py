import gc

import pytest

from tensormill.meta_schedule.builder import LocalBuilder


@pytest.fixture(scope="module")
def warm_workers():
    """While a builder is open, every search starts in milliseconds."""
    with LocalBuilder(max_workers=1):
        yield
    gc.collect()  # a classic builder that lingers would keep the workers' parent

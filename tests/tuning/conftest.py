import pytest

from tensormill.meta_schedule.builder import LocalBuilder


@pytest.fixture(scope="module")
def builder():
    """While it is open, every other builder and runner starts in milliseconds."""
    with LocalBuilder(timeout_sec=120) as builder:
        yield builder

import importlib.util
import os
import signal
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings
from support.hub import HUB_REFUSED

pytest_plugins = ["support.target_option"]

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# A background job ignores Ctrl-C, and so would the commands that the tests start and interrupt.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

# These import PyTorch, which only those who ask for the marker `torch` need have.
collect_ignore = [] if importlib.util.find_spec("torch") else ["pytorch"]


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """No test reads or fills the user's own compile cache."""
    os.environ["TENSORMILL_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("TENSORMILL_NUM_THREADS", None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = Counter()
    for item in items:
        if item.get_closest_marker("thinned"):
            if seen[item.function] % 3:
                item.add_marker("slow")
            seen[item.function] += 1


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every tool, so a skip there would hide a test that never runs."""
    report = yield
    if os.environ.get("TENSORMILL_FORBID_SKIPS") and report.skipped:
        reason = str(report.longrepr)
        if HUB_REFUSED not in reason:
            report.outcome, report.longrepr = "failed", f"skipped, which CI forbids: {reason}"
    return report

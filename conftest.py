"""Settings for the tests and for the examples in docstrings."""

import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.thresholds import using_thresholds

os.environ.setdefault("TABULAR_CHECKED", "1")
# Optimised kernels in the cache would take the place of drafts, so each way has its own.
cache = "kernels-optimised" if os.environ.get("TABULAR_DRAFTS") == "0" else "kernels"
os.environ.setdefault("TABULAR_CACHE_DIR", str(Path(__file__).parent / "build" / cache))
# A background job ignores Ctrl-C, which several tests press.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The first example of a test also compiles its kernels, so no example has a deadline.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def restored_thresholds():
    with using_thresholds():
        yield

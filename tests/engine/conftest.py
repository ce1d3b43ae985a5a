import pytest

from tabular.devices import pool
from tests.thresholds import set_thresholds, small


@pytest.fixture(params=["whole", "in morsels"])
def small_steps(request):
    """Runs a test as it is, and again with every size so small that a few rows take every path."""
    if request.param == "whole":
        yield
        return
    set_thresholds(
        **small(
            "least_",
            "block_",
            "python_block_",
            "aggregate_table",
            "aggregate_run",
            "aggregate_partition",
            "aggregate_merge",
            "join_",
            "sort_",
        )
    )
    with pool.using_threads(3):
        yield

from collections import defaultdict

import numpy as np
import pytest

from tabular.devices import pool
from tabular.jit import kernel
from tabular.jit.language import atomic_add
from tabular_io.parquet.block_reader import ParquetBlocks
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
            "eager_",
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


@kernel
def _tally(count, total):
    atomic_add(total, 0, count[0])


@pytest.fixture
def decoded(monkeypatch):
    """Gives the rows of a Parquet column that pipelines have decoded since it was last asked."""
    totals, load = defaultdict(lambda: np.zeros(1, np.int64)), ParquetBlocks.load

    def counted(self, program, name, rows):
        program.add(_tally, rows.count, totals[name])
        return load(self, program, name, rows)

    monkeypatch.setattr(ParquetBlocks, "load", counted)
    set_thresholds(parquet_least_native_values=0)
    return lambda name: int(totals.pop(name)[0])

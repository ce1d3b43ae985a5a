import pytest

from tabular.devices import pool
from tabular.engine import pieces
from tabular.engine.aggregate import merging, tables
from tabular.engine.join import matching, operator as joining
from tabular.engine.sort import radix


@pytest.fixture(params=["whole", "in pieces"])
def small_steps(request, monkeypatch):
    """Runs a test as it is, and again with every size so small that a few rows take every path."""
    if request.param == "whole":
        yield
        return
    for module, name, size in [
        (pieces, "LEAST_PIECE_ROWS", 16),
        (pool, "_LEAST_SHARE", 64),
        (tables, "_LARGEST_HASH_BYTES", 1),
        (tables, "_RUN_BYTES", 1),
        (merging, "_PARTITION_BYTES", 512),
        (merging, "_TASK_BYTES", 4096),
        (joining, "_PAIRS_AT_A_TIME", 100),
        (radix, "_PARALLEL_SIZE", 64),
        (radix, "_FEW_ROWS", -1),
        (joining, "_LEAST_ROWS_TO_ENCODE", 0),
        (matching, "_LEAST_ROWS_TO_RANK", 0),
    ]:
        monkeypatch.setattr(module, name, size)
    with pool.using_threads(3):
        yield

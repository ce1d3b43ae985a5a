import numpy as np
import pytest

import tabular as tb
from tabular.devices.pool import using_threads
from tabular.engine.pipeline import executor
from tabular.memory.accounting import counting_allocations
from tests.thresholds import set_thresholds


def test_a_pipeline_takes_no_working_memory_after_its_first_batch():
    set_thresholds(most_morsel_rows=1000, least_morsel_rows=1000)

    def working_allocations(rows):
        frame = tb.Frame({"x": np.arange(rows), "s": np.arange(rows).astype(str)}).lazy()
        kept = frame.filter(tb.col("x") % 2 == 0, tb.col("s").cast(tb.int64) % 3 == 0)
        with using_threads(1), counting_allocations() as allocations:
            assert kept.select(tb.len()).collect().item() == rows // 6
        return sum(allocation.role == "working" for allocation in allocations)

    assert 0 < working_allocations(3000) == working_allocations(60_000)


def test_a_column_is_dropped_after_its_last_reader():
    seen = []
    frame = tb.Frame({"k": [1, 2], "test": [0, 1], "unused": [5, 6]}).lazy()
    query = (
        frame.filter(tb.col("test") > 0).join(tb.Frame({"k": [2], "v": [7]}), on="k").select("v")
    )
    original = executor.HashJoin.__call__

    def spy(joiner, batch):
        seen.append(list(batch.columns))
        return original(joiner, batch)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(executor.HashJoin, "__call__", spy)
        assert query.collect().item() == 7
    assert [names for names in seen if "test" in names or "unused" in names] == [] != seen


def test_columns_that_pass_through_are_not_copied():
    frame = tb.Frame({"x": np.arange(300_000)})
    derived = frame.with_columns(y=tb.col("x") + 1).rename({"x": "z"}).slice(5)
    assert np.shares_memory(derived["z"].to_numpy(), frame["x"].to_numpy())

import numpy as np
import pytest

import tabular as tb
from tabular import col
from tabular.devices import pool
from tests.engine.oracles import seeded
from tests.engine.parquet_files import scan_of
from tests.thresholds import set_thresholds

ROWS = 900


@pytest.fixture
def scan(tmp_path):
    """Many ties and nulls. The row groups' ranges of `a` overlap, and are in no order."""
    set_thresholds(parquet_least_native_values=0)
    random = seeded(0)

    def with_nulls(values):
        return [None if random.random() < 0.01 else value for value in values.tolist()]

    a = np.repeat(random.integers(4, size=ROWS // 50), 50) + random.integers(3, size=ROWS)
    columns = {
        "a": with_nulls(a),
        "s": with_nulls(random.choice(["", "b", "ba", "é" * 20], ROWS)),
        "x": with_nulls(random.choice([-np.inf, -0.0, 0.0, 1.5, np.nan], ROWS)),
    }
    return scan_of(tmp_path / "t.parquet", 50, **columns, row=np.arange(ROWS))


@pytest.mark.parametrize("by", [["a"], ["x"], ["s"], ["a", "s", "x"], [-col("a"), "x"]], ids=str)
def test_the_first_rows_are_those_of_a_stable_sort(by, scan, small_steps):
    whole = scan.collect()
    for descending in (False, True):
        for nulls_last in (False, True):
            order = {"descending": descending, "nulls_last": nulls_last}
            expected = whole.sort(by, **order)["row"].to_list()
            for start, length in [(0, 1), (5, 30)]:
                found = scan.sort(by, **order).slice(start, length).collect()
                assert found["row"].to_list() == expected[start : start + length]


def test_the_threshold_holds_below_a_join_that_repeats_rows(scan, small_steps):
    right = tb.Frame({"s": ["b", "b", "b", ""], "r": [0, 1, 2, 3]})
    joined = scan.join(right, on="s", how="left")
    expected = joined.collect().sort("a", descending=True).head(25).select("row", "r")
    found = joined.sort("a", descending=True).head(25).select("row", "r")
    assert found.collect().rows() == expected.rows()


def test_morsels_past_the_threshold_are_not_read(tmp_path, decoded):
    scan = scan_of(tmp_path / "t.parquet", 1000, k=np.arange(100_000), v=np.arange(100_000))
    with pool.using_threads(1):
        found = scan.sort("k", descending=True).head(2).collect()
    assert found.rows() == [(99_999, 99_999), (99_998, 99_998)]
    assert decoded("k") == 1000

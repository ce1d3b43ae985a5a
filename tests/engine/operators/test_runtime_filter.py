import numpy as np
import pytest

import tabular as tb
from tabular import col
from tests.engine.oracles import assert_same_rows, seeded
from tests.engine.parquet_files import scan_of

ROWS = 2000
KEYS = [3, 4, 1250]


@pytest.fixture
def facts(tmp_path):
    return scan_of(tmp_path / "facts.parquet", k=np.arange(ROWS), v=np.arange(ROWS) * 2)


def joined(left, keys=KEYS, on="k", how="inner"):
    """A join on a few keys, as written: the left side probes."""
    right = tb.Frame({on: keys, "tag": np.arange(len(keys))})
    return left.join(right, on=on, how=how).collect(optimize=False)


def test_a_bitmap_skips_morsels_and_rows(facts, decoded):
    assert joined(facts).rows() == [(3, 6, 0), (4, 8, 1), (1250, 2500, 2)]
    assert (decoded("k"), decoded("v")) == (200, 3)


@pytest.mark.parametrize("dtype", [np.int32, np.uint64])
def test_a_sorted_frame_loses_no_row_with_the_blocks_that_it_skips(dtype, small_steps):
    values = np.repeat(np.arange(ROWS) * 3 - (900 if dtype is np.int32 else 0), 2).astype(dtype)
    left = tb.Frame({"k": values}).with_row_index()
    for keys in values[[0, 14, 2222, -1]], values[[700]], values[[700]] + 1:
        expected = np.flatnonzero(np.isin(values, keys)).tolist()
        assert joined(left.lazy(), keys, how="semi")["index"].to_list() == expected


def test_a_bloom_filter_serves_keys_that_lie_far_apart(tmp_path, decoded):
    keys = seeded(0).integers(-(2**62), 2**62, ROWS)
    left = scan_of(tmp_path / "t.parquet", k=keys, v=np.arange(ROWS)).filter(col("v") >= 0)
    assert joined(left, keys[::100])["v"].to_list() == list(range(0, ROWS, 100))
    assert 20 <= decoded("v") < 200


BELOW = {
    "a projection": lambda x: x.select(j="k", w="v").select(k="j", v=col("w") + 0),
    "groups": lambda x: x.group_by("k").agg(col("v").max()),
    "a union": lambda x: tb.concat([x.filter(col("v") < 9), x.filter(col("v") >= 9)]),
    "a sort": lambda x: x.sort("v"),
    "a lower probe": lambda x: x.join(tb.Frame({"v": [-1]}), on="v", how="anti"),
    "a lower build": lambda x: tb.Frame({"k": np.arange(ROWS)}).lazy().join(x, on="k", how="left"),
}


@pytest.mark.parametrize("between", BELOW)
def test_a_filter_reaches_the_scan_through(between, facts, decoded):
    assert_same_rows(joined(BELOW[between](facts)).select("k", "v"), [(k, 2 * k) for k in KEYS])
    assert decoded("v") <= 6


NOT_BELOW = {
    "a limit": lambda x: x.head(4),
    "a top-N": lambda x: x.top_k(4, by=-col("k")),
    "a window": lambda x: x.with_columns(v=col("v").shift(1)),
    "an aggregate's value": lambda x: x.group_by(v=col("k") // 4).agg(col("k").max()),
    "a distinct on another column": lambda x: x.with_columns(v=col("v") // 8).unique("v"),
    "a padded side": lambda x: x.select("v").join(x, on="v", how="left").fill_null(3),
    "a full join": lambda x: x.head(4).join(x.select("v", w="k"), on="v", how="full"),
}


@pytest.mark.parametrize("between", NOT_BELOW)
def test_a_filter_stops_where_it_would_change_the_rows(between, facts):
    left = NOT_BELOW[between](facts)
    assert_same_rows(joined(left), joined(left.collect().lazy()))


@pytest.mark.parametrize("how", ["left", "anti", "full"])
def test_joins_that_keep_unmatched_rows_filter_nothing(how, facts):
    assert len(joined(facts, how=how)) == ROWS - 3 * (how == "anti")


def test_nan_and_both_zeros_pass_the_statistics(tmp_path, decoded):
    keys = [1.0, np.nan, -5.0, -0.0, 7.0, 8.0, None, 9.0] + [20.0] * 200
    left = scan_of(tmp_path / "t.parquet", 2, k=keys, v=np.arange(len(keys)))
    assert joined(left, [np.nan, 0.0, None])["v"].to_list() == [1, 3]
    assert joined(left, [np.nan])["v"].to_list() == [1]
    assert joined(left, [0.0])["v"].to_list() == [3]

import numpy as np
import pytest

import tabular as tb
from tabular import col
from tabular.column import Batch
from tabular.devices import pool
from tabular.engine.execute import partial_aggregate
from tabular.engine.operators.hash_aggregate.partial_states import finish_states, merge_states
from tests.engine.oracles import assert_same_rows, seeded
from tests.engine.parquet_files import scan_of, with_bound, with_footer_bytes
from tests.thresholds import set_thresholds, small

s = col("s")
TEXT_AGGREGATES = {
    "low": s.min(),
    "high": s.max(),
    "first": s.first(),
    "last": s.last(),
    "last_present": s.last(ignore_nulls=True),
}


def sums_by(keys, values):
    totals = {}
    for key, value in zip(keys, values, strict=True):
        totals[key] = totals.get(key, 0) + value
    return list(totals.items())


@pytest.mark.parametrize("limit", [None, "60KB"])
@pytest.mark.parametrize("step", [1, 10**9])
def test_keys_outside_the_stated_range_are_grouped_too(step, limit, tmp_path, small_steps):
    set_thresholds(**small("spill_", "parquet_least_native"))
    keys = seeded(0).integers(1, 700, 3000) * step
    keys[::100] = highest = 777 * step
    scan_of(path := tmp_path / "t.parquet", k=keys, v=np.arange(3000))
    groups = with_bound(path, highest, 300 * step).group_by("k", maintain_order=True)
    found = groups.agg(col("v").sum()).collect(memory_limit=limit)
    assert found.rows() == sums_by(keys.tolist(), range(3000))


def test_nulls_that_the_statistics_deny_are_an_error(tmp_path):
    set_thresholds(parquet_least_native_values=0)
    scan_of(path := tmp_path / "t.parquet", k=[None] * 61 + [5] * 39)
    scan = with_footer_bytes(path, b"\x16\x7a", b"\x16\x00")
    for query in (scan.group_by("k").len(), scan.join(tb.Frame({"k": [5]}), on="k", how="anti")):
        with pytest.raises(tb.FormatError, match="null"):
            query.collect()


def test_rising_keys_may_fill_a_table_exactly_at_the_end_of_a_morsel(tmp_path):
    set_thresholds(parquet_least_native_values=0)
    keys = np.arange(4096) * 10**9
    with pool.using_threads(1):
        found = scan_of(tmp_path / "t.parquet", 1024, k=keys).group_by("k").len().collect()
    assert sorted(found.rows()) == [(key, 1) for key in keys]


def test_rising_keys_that_span_all_of_a_word():
    set_thresholds(least_morsel_rows=2, most_morsel_rows=2)
    keys = [-(2**63), -(2**63), 5, 5]
    passed_on = tb.Frame({"k": keys}).lazy().filter(col("k") != 0).head(4).group_by("k").len()
    with pool.using_threads(1):
        assert sorted(passed_on.collect(optimize=False).rows()) == [(k, 2) for k in keys[::2]]


def texts(rows=3000, groups=500):
    random = seeded(rows)
    sizes, letters = random.integers(-3, 40, rows), random.integers(97, 123, rows)
    words = [None if n < 0 else chr(c) * n for n, c in zip(sizes, letters, strict=True)]
    return {"k": random.integers(groups, size=rows).tolist(), "s": words}


def text_aggregates(columns):
    members = {}
    for key, word in zip(columns["k"], columns["s"], strict=True):
        members.setdefault(key, []).append(word)
    rows = []
    for key, words in members.items():
        present = [word for word in words if word is not None] or [None]
        rows.append((key, min(present), max(present), words[0], words[-1], present[-1]))
    return rows


@pytest.mark.parametrize("limit", [None, "60KB"])
def test_states_hold_text(limit, tmp_path, small_steps):
    set_thresholds(**small("spill_", "aggregate_arena", "parquet_least_native"))
    columns = texts()
    for rows in (tb.Frame(columns).lazy(), scan_of(tmp_path / "t.parquet", 500, **columns)):
        query = rows.group_by("k", maintain_order=True).agg(**TEXT_AGGREGATES)
        assert query.collect(memory_limit=limit).rows() == text_aggregates(columns)


def test_partial_states_carry_their_text():
    frame = tb.Frame(columns := texts())
    nodes = [
        part.lazy().group_by("k", maintain_order=True).agg(**TEXT_AGGREGATES)._plan.input
        for part in (frame.head(1000), frame.slice(1000), frame.head(0))
    ]
    states = [partial_aggregate(node, number) for number, node in enumerate(nodes)]
    merged = merge_states(nodes[0], Batch.concat(states[::-1]))
    del states
    found = finish_states(nodes[0], merged)
    assert tb.Frame._of(found, found.schema).rows() == text_aggregates(columns)


def test_text_keys_are_numbered_afresh_after_each_spill(tmp_path, small_steps):
    set_thresholds(**small("spill_", "parquet_least_native"))
    keys = [None if k % 50 == 0 else f"key {k}" for k in seeded(0).integers(900, size=3000)]
    query = scan_of(tmp_path / "t.parquet", 500, k=keys, v=np.arange(3000)).group_by("k")
    found = query.agg(col("v").sum()).collect(memory_limit="60KB")
    assert_same_rows(found, sums_by(keys, range(3000)))


def test_bytes_under_a_null_key_stay_out_of_the_result():
    raw = tb.Frame({"k": [0, 1, 2], "s": [b"\xff\xfe", "ß".encode(), b"\xfd"]})
    words, upper = raw.with_columns(s.cast(tb.string, strict=False)), s.str.to_uppercase()
    repeated = tb.Frame({"k": np.arange(3000) % 3}).lazy().join(words, on="k", how="left")
    expected = words.select(upper)["s"].to_list()
    for groups in (words.group_by("s").len().select(upper), repeated.collect().select(upper)):
        assert set(groups["s"]) == set(expected)
    assert set(repeated.group_by(upper).len().collect()["s"]) == set(expected)


def test_an_error_while_groups_spill_names_the_first_bad_row():
    set_thresholds(**small("spill_", "aggregate_", "least_morsel"), block_rows=600)
    set_thresholds(most_morsel_rows=1200)
    values = np.zeros(30_000, np.int64)
    values[[9_500, 9_700, 11_000, 12_500]] = 10**10, 10**11, 10**12, 10**13
    frame = tb.Frame({"k": np.arange(30_000) * 7919 % 30_011 * 10**9, "v": values, "s": "text"})
    query = frame.lazy().group_by("k").agg(col("v").cast(tb.Decimal(5, 0)).sum(), s.max())
    with pool.using_threads(4):
        for _ in range(10):
            with pytest.raises(tb.ComputeError, match=r"\b10000000000\b"):
                query.collect(memory_limit="60KB")


@pytest.mark.parametrize("odd", [0.0, np.inf, np.nan])
def test_one_group_s_pick_passes_over_blocks_and_keeps_the_first_of_ties(odd):
    random = np.random.default_rng(0)
    values, valid = random.integers(-300, 300, 5000).astype(float), random.random(5000) < 0.8
    values[[3000, 4000]], valid[[3000, 4000]] = odd, True
    values[~valid] = random.choice([-1e9, 1e9], (~valid).sum())
    frame = tb.Frame({"x": np.ma.array(values, mask=~valid), "row": np.arange(5000)}).lazy()
    for first in (0, 700):
        rows = np.flatnonzero(valid[first:])
        present = values[first:][rows]
        found = frame.filter(col("row") >= first).select(
            least=col("x").arg_min(), most=col("x").arg_max()
        )
        expected = {"least": [rows[np.nanargmin(present)]], "most": [rows[present.argmax()]]}
        assert found.collect().to_dict() == expected
        picked = frame.filter(col("row") >= first).select(col("row").sort_by("x").first())
        assert picked.collect().to_dict() == {"row": [first + expected["least"][0]]}

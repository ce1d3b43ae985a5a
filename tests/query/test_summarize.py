"""SUMMARIZE, beside DuckDB's."""

import duckdb
import numpy as np
import pytest

import tabular as tb
from tabular.column import Batch
from tabular.frame import summaries
from tabular.frame.size_limit import TooLargeError
from tests.random_columns import ALL_TYPES, random_column

QUERY = """
    select n, n / 4 as x, 'v' || n as s, date '2024-01-01' + n::int as d, n > 2 as b,
        n::decimal(4, 1) as m, null::int as z
    from (values (1), (2), (3), (4), (5), (null)) t(n)"""


@pytest.mark.parametrize("query", [QUERY, f"{QUERY} where false"])
def test_the_figures_are_duckdbs(query):
    ours = tb.sql(f"summarize {query}").collect()
    theirs = tb.from_arrow(duckdb.sql(f"summarize {query}"))
    assert ours.schema == theirs.schema
    # DuckDB estimates the quartiles and the distinct count.
    exact = ["column_name", "min", "max", "avg", "q50", "count", "null_percentage"]
    assert ours.select(exact).rows() == theirs.select(exact).rows()
    assert ours["std"].cast(tb.float64).to_list() == pytest.approx(
        theirs["std"].cast(tb.float64).to_list()
    )


def test_quartiles_are_exact():
    summary = tb.sql(f"summarize {QUERY}").collect().select("approx_unique", "q25", "q75")
    assert summary.rows()[:2] == [(5, "2", "4"), (5, "0.5", "1.0")]
    assert summary.row(3) == (5, "2024-01-03", "2024-01-05")


@pytest.mark.parametrize("kind", ALL_TYPES, ids=str)
def test_every_type_is_summarised(kind):
    batch = Batch({"x": random_column(np.random.default_rng(1), kind, 20)})
    summary = tb.sql("summarize t", {"t": tb.Frame._of(batch, batch.schema)}).collect()
    assert summary[0, "null_percentage"] == 5 * batch["x"].null_count
    if batch["x"].null_count < 20:
        assert summary[0, "approx_unique"] > 0


def test_a_summary_is_a_table_and_the_word_is_still_a_name():
    tables = {"t": tb.Frame({"summarize": [1, 3]})}
    assert tb.sql("select avg from (summarize t)", tables).collect().item() == "2.0"
    assert tb.sql("select max((summarize)) from t", tables).collect().item() == 3


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_rows_too_large_to_hold_give_the_same_figures(tmp_path, monkeypatch, name):
    random = np.random.default_rng(2)
    x = random.normal(size=202).round(2)
    frame = tb.Frame({"x": [None, *x, np.nan], "n": [*random.integers(0, 99, 203).tolist(), None]})
    frame.with_columns(s=tb.col("n").cast(tb.string) + "a").write(tmp_path / name)
    query = tb.scan(tmp_path / name)
    held = summaries.summarize(query), summaries.describe(query)

    def refuse(query, most_bytes):
        raise TooLargeError

    monkeypatch.setattr(summaries, "limit_size", refuse)
    assert repr(summaries.summarize(query).rows()) == repr(held[0].rows())
    assert repr(summaries.describe(query).rows()) == repr(held[1].rows())
    empty = summaries.summarize(query.filter(tb.col("n") > 99))
    assert empty.select("count", "q50").rows() == [(0, None)] * 3

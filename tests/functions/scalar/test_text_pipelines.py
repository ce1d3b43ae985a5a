"""Text functions in whole queries agree with DuckDB, in memory and from Parquet, in tiny blocks."""

import random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tabular as tb
from tests.functions.scalar.test_steps import WORDS
from tests.thresholds import set_thresholds

TERMS = r"""
s <> ''; s < t; s in ('a', 'é', null); n in (NUMBERS); s not like '%special%requests%'
lower(s) like 'é%'; t ilike '%AB%'; length(s); substring(s, 2, 3) in ('b', 'éb'); right(trim(s), 2)
case when n % 3 = 0 then 'é' when n % 3 = 1 then null else '' end; coalesce(s, t); s || '-' || t
case when s like 'a%' then left(t, 1) else s end; concat(s, '!'); replace(s, 'a', 'é')
regexp_replace(s, '^https?://(?:www\.)?([^/]+)/.*$', '\1'); regexp_extract(s, '(a|aa)+[c ]', 1)
"""


@pytest.fixture(scope="module")
def table():
    rng, rows = random.Random(0), 400
    texts = {name: rng.choices([*WORDS, None], k=rows) for name in "st"}
    return pa.table({"k": range(rows), "n": rng.choices([*range(60), None], k=rows), **texts})


@pytest.mark.parametrize("source", ["memory", "encoded", "dictionary pages", "plain pages"])
@pytest.mark.parametrize("condition", ["true", "t like '%a%' and n < 40"])
def test_agrees_with_duckdb(table, source, condition, tmp_path):
    set_thresholds(block_rows=7, python_block_rows=50)
    if source.endswith("pages"):
        options = {"row_group_size": 150, "data_page_size": 200, "write_batch_size": 20}
        pq.write_table(table, tmp_path / "t.parquet", use_dictionary=source[0] == "d", **options)
        frame = tb.scan(tmp_path / "t.parquet")
    else:
        encoded = table.set_column(2, "s", table["s"].dictionary_encode())
        frame = tb.from_arrow(encoded if source == "encoded" else table)
    terms = TERMS.strip().replace("NUMBERS", str([*range(0, 60, 3)])[1:-1]).replace("\n", "; ")
    columns = ", ".join(f"{term} as c{k}" for k, term in enumerate(terms.split("; ")))
    query = f"select k, {columns} from words where {condition} order by k"
    expected = duckdb.from_arrow(table).query("words", query).fetchall()
    found = tb.sql(query, {"words": frame}).collect().to_dict()
    assert list(zip(*found.values(), strict=True)) == expected

"""A `row(...)` is matched by position, and any other struct by name."""

import pyarrow as pa
import pytest

import tabular as tb
from tests.query.oracle import Oracle

SWAPPED = "struct(v2 int, v1 int)"


@pytest.mark.parametrize(
    "query",
    [
        f"select r::{SWAPPED}, s::{SWAPPED} from (select row(a, 2) r, {{v1: a, v2: 2}} s from t)",
        f"select r::{SWAPPED}, s::{SWAPPED} from (select row(1, 2) r, {{v1: 1, v2: 2}} s)",
        f"select [row(a, 2), null]::{SWAPPED}[], [{{v1: a, v2: 2}}]::{SWAPPED}[] from t",
        f"select {{R: row(a, 2)}}::struct(r {SWAPPED}), [row(a, 2)][1]::{SWAPPED} from t",
        "select row(a, 2) = {v2: 1, v1: 2}, {v1: a, v2: 2} = {v2: 2, v1: 1} from t",
    ],
)
def test_rows_match_as_in_duckdb(query):
    oracle = Oracle(t=pa.table({"a": [1, None]}))
    assert oracle.found(query) == oracle.expected(query)


def test_a_struct_with_the_names_of_a_row_is_not_one():
    frame = tb.Frame({"s": [{"v1": 1, "v2": 2}]})
    with pytest.raises(tb.SchemaError, match="'v1' would be lost"):
        frame.select(tb.col("s").cast("struct<v2: int64, v3: int64>"))
    for item in "s::struct(v2 int, v3 int)", "s = {a: 3, b: 4}":
        with pytest.raises(tb.SchemaError):
            tb.sql(f"select {item} from f", {"f": frame})

"""AND and OR keep what can fail from the rows that they have decided."""

import pyarrow as pa
import pytest

import tabular as tb
from tabular import col
from tests.query.oracle import Oracle, same_rows

T = {"i": [1, 2, 3, 4], "s": ["1", "", "-3", None], "f": [True, None, True, False]}

QUERIES = [
    "select s from t where s = '' or s::int > 0",
    "select s = '' or s::int > 0, s <> '' and s::int > 0, not (s <> '' and s::int > 0) from t",
    "select s = '' or i > 3 or s::int > 0 or f or s::int < -2, f and (s = '' or s::int > 0) from t",
    "select case when s <> '' and s::int > 0 then s::int end from t",
    "select case when f and s::int > 0 then 1 when not (s = '' or s::int > 0) then 2 end from t",
    "select s from t where (f and s::int > 0) or i = 2",
    "select s from t where not (not f or s::int > 0)",
    "select s::int from t where not (s = '' or s::int > 3)",
    "select count(*) filter (f and s::int > 0), sum((s = '' or s::int > 0)::int) from t",
    "select count(*) filter (f and s::int > 0) over (order by i) from t",
    "select s from t group by s having min(i) <> 2 and s::int > 0",
    "select case when s <> '' and s::int > 0 then 1 end from t group by s <> '' and s::int > 0",
    "select i from t order by s <> '' and s::int > 0, i limit 2",
    "select i, a from t join u on s <> '' and s::int = a",
    "select i, a from t full join u on s <> '' and s::int = a",
    "select i, a from t left join u on s = '' or s::int = a",
    "select i, s = '' or s::int in (select a from u) from t",
    "select i from t where s in (select a::varchar from u) and s::int > 0",
    "select i from t where s = '' or exists (select 1 from u where a = s::int)",
    "select i > 0 or 'x'::int > 0, false and 'x'::int > 0 from t",
    "select i from t where i > 9 and 'x'::int > 0",
]


@pytest.fixture(scope="module")
def oracle():
    return Oracle(t=pa.table(T), u=pa.table({"a": [1, 2]}))


@pytest.mark.parametrize("query", QUERIES)
def test_a_guarded_cast_is_as_one_that_cannot_fail(oracle, query):
    lenient = query.replace("s::int", "try_cast(s as int)").replace("'x'::int", "null::int")
    for optimise in (True, False):
        assert same_rows(oracle.found(query, optimise), oracle.expected(lenient))


@pytest.mark.parametrize("condition", ["s = '1' or s::int > 0", "f and s::int > 0"])
def test_a_row_that_needs_the_cast_still_fails(oracle, condition):
    with pytest.raises(tb.ComputeError, match="cannot cast the string ''"):
        oracle.found(f"select {condition} from t")


@pytest.mark.parametrize(
    "unsafe",
    [
        "length(repeat('ab', n)) > 1",
        "date '2020-01-01' + to_months(n // 9000) > date '2020-01-01' - interval 1 day",
        "n::decimal(38, 0) * n * n * n > 0",
    ],
)
def test_other_failures_are_guarded(unsafe):
    rows = "from (values (1), (10000000000000)) t(n)"
    assert tb.sql(f"select n < 9 and {unsafe} {rows}").collect().rows() == [(True,), (False,)]
    with pytest.raises(tb.TabularError):
        tb.sql(f"select {unsafe} {rows}").collect()


def test_operators_of_expressions():
    frame, positive = tb.Frame(T), col("s").cast(tb.int64) > 0
    found = frame.select(a=(col("s") == "") | positive, b=(col("s") != "") & positive)
    assert found.to_dict() == {"a": [True, True, False, None], "b": [True, False, False, None]}
    assert frame.select(col("i").filter(col("f") & positive).sum()).item() == 1

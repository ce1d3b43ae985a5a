"""Text is cast to times and to nested values as DuckDB casts it."""

import datetime as dt

import pyarrow as pa
import pytest

import tabular as tb
from tests.query.oracle import Oracle

MOMENTS = r"""2020/01/02|2020\1\2|2020 01 02|2020.01.02|2020/1-2|999-1-2|1/2/2020|20200102|2020-01
2020-01-02T|2020-01-02 3|2020-01-02 3:|2020/1/2 3:4|2020-01-02  3:4:5|2020-01-02T 03:04:05.|epoch
2020-01-02 03:04:05.1234567891234|2020-01-02 24:00:01|2020-01-02 23:59:60|2020-01-02 3:04:05Z
2020-01-02 03:04:05 utc|2020-01-02Z|2020-01-02x|2020-01-023|2021/2/29|2020/2/29|2020-001-02||-"""
ZONED = """2020-01-02 3:04+01|2020-01-02 03:04:05-01:30:15|2020-01-02 03:04:05+1|2020-01-02 24:00
2020-07-02 03:04:05 America/New_York|2020-01-02 03:04:05 GMT|2020-01-02 03:04:05 No/Where"""
LISTS = r"""[a, b c ,d]|['a', NULL, null, Null, 'NULL', "null"]|[a,,b]|[a,]|[ ]|['']|['a\'b']|[a\b]
[it's]|['a' 'b']|[ ' a' x ]|[[1,2],[3]]|[['a,]'],x]|[{'a': 1},(1,2)]|[a]b]|[a[b]|[a)b]|[[a)b]]|[a]x
a|{a}|[\"a]|["a\"b"]|[['a\'b'], NULL, []]|[1, '2', "3", x]|[é, '😀']"""
STRUCTS = """{'a': 1, 'b': x}|{a:1,b:x y}|{"b":NULL}|{}|{a:1,}|{a:1,a:2}|{c:1}|{b:,a:1}|{a}|{a=1}
(1,x)|(1)|()|(1,x,3)|(1,)|(,x)|{b:1:2}|{b:'x,y'}|{ a : 1 }|{null:1}|[1,x]|{b:{c:'d'}}"""
MAPS = "{a=1, b=2}|{'a'='1'}|{a:1}|{a=NULL}|{NULL=1}|{=1}|{a=}|{a=b=c}|{a:b=c}|{}|{a=1,}|{[1,2]=x}"
REPEATS = "{1=1,1=2}|{1=1,01=2}|{1=1,2=1}|{2=1}|{}|{3=1,2=2,'3'=3}"


@pytest.mark.parametrize(
    "kind, texts",
    [
        ("date", f"{MOMENTS}|{ZONED}"),
        ("timestamp", MOMENTS),
        ("timestamptz", f"{MOMENTS}|{ZONED}"),
        ("time", f"{MOMENTS}|3:04|3:4:5.5|3|3:|03:04:05+01|03:04:05 PM|03:004|030405"),
        ("varchar[]", LISTS),
        ("varchar[][]", LISTS),
        ("int[]", LISTS),
        ("struct(a int, b varchar)", STRUCTS),
        ("map(varchar, varchar)", MAPS),
        ("map(varchar, int)", REPEATS),
        ("map(int, int)", REPEATS),
        ("struct(a date[], m map(int, int[]))[]", "[{a: [2020/1/2, NULL], m: {1=[2]}}, NULL]"),
    ],
    ids=lambda text: text[:12],
)
def test_text_is_read_as_duckdb_reads_it(kind, texts):
    oracle = Oracle(t=pa.table({"s": texts.replace("\n", "|").split("|")}))
    oracle.duckdb.sql("set timezone = 'UTC'")
    query = f"select s, try_cast(s as {kind}) from t"
    assert oracle.found(query) == oracle.expected(query)


def test_departures():
    query = """select '2020-01-02 03:04+01'::timestamp, try_cast('01/02/03' as date),
        ['a', null]::varchar, '-0043-03-15'::date::varchar, '["a\\nb"]'::varchar[]"""
    expected = dt.datetime(2020, 1, 2, 2, 4), None, '["a",null]', "-0043-03-15", ["a\nb"]
    assert tb.sql(query).collect().rows() == [expected]


def test_json_inference_is_stricter_than_a_cast(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"d": "2020/1/2", "t": "2020-01-02 3:04:05", "c": "3:04"}')
    assert tb.read(tmp_path / "a.jsonl").rows() == [("2020/1/2", "2020-01-02 3:04:05", "3:04")]


def test_only_json_may_repeat_a_key():
    with pytest.raises(tb.ComputeError, match="a key is repeated"):
        tb.sql("select '[{a=1,a=2}]'::map(varchar, int)[]").collect()
    found = tb.sql("""select '{"a":1,"a":2}'::map(varchar, int)""").collect()
    assert found.item() == [("a", 1), ("a", 2)]

"""Parameters, files, statements, tensors, and the departures from DuckDB."""

import datetime as dt
import decimal
from collections.abc import Mapping

import duckdb
import numpy as np
import pytest

import tabular as tb
from tabular.query.api import function_names, keywords, split_statements

RUNS = tb.Frame({"id": [1, 2, 3], "Tag": ["a", "b", "a'; --"]})


def run(query, **settings):
    return tb.sql(query, {"runs": RUNS}, **settings).collect().to_dict()


def row(query, tables=None, **settings):
    return [values[0] for values in tb.sql(query, tables, **settings).collect().to_dict().values()]


def test_parameters_are_values():
    assert run("select id from runs where tag = ? and id > ?", params=["a'; --", 1]) == {"id": [3]}
    assert run("select id from runs where id = $2 limit $1", params=(5, 2)) == {"id": [2]}
    values = {"day": dt.date(2020, 1, 2), "items": [1, 2], "none": None}
    assert row("select $day, $items, $none", params=values) == list(values.values())


@pytest.mark.parametrize("params", [[], [1, 2], {"x": 1}, "1", [object()]])
def test_parameters_that_do_not_fit(params):
    with pytest.raises(tb.SchemaError):
        tb.sql("select ?", params=params)


def test_an_exact_spelling_wins():
    tables = {"t": tb.Frame({"x": [1], "X": [2], "Ab": [3], "aB": [4]}), "T": RUNS}
    assert row("select x, X, t.X, Ab from t", tables) == [1, 2, 2, 3]
    with pytest.raises(tb.SchemaError, match="ambiguous"):
        tb.sql("select ab from t", tables)


def test_result_names_are_duckdbs():
    query = """select id, runs.TAG, id + 1, -id, count(*), SUM(id) / 2, count(distinct tag), 'x',
        max(id) filter (where id > 1), id is null, coalesce(id, 1.5) from runs group by all"""
    connection = duckdb.connect()
    connection.sql("create table runs(id int, Tag text)")
    assert tb.sql(query, {"runs": RUNS}).columns == connection.sql(query).columns


def test_other_names_are_the_text_and_never_repeat():
    assert list(run("select id::double, id, id from runs")) == ["id::double", "id", "id_1"]


def test_tables_are_looked_up_only_when_named():
    class Tables(Mapping):
        def __getitem__(self, name):
            return {"runs": lambda: RUNS.lazy(), "other": lambda: 1 / 0}[name]()

        def __iter__(self):
            return iter(["runs", "other"])

        def __len__(self):
            return 2

    assert row("select count(*) from RUNS", Tables()) == [3]
    assert tb.sql("show tables", Tables()).collect().to_dict() == {"name": ["other", "runs"]}


def test_a_query_is_a_table_for_the_next():
    query = "select id, (select count(*) from runs r where r.id < runs.id) as n from runs"
    first = tb.sql(query, {"runs": RUNS})
    second = tb.sql(f"{query} where n in (select n from runs) order by id", {"runs": first})
    assert second.collect().to_dict() == {"id": [1, 2, 3], "n": [0, 1, 2]}


def test_files_and_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run("copy runs to 'a.parquet'") == {"Count": [3]}
    assert run("copy (from runs limit 2) to 'b.parquet'") == {"Count": [2]}
    assert run("copy runs to 'c.txt' (format CSV, delimiter '|', header)") == {"Count": [3]}
    assert (tmp_path / "c.txt").read_text().startswith("id|Tag\n1|a\n")
    assert row("select count(*) from '*.parquet'") == [5]
    assert row("select count(*) from 'a.parquet' join b.parquet on a.id = b.id") == [2]
    assert row("select count(*) from read_parquet(['a.parquet', ?])", params=["b.parquet"]) == [5]
    assert row("from read_csv('c.txt', delim = '|', types => {'id': 'varchar'})") == ["1", "a"]
    assert run("describe 'a.parquet'") == {
        "column_name": ["id", "Tag"],
        "column_type": ["int64", "string"],
    }


def test_a_key_picks_a_table_in_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("copy runs to 'run.h5' (key 'scan')")
    assert row("select sum(id) from read('run.h5', key => 'scan')") == [6]


@pytest.mark.parametrize(
    "query",
    [
        "from 'missing.csv'",
        "from read_csv('a.csv', colour = 'red')",
        "from read_csv('a.csv', sep = 1)",
        "from read_csv('a.csv', columns = {'id': 'int'})",
        "from read('a.csv', schema = 1)",
        "from read('a.csv', format = 1)",
        "from read(1)",
        "copy runs to 'b.csv' (colour 'red')",
        "copy runs to 'b.csv' (shards 'two')",
    ],
)
def test_a_setting_is_never_ignored(query, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    RUNS.write("a.csv")
    with pytest.raises(tb.TabularError):
        run(query)


def test_explain():
    query = "select id from runs where id > 1"
    assert any("Filter (id > 1)" in line for line in run(f"explain {query}")["plan"])
    assert any("2 rows" in line for line in run(f"explain analyze {query}")["plan"])


def test_equality_correlations_need_no_domain():
    query = """explain select id from runs where exists (from runs r where r.id = runs.id)
        and id < (select avg(id) from runs r where r.tag = runs.tag)"""
    plan = "\n".join(run(query)["plan"])
    assert "Join semi on" in plan
    assert "$domain" not in plan


def test_tensor_functions():
    cells = np.array([[[3, 4], [1, 0]]], np.float32)
    query = """select tensor_sum(m), tensor_max(m, axis := 0)[1], m[1][2], norm(m[1]), m[2:][1][-2],
        dot(m[1], [1, 0.5]), cosine(m[1], m[2]), tensor_mean(m * 2 + 1), abs(fft(m[1]))[1],
        tensor_argmax(reshape(m, 4)), tensor_sum([1, 2]::float32[2]) from t"""
    assert row(query, {"t": tb.Frame({"m": cells})}) == pytest.approx(
        [8, 3, 4, 5, 1, 5, 0.6, 5, 7, 1, 3]
    )


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 // 0", None),
        ("1 % 0", None),
        ("-7.5::double // 2", -3.0),
        ("0.3 // 0.1", 3.0),
        ("9223372036854775807 + 1", -(2**63)),
        ("2147483647::int + 1", 2**31),
        ("typeof(1::int8)", "int8"),
        ("typeof(1::bfloat16)", "bfloat16"),
        ("typeof(sum(1))", "int64"),
    ],
)
def test_departures_from_duckdb(expression, value):
    assert row(f"select {expression}") == [value]


def test_a_key_in_having_is_the_key_even_if_an_alias_has_its_columns_name():
    assert run("select -id as id from runs group by -id having -id < -2") == {"id": [-3]}


def test_long_chains_do_not_overflow_the_stack():
    assert row("select count(*) from (" + " union all ".join(["select 1"] * 1200) + ")") == [1200]
    query = "select id from runs where " + " or ".join(f"id = {k}" for k in range(3, 1200))
    assert tb.sql(query, {"runs": RUNS}).columns == ["id"]


def test_what_a_shell_needs():
    script = "select 'a;b';; /* ; */ select \"c;\" from t -- ;\n; "
    assert split_statements(script) == ["select 'a;b'", 'select "c;" from t']
    assert {"sum", "rank", "read_csv", "sqrt", "tensor_sum"} <= set(function_names())
    assert "GROUP BY" in keywords()


def test_now_is_one_moment_throughout_a_statement():
    query = "select now(), current_timestamp, (select now()), today() = now()::date"
    ((first, *others, is_today),) = tb.sql(query).collect().rows()
    assert others == [first, first] and is_today
    assert tb.sql("select now()").collect().rows()[0][0] > first


def test_the_precision_of_pythons_decimals_changes_no_answer():
    query = """
        select interval '123456 seconds' a, interval 1234.5 second b,
            date '2000-01-01' + interval '1234 months' c,
            count(*) over (order by x range 1.2345 preceding) n
        from (values (0.0), (1.2345)) t(x) order by x desc limit 1
    """
    with decimal.localcontext(prec=3):
        (row,) = tb.sql(query).collect().rows()
    spans = dt.timedelta(seconds=123456), dt.timedelta(seconds=1234.5)
    assert row == (*spans, dt.datetime(2102, 11, 1), 2)
